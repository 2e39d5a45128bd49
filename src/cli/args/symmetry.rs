//! Chooses between a whole schedule and one rank that stands for it.

use goalc::lang::{Instance, Template};
use goalc::symmetry::Representative;

/// With more operations than this, a whole schedule takes over a second to prove or simulate.
pub const MANY_OPERATIONS: u64 = 1 << 20;
/// With fewer ranks than this, a representative saves too little to look for one.
const FEWEST_RANKS: usize = 16;

#[derive(clap::Args)]
pub struct SymmetryArgs {
    /// Expand every rank of a large schedule, even if one can stand for all
    #[arg(long)]
    no_symmetry: bool,
}

impl SymmetryArgs {
    /// The schedule's representative, if it has one and more than `operations` operations.
    pub fn representative(&self, template: &Template, instance: &Instance, operations: u64) -> Option<Representative> {
        let is_wanted = !self.no_symmetry && template.num_ranks(instance).is_ok_and(|ranks| ranks >= FEWEST_RANKS);
        let found = is_wanted.then(|| Representative::find(template, instance))??;
        (found.totals().operations > operations).then_some(found)
    }
}
