//! Timelines as SVG.

use std::fmt::{self, Write};
use std::time::Duration;

use goalc_base::{Error, Result};
use quick_xml::escape::escape;

use super::{Bar, Track, bars};
use crate::ir::{OpId, PerOp, Schedule};
use crate::model::Timeline;

/// Browsers give up not far above this many shapes.
const MAX_OPERATIONS: usize = 200_000;
/// By track, and then for the critical path. People who confuse red and green can tell them apart.
pub const COLOURS: [&str; 4] = ["#56b4e9", "#009e73", "#0b4f8a", "#d55e00"];

const WIDTH: f64 = 900.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 28.0;
const TITLE_HEIGHT: f64 = 30.0;
const AXIS_HEIGHT: f64 = 52.0;

/// Draws timelines, each with a title and its schedule, above one time axis. The critical path is marked.
pub fn draw_timelines(panels: &[(&str, &Schedule, &Timeline)]) -> Result<String> {
    panels.iter().try_for_each(|(_, schedule, timeline)| timeline.ensure_of(schedule))?;
    let shapes: usize = panels.iter().map(|(_, schedule, timeline)| timeline.spans.len() + schedule.num_ranks()).sum();
    if shapes > MAX_OPERATIONS {
        let advice = "use fewer ranks, or a trace";
        return Err(Error::usage(format!(
            "a picture holds {MAX_OPERATIONS} operations and ranks, not {shapes}; {advice}"
        )));
    }
    let duration = panels.iter().map(|panel| panel.2.finish()).max().unwrap_or(0).max(1);
    let mut canvas = Canvas { svg: String::new(), duration };
    canvas.draw(panels).expect("a string takes any text");
    Ok(canvas.svg)
}

fn row_height(schedule: &Schedule) -> f64 {
    (640.0 / f64::from(schedule.size)).clamp(4.0, 24.0)
}

fn panel_height(schedule: &Schedule) -> f64 {
    TITLE_HEIGHT + row_height(schedule) * f64::from(schedule.size)
}

/// XML cannot hold control characters, even escaped.
pub(super) fn text(raw: &str) -> String {
    escape(raw.replace(char::is_control, " ")).into_owned()
}

struct Canvas {
    svg: String,
    /// Nanoseconds from the left edge to the right.
    duration: u64,
}

impl Canvas {
    fn x(&self, time: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * time / self.duration as f64
    }

