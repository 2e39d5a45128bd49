//! Schedules and timelines for the eye: Perfetto traces, SVG and DOT.

mod dot;
mod layout;
mod network;
mod svg;
mod trace;

pub use dot::draw_graph;
pub use network::draw_network;
pub use svg::draw_timelines;

use super::{Span, Timeline};
use crate::ir::{Action, OpId, Schedule};

/// The three rows of a rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Recv,
    Local,
    Send,
}

impl Track {
    fn of(action: &Action) -> Self {
        match action {
            Action::Recv(_) => Self::Recv,
            Action::Send(_) => Self::Send,
            _ => Self::Local,
        }
    }

    fn name(self) -> &'static str {
        ["recv", "local", "send"][self as usize]
    }
}

struct Bar {
    id: OpId,
    track: Track,
    span: Span,
}

/// A rank's operations by track and start. Receives are often all posted at once, so each is shown only from when
/// its message was sent and the one before it had arrived.
fn bars(schedule: &Schedule, timeline: &Timeline, rank: u32) -> Vec<Bar> {
    let ops = schedule.ranks[rank as usize].ops().zip(0..).map(|(op, index)| (op, OpId { rank, index }));
    let mut bars: Vec<_> =
        ops.map(|(op, id)| Bar { id, track: Track::of(&op.action), span: timeline.spans[id] }).collect();
    bars.sort_by(|a, b| a.span.finish.total_cmp(&b.span.finish));
    let mut arrived = 0.0;
    for Bar { id, span, .. } in bars.iter_mut().filter(|bar| bar.track == Track::Recv) {
        span.start = span.start.max(timeline.spans[timeline.partners[*id]].start).max(arrived).min(span.finish);
        arrived = span.finish;
    }
    bars.sort_by(|a, b| a.track.cmp(&b.track).then(a.span.start.total_cmp(&b.span.start)));
    bars
}
