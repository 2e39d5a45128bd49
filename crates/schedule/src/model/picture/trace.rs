//! Timelines in the JSON trace format that Perfetto reads.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use std::path::Path;

use goalc_base::{Error, Result, files};
use serde_json::{Value, json};

use super::{Bar, Track, bars};
use crate::ir::{PerOp, Schedule};
use crate::model::Timeline;

impl Timeline {
    /// Writes a trace for ui.perfetto.dev, with a process for each rank and an arrow for each message.
    pub fn save_trace(&self, schedule: &Schedule, path: impl AsRef<Path>) -> Result<()> {
        self.ensure_of(schedule)?;
        files::write_atomically(path.as_ref(), |file| {
            let mut separator = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
            self.events(schedule, &mut |event| write!(file, "{}{event}", std::mem::replace(&mut separator, ",\n")))?;
            writeln!(file, "\n]}}")
        })
    }

    pub(super) fn ensure_of(&self, schedule: &Schedule) -> Result<()> {
        let fits = |rank: &crate::ir::Rank| self.spans.of_rank(rank.id).len() == rank.len() as usize;
        if schedule.is_whole() && schedule.num_ranks() == self.per_rank().len() && schedule.ranks.iter().all(fits) {
            return Ok(());
        }
        Err(Error::usage("this timeline belongs to another schedule"))
    }

    fn events(&self, schedule: &Schedule, emit: &mut dyn FnMut(Value) -> io::Result<()>) -> io::Result<()> {
        let mut is_critical = PerOp::from_fn(schedule, |_| false);
        self.critical_path(schedule).into_iter().for_each(|id| is_critical[id] = true);
        // Perfetto takes process and thread 0 to be the idle task, and threads to be numbered across processes.
        let mut threads = 0;
        for (rank, pid) in (0..schedule.size).zip(1_u32..) {
            emit(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": format!("rank {rank}")}}))?;
            for track in bars(schedule, self, rank).chunk_by(|a, b| a.track == b.track) {
                // The slices of one thread may not overlap.
                let mut lanes = BinaryHeap::<Reverse<(u64, u32)>>::new();
                for &Bar { id, track, span } in track {
                    let (start, finish) = (span.start.round() as u64, span.finish.round() as u64);
                    let tid = if lanes.peek().is_some_and(|lane| lane.0.0 <= start) {
                        lanes.pop().map_or(0, |lane| lane.0.1)
                    } else {
                        threads += 1;
                        let tid = schedule.size + threads;
                        emit(
                            json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track.name()}}),
                        )?;
                        tid
                    };
                    lanes.push(Reverse((finish, tid)));
                    let action = &schedule.op(id).action;
                    let bytes = action.message().map(|message| schedule.message_bytes(message));
                    emit(json!({
                        "ph": "X", "name": schedule.show(action).to_string(), "cat": track.name(), "pid": pid, "tid": tid,
                        "ts": microseconds(start), "dur": microseconds(finish.saturating_sub(start)),
                        "args": {"started_ns": self.spans[id].start.round(), "bytes": bytes, "critical": is_critical[id]},
                    }))?;
                    // An arrow binds to the slice around its time.
                    let (phase, send, time) = match track {
                        Track::Send => ("s", id, start),
                        Track::Recv => ("f", self.partners[id], finish.saturating_sub(1).max(start)),
                        Track::Local => continue,
                    };
                    if self.partners[id] != id {
                        emit(json!({
                            "ph": phase, "bp": "e", "name": "message", "cat": "message", "pid": pid, "tid": tid,
                            "id": self.spans.position(send) + 1, "ts": microseconds(time),
                        }))?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}
