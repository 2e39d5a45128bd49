//! Instantiation: a tree-walking interpreter that runs a template's statements, and collects each rank's operations.
//!
//! `expander` holds its state. The other files add methods to it, one for each part of the language: `statements`,
//! `declare`, `operate`, `labels`, `functions`, `call`, `eval` and `regions`. `budget` bounds the work, so that a
//! runaway loop is refused. `host_call` lets Rust code do what a `call` statement does.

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
mod statements;
mod value;

use goalc_base::Result;

use super::instance::{Instance, RankSelection};
use super::template::Template;
use crate::ir::Schedule;
use expander::Expander;
pub use host_call::Argument;

impl Template {
    /// Expands the text for a rank count and parameters. The result has not been checked.
    pub fn instantiate(&self, instance: &Instance) -> Result<Schedule> {
        let mut schedule = Expander::expand(self, instance, instance.held)?.finish()?;
        schedule.link()?;
        Ok(schedule)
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
