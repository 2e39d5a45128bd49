//! A way to run a collective on a topology, apart from its count and type. Finding one is slow, and using it is quick.

use std::fmt;
use std::sync::Arc;

use goalc_base::{Error, Result};

use super::emit::emit;
use super::forest::Forest;
use super::library::Arrangement;
use super::request::Request;
use crate::check::{self, Report};
use crate::ir::Schedule;
use crate::passes;

/// How the trees of a forest were found.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Growth {
    BreadthFirst,
    Packed,
}

#[derive(Debug, Clone)]
pub(super) enum Method {
    Trees { forest: Arc<Forest>, growth: Growth, is_paced: bool },
    Library { name: &'static str, arrangement: Arc<Arrangement> },
}

/// What [`search`](super::search) finds. It serves every request of the same collective and root.
#[derive(Debug, Clone)]
pub struct Design {
    pub(super) method: Method,
    /// Into how many segments its largest messages are cut.
    pub(super) segments: u32,
}

impl Design {
    /// The schedule for a request, proved.
    pub fn schedule(&self, request: &Request) -> Result<(Schedule, Report)> {
        let schedule = self.build(request)?;
        let report = prove(&schedule, self)?;
        Ok((schedule, report))
    }

    pub(super) fn build(&self, request: &Request) -> Result<Schedule> {
        match &self.method {
            Method::Trees { forest, is_paced, .. } => emit(forest, request, self.segments, *is_paced),
            Method::Library { name, arrangement } => {
                let mut schedule = arrangement.instantiate(name, request)?;
                if self.segments > 1 {
                    let segment = largest_message(&schedule).div_ceil(self.segments.into());
                    passes::cut(&mut schedule, segment.max(1).next_multiple_of(request.element.size() as u64))?;
                }
                Ok(schedule)
            }
        }
    }
}

/// A failure is goalc's fault, and not the user's.
pub(super) fn prove(schedule: &Schedule, design: &Design) -> Result<Report> {
    check::check(schedule).map_err(|cause| Error::failed(format!("internal error: {design} fails its proof: {cause}")))
}

/// In bytes.
pub(super) fn largest_message(schedule: &Schedule) -> u64 {
    let messages = schedule.ops().filter_map(|(_, op)| op.action.message());
    messages.map(|message| schedule.message_bytes(message)).max().unwrap_or(0)
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.method {
            Method::Trees { forest, growth, .. } => {
                let count = forest.pieces.len() * forest.directions.len();
                let growth = if *growth == Growth::Packed { "packed" } else { "breadth-first" };
                let shape = if forest.pieces[0].target.is_some() { "path" } else { "tree" };
                write!(f, "{count} {growth} {shape}{}", if count == 1 { "" } else { "s" })?;
            }
            Method::Library { name, arrangement } if arrangement.is_reordered() => {
                write!(f, "{name} on reordered ranks")?;
            }
            Method::Library { name, .. } => f.write_str(name)?,
        }
        if self.segments > 1 { write!(f, " in {} segments", self.segments) } else { Ok(()) }
    }
}
