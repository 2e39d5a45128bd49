//! The limits on an expansion: on the operations that it adds, on the work that it does, and on recursion.
//!
//! Work is counted in steps. A step is a statement or a node of an expression, and takes some tens of nanoseconds.
//! Spending all the steps takes seconds, so an expansion that grows long pauses once for a dry run. That starts again
//! from the top, adds no operations, and counts the iterations of long innermost loops without running them. If those
//! alone need too many steps, the schedule is refused at once.

use smol_str::SmolStr;

/// The limits on steps and recursion follow that on operations, but only down to this many operations.
const LEAST_SCALE: u64 = 1 << 20;
/// Steps for each operation allowed. That is enough for a send with a computed region and peer.
const STEPS_PER_OPERATION: u64 = 24;
/// Further steps for each rank, which may have to work out its role at length before its few operations.
const STEPS_PER_RANK: u64 = 1 << 16;
/// Steps before the dry run. They take a fraction of a second, and most expansions end within them.
const STEPS_BEFORE_DRY_RUN: u64 = 8 << 20;
/// Steps after which the dry run gives up, so that it adds little to an expansion that fits.
const STEPS_OF_DRY_RUN: u64 = 16 << 20;
/// Operations allowed for each recursive call allowed. A dry run cannot predict a recursion, so its limit is low
/// enough to be reached within a second.
const OPERATIONS_PER_RECURSIVE_CALL: u64 = 12;

/// A limit that was reached.
pub enum Limit {
    Operations,
    Steps,
    Recursion { function: SmolStr, calls: u64 },
}

/// What an expansion may still spend.
pub struct Budget {
    operations: u64,
    /// Steps that can be spent without a second look.
    steps: u64,
    /// The other steps.
    reserve: u64,
    /// The steps that the whole expansion is allowed, without those for its ranks, while its dry run is still to come.
    awaits_dry_run: Option<u64>,
    /// In a dry run, the steps that loops may still be predicted to take.
    predictable: Option<u64>,
    /// The ranks below this have had their [`STEPS_PER_RANK`].
    next_rank: u32,
    max_recursive_calls: u64,
}

impl Budget {
    /// `operations` counts those that the text spells out, and `max_operations` is the user's limit without them.
    pub fn new(operations: u64, max_operations: u64, with_dry_run: bool) -> Self {
        let all_steps = operations.max(LEAST_SCALE) * STEPS_PER_OPERATION;
        Self {
            operations,
            steps: STEPS_BEFORE_DRY_RUN,
            reserve: all_steps - STEPS_BEFORE_DRY_RUN,
            awaits_dry_run: with_dry_run.then_some(all_steps),
            predictable: None,
            next_rank: 0,
            max_recursive_calls: max_operations.max(LEAST_SCALE) / OPERATIONS_PER_RECURSIVE_CALL,
        }
    }

    pub fn spend_operations(&mut self, operations: u64) -> Result<(), Limit> {
        self.operations = self.operations.checked_sub(operations).ok_or(Limit::Operations)?;
        Ok(())
    }

    /// Spends nothing, and says so, if the steps are not there without the reserve.
    pub fn try_spend_steps(&mut self, steps: u64) -> bool {
        let is_enough = steps <= self.steps;
        if is_enough {
            self.steps -= steps;
        }
        is_enough
    }

    /// Falls by each step that is spent.
    pub fn steps_left(&self) -> u64 {
        self.steps + self.reserve
    }

    /// Makes the reserve available. If a dry run is due, this returns its budget.
    pub fn release_reserve(&mut self) -> Option<Self> {
        self.steps += std::mem::take(&mut self.reserve);
        let predictable = Some(self.awaits_dry_run.take()?);
        Some(Self { operations: 0, steps: STEPS_OF_DRY_RUN, predictable, next_rank: 0, ..*self })
    }

    /// Grants a rank its own steps. Granting them rank by rank keeps one runaway rank from spending those of all.
    pub fn enter_rank(&mut self, rank: u32) {
        if rank >= self.next_rank {
            self.next_rank = rank + 1;
            *self.predictable.as_mut().unwrap_or(&mut self.reserve) += STEPS_PER_RANK;
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.predictable.is_some()
    }

    /// In a dry run, counts steps that the real expansion is certain to take.
    pub fn predict_steps(&mut self, steps: u64) -> Result<(), Limit> {
        self.predictable = self.predictable.map(|left| left.saturating_sub(steps));
        if self.found_loops_too_long() { Err(Limit::Steps) } else { Ok(()) }
    }

    pub fn found_loops_too_long(&self) -> bool {
        self.predictable == Some(0)
    }

    /// `calls` is how often `function` has been called from within its outermost call.
    pub fn check_recursion(&self, function: &SmolStr, calls: u64) -> Result<(), Limit> {
        if calls > self.max_recursive_calls {
            return Err(Limit::Recursion { function: function.clone(), calls: self.max_recursive_calls });
        }
        Ok(())
    }
}
