//! The limit on what a schedule expands to.
//!
//! Spending all of it takes seconds. So an expansion that grows long is also surveyed: run from its start without
//! operations and without its long innermost loops, which finds the least that it will take.

use std::sync::Arc;

use goalc_base::{Error, Result};

use super::ast::{Function, Head, Name, Span, Statement, StatementKind};
use super::expand::Expander;

/// A lower limit on operations does not lower the limits on work.
const FEWEST_OPERATIONS: u64 = 1 << 20;
/// Statements and expression nodes that may be evaluated for each operation allowed.
const STEPS_PER_OPERATION: u64 = 24;
const STEPS_PER_ITERATION: u64 = 4;
const STEPS_BEFORE_SURVEY: u64 = 8 << 20;
const STEPS_OF_SURVEY: u64 = 16 << 20;
const FEWEST_SKIPPED_ITERATIONS: u64 = 64;
/// No survey foresees a recursion, so each has a limit of its own, which is soon reached.
const OPERATIONS_PER_RECURSIVE_CALL: u64 = 12;

pub struct Budget {
    operations: u64,
    steps: u64,
    /// Further steps, which are granted after the survey.
    reserve: u64,
    /// In a survey, the steps that loops may still be found to take.
    foreseeable: Option<u64>,
    /// The functions in progress, with how often each has been called again since.
    running: Vec<(Arc<Function>, u64)>,
}

impl Budget {
    pub fn new(operations: u64, may_survey: bool) -> Self {
        let all = operations.max(FEWEST_OPERATIONS) * STEPS_PER_OPERATION;
        let steps = if may_survey { STEPS_BEFORE_SURVEY } else { all };
        Self { operations, steps, reserve: all - steps, foreseeable: None, running: Vec::new() }
    }

    pub fn is_survey(&self) -> bool {
        self.foreseeable.is_some()
    }
}

fn has_loop(body: &[Statement]) -> bool {
    let loops = |(head, body): &(Head, Vec<Statement>)| {
        matches!(head, Head::For(..) | Head::Rank(_) | Head::Ranks(..)) || has_loop(body)
    };
    body.iter().any(|statement| matches!(&statement.kind, StatementKind::Blocks(blocks) if blocks.iter().any(loops)))
}

impl Expander<'_> {
    fn too_large(&self, span: Span) -> Error {
        let message = format!("the schedule expands past the limit of {} operations", self.instance.max_operations);
        self.past_limit(span, message)
    }

    fn past_limit(&self, span: Span, message: String) -> Error {
        self.error(span, message).with(|d| d.note("if that is intended, raise it with --max-operations"))
    }

    pub fn spend_operations(&mut self, operations: u64, span: Span) -> Result<()> {
        self.budget.operations = self.budget.operations.checked_sub(operations).ok_or_else(|| self.too_large(span))?;
        Ok(())
    }

    pub fn spend_steps(&mut self, steps: u64, span: Span) -> Result<()> {
        if steps > self.budget.steps {
            self.draw_reserve(steps, span)?;
        }
        self.budget.steps -= steps;
        Ok(())
    }

    #[cold]
    fn draw_reserve(&mut self, needed: u64, span: Span) -> Result<()> {
        let reserve = std::mem::take(&mut self.budget.reserve);
        self.budget.steps += reserve;
        if needed > self.budget.steps {
            return Err(self.too_large(span));
        }
        let foreseeable = Some(STEPS_BEFORE_SURVEY + reserve);
        let mut survey = self.restarted(Budget { steps: STEPS_OF_SURVEY, foreseeable, ..Budget::new(0, false) });
        // Any other error is for the expansion itself to find, in its order.
        survey
            .file(self.template)
            .or_else(|error| if survey.budget.foreseeable == Some(0) { Err(error) } else { Ok(()) })
    }

    /// Runs `body` as a call of `function`.
    pub fn counting_recursion<T>(
        &mut self,
        function: &Arc<Function>,
        name: &Name,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some((_, calls)) = self.budget.running.iter_mut().find(|running| Arc::ptr_eq(&running.0, function)) else {
            self.budget.running.push((function.clone(), 0));
            let result = body(self);
            self.budget.running.pop();
            return result;
        };
        *calls += 1;
        let most = self.instance.max_operations.max(FEWEST_OPERATIONS) / OPERATIONS_PER_RECURSIVE_CALL;
        if *calls > most {
            let message = format!("one call of `{}` recurs past the limit of {most} calls", name.text);
            return Err(self.past_limit(name.span, message));
        }
        body(self)
    }

    /// Pays for starting a loop, and says whether to run it.
    pub fn enter_loop(&mut self, iterations: u64, body: &[Statement], span: Span) -> Result<bool> {
        let Some(foreseeable) = &mut self.budget.foreseeable else {
            return self.spend_steps(iterations.saturating_mul(STEPS_PER_ITERATION), span).map(|()| true);
        };
        *foreseeable = foreseeable.saturating_sub(iterations.saturating_mul(STEPS_PER_ITERATION + body.len() as u64));
        if *foreseeable == 0 {
            return Err(self.too_large(span));
        }
        Ok(iterations < FEWEST_SKIPPED_ITERATIONS || has_loop(body))
    }
}