    fn draw(&mut self, panels: &[(&str, &Schedule, &Timeline)]) -> fmt::Result {
        let bottom: f64 = panels.iter().map(|panel| panel_height(panel.1)).sum();
        let (height, [recv, local, send, critical]) = (bottom + AXIS_HEIGHT, COLOURS);
        writeln!(
            self.svg,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0}" viewBox="0 0 {WIDTH} {height:.0}" font-family="sans-serif" font-size="11">
<style>.recv{{fill:{recv}}} .local{{fill:{local}}} .send{{fill:{send}}} rect.critical{{fill:{critical}}}
.grid{{stroke:#ddd}} .message{{stroke:#333;stroke-width:.5}} line.critical{{stroke:{critical};stroke-width:1.5}}</style>
<rect width="100%" height="100%" fill="white"/>"##
        )?;
        self.axis(bottom)?;
        let mut top = 0.0;
        for &(title, schedule, timeline) in panels {
            self.panel(top, title, schedule, timeline)?;
            top += panel_height(schedule);
        }
        writeln!(self.svg, "</svg>")
    }

    fn axis(&mut self, bottom: f64) -> fmt::Result {
        let power = 10_u64.pow((self.duration / 8).max(1).ilog10());
        let step = [1, 2, 5].into_iter().map(|factor| factor * power).find(|step| self.duration / step <= 8);
        let step = step.unwrap_or(10 * power);
        for time in (0..=self.duration / step).map(|tick| tick * step) {
            let (x, label) = (self.x(time as f64), Duration::from_nanos(time));
            writeln!(
                self.svg,
                r#"<line class="grid" x1="{x:.1}" x2="{x:.1}" y1="{TITLE_HEIGHT}" y2="{:.1}"/>"#,
                bottom + 4.0
            )?;
            writeln!(self.svg, r#"<text x="{x:.1}" y="{:.1}" text-anchor="middle">{label:?}</text>"#, bottom + 16.0)?;
        }
        let legend = [("recv", "receive"), ("local", "local work"), ("send", "send"), ("critical", "critical path")];
        for ((class, name), place) in legend.into_iter().zip(0..) {
            let (x, y) = (LEFT + 96.0 * f64::from(place), bottom + 30.0);
            writeln!(self.svg, r#"<rect class="{class}" x="{x}" y="{y:.1}" width="14" height="9"/>"#)?;
            writeln!(self.svg, r#"<text x="{}" y="{:.1}">{name}</text>"#, x + 18.0, y + 9.0)?;
        }
        Ok(())
    }

    fn panel(&mut self, top: f64, title: &str, schedule: &Schedule, timeline: &Timeline) -> fmt::Result {
        let (title, finish) = (text(title), Duration::from_nanos(timeline.finish()));
        writeln!(
            self.svg,
            r#"<text x="{LEFT}" y="{:.1}" font-size="13" font-weight="bold">{title}: {finish:.1?}</text>"#,
            top + 22.0
        )?;
        let row = row_height(schedule);
        let y = |rank: u32, track: f64| top + TITLE_HEIGHT + row * (f64::from(rank) + 0.27 * track);
        let path = timeline.critical_path(schedule);
        let mut is_critical = PerOp::from_fn(schedule, |_| false);
        path.iter().for_each(|&id| is_critical[id] = true);
        for rank in 0..schedule.size {
            if rank % (12.0 / row).ceil() as u32 == 0 {
                let (x, y) = (LEFT - 6.0, y(rank, 1.5) + 4.0);
                writeln!(self.svg, r#"<text x="{x}" y="{y:.1}" text-anchor="end">rank {rank}</text>"#)?;
            }
            if rank % 2 == 1 {
                let (y, width) = (y(rank, -0.35), RIGHT - LEFT);
                writeln!(self.svg, r#"<rect x="{LEFT}" y="{y:.1}" width="{width}" height="{row:.1}" opacity=".06"/>"#)?;
            }
            let mut bars = bars(schedule, timeline, rank);
            bars.sort_by_key(|bar| is_critical[bar.id]);
            for Bar { id, track, span } in bars {
                let class = if is_critical[id] { "critical" } else { track.name() };
                let (x, y, height) = (self.x(span.start), y(rank, f64::from(track as u8)), 0.26 * row);
                let (width, what) =
                    ((self.x(span.finish) - x).max(0.8), text(&schedule.show(&schedule.op(id).action).to_string()));
                writeln!(
                    self.svg,
                    r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"><title>{what}</title></rect>"#
                )?;
            }
        }
        let is_message = |&(send, recv): &(OpId, OpId)| {
            send != recv && timeline.partners[send] == recv && Track::of(&schedule.op(send).action) == Track::Send
        };
        let all: Vec<_> = schedule.ops().map(|(id, _)| (id, timeline.partners[id])).filter(is_message).collect();
        let critical: Vec<_> = path.windows(2).map(|step| (step[1], step[0])).filter(is_message).collect();
        // Many lines would hide the bars.
        let faint = (16.0 / (all.len() as f64 / f64::from(schedule.size))).clamp(0.05, 0.7);
        for (class, opacity, messages) in [("message", faint, all), ("critical", 1.0, critical)] {
            writeln!(self.svg, r#"<g stroke-opacity="{opacity:.2}">"#)?;
            for (send, recv) in messages {
                let (x1, x2) = (self.x(timeline.spans[send].start), self.x(timeline.spans[recv].finish));
                let (y1, y2) = (y(send.rank, 2.5), y(recv.rank, 0.5));
                writeln!(self.svg, r#"<line class="{class}" x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}"/>"#)?;
            }
            writeln!(self.svg, "</g>")?;
        }
        Ok(())
    }
}
