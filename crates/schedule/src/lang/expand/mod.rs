//! Instantiation: a tree-walking interpreter that runs a template's statements, and collects each rank's operations.
//!
//! `expander` holds its state. The other files add methods to it, one for each part of the language: `statements`,
//! `declare`, `operate`, `labels`, `functions`, `call`, `eval` and `regions`. `budget` bounds the work, so that a
//! runaway loop is refused. `host_call` lets Rust code do what a `call` statement does, and `relative` expands all the
//! ranks of a symmetric schedule at once.

mod budget;
mod call;
mod declare;
mod eval;
mod expander;
mod functions;
mod host_call;
mod label_scope;
mod labels;
mod operate;
mod regions;
mod relative;
mod statements;
mod value;

use goalc_base::Result;

use super::instance::{Instance, RankSelection};
use super::template::Template;
use crate::ir::{Group, Schedule};
use expander::{Expander, Findings};
pub use host_call::Argument;

impl Template {
    /// Expands the text for a rank count and parameters. The result has not been checked.
    pub fn instantiate(&self, instance: &Instance) -> Result<Schedule> {
        let mut schedule = Expander::expand(self, instance, instance.held)?.finish()?;
        schedule.link()?;
        Ok(schedule)
    }

    /// Rank 0's part with its symmetry, if it can be shown to stand for all ranks.
    pub(crate) fn instantiate_symmetric(&self, instance: &Instance) -> Option<Schedule> {
        let mut expander = Expander::with_budget(self, instance, RankSelection::One(0));
        expander.findings = Some(Findings::default());
        expander.file(self).ok()?;
        let Findings { group, divided } = expander.findings.take()?;
        let mut part = expander.finish().ok().filter(|part| part.size > 1)?;
        part.symmetry = Some(relative::establish(&mut part, group.unwrap_or(Group::Rotation), &divided)?);
        part.link().ok().map(|()| part)
    }

    /// The rank count that the instance gives or the text fixes.
    pub fn num_ranks(&self, instance: &Instance) -> Result<usize> {
        Ok(Expander::expand(self, instance, RankSelection::None)?.finish()?.num_ranks())
    }

    /// The values of some top-level integers, without expanding any rank.
    #[doc(hidden)]
    pub fn constants<const N: usize>(&self, instance: &Instance, names: [&str; N]) -> Result<[Option<i64>; N]> {
        let expander = Expander::expand(self, instance, RankSelection::None)?;
        Ok(names.map(|name| expander.constant(name)))
    }
}
