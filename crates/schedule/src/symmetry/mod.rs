//! Proves, simulates and optimises a schedule on many ranks through one of them.
//!
//! A ring on 16,384 ranks has over a billion operations, but every rank does what rank 0 does, with ranks and blocks
//! rotated. [`Representative::find`] establishes that from the text. The work then follows one rank's operations.

#[cfg(test)]
mod tests;

use std::fmt;

use goalc_base::{Error, Result};

use crate::check::{self, Report, SymmetryUsed};
use crate::ir::{Schedule, Totals};
use crate::lang::{Instance, Template};
use crate::model::{self, Machine};
use crate::passes::{self, Pass};

/// The most operations of a simulation, which takes one representative for each rank of a host. They fill about 1 GiB.
const MAX_SIMULATED: u64 = 6_000_000;

/// One rank's part of a schedule that is known to stand for all the others.
///
/// `Display` prints GOAL for all the ranks, in one `rank` block.
///
/// ```
/// use goalc_schedule::lang::{Instance, Template};
/// use goalc_schedule::symmetry::Representative;
///
/// let instance = Instance::new().ranks(4096).define("n", 4096);
/// let ring = Representative::find(&Template::from_library("allreduce/ring")?, &instance).unwrap();
/// assert_eq!(ring.totals().messages, 2 * 4095 * 4096);
/// assert_eq!(ring.check()?.same_bits, Some(true));
/// # Ok::<(), goalc_base::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Representative(Schedule);

impl Representative {
    /// Expands one rank, if the text shows that all do the same up to a rotation or an exclusive or of their numbers.
    ///
    /// `None` says nothing about the schedule: [`Template::instantiate`] reports its errors, if it has any.
    pub fn find(template: &Template, instance: &Instance) -> Option<Self> {
        template.instantiate_symmetric(instance).map(Self)
    }

    /// The symmetry by which it stands for the other ranks.
    pub fn symmetry(&self) -> SymmetryUsed {
        self.0.symmetry.as_ref().expect("it was found with one").group.into()
    }

    /// The totals of all ranks.
    pub fn totals(&self) -> Totals {
        self.0.totals()
    }

    /// Proves what [`check::check`] would of the whole schedule.
    pub fn check(&self) -> Result<Report> {
        check::check(&self.0).map_err(explain)
    }

    /// Whether the machine shares the symmetry, so that it can be simulated and optimised for. A topology does not.
    pub fn suits(&self, machine: &Machine) -> bool {
        let representatives = machine.placement(self.0.num_ranks()).period() as u64;
        machine.treats_ranks_alike() && representatives * self.0.num_operations() <= MAX_SIMULATED
    }

    /// When each rank finishes, in nanoseconds, as [`model::simulate`] predicts it.
    pub fn simulate(&self, machine: &Machine) -> Result<Vec<u64>> {
        self.ensure_suits(machine)?;
        Ok(model::simulate(&self.0, machine).map_err(explain)?.per_rank().to_vec())
    }

    /// Like [`passes::optimize`], with those of the passes that treat all ranks alike: `dead`, `copies`, `pipeline` and
    /// `prune`.
    pub fn optimize(&self, machine: &Machine, passes: &[Pass]) -> Result<(Self, passes::Report)> {
        self.ensure_suits(machine)?;
        let is_symmetric = |pass: &Pass| matches!(pass, Pass::Dead | Pass::Copies | Pass::Pipeline | Pass::Prune);
        let passes = Vec::from_iter(passes.iter().copied().filter(is_symmetric));
        passes::optimize(&self.0, machine, &passes).map(|(part, report)| (Self(part), report)).map_err(explain)
    }

    fn ensure_suits(&self, machine: &Machine) -> Result<()> {
        match self.suits(machine) {
            true => Ok(()),
            false => Err(Error::usage("this machine's ranks differ too much for one to stand for the others")),
        }
    }
}

fn explain(error: Error) -> Error {
    error.with(|d| d.note("all ranks do the same up to a symmetry, so rank 0's operations stand for the others'"))
}

impl fmt::Display for Representative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
