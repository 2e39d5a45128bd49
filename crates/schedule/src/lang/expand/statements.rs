//! Runs statements and blocks: `let`, `assert`, `if`, `for` and `rank`. It hands the other kinds to their own files.

use goalc_base::Result;

use super::expander::Expander;
use super::label_scope::LabelScope;
use super::value::{Sequence, Value};
use crate::ir::Frame;
use crate::lang::instance::RankSelection;
use crate::lang::syntax::ast::*;

/// Steps for one iteration of a loop, apart from its body: binding the variable, and opening and closing a block.
const STEPS_PER_ITERATION: u64 = 4;
/// A dry run skips an innermost loop of this many iterations. A shorter one is cheap to run, and may call a long one.
const SHORTEST_SKIPPED_LOOP: u64 = 64;

impl Expander<'_> {
    pub fn statement(&mut self, statement: &Statement) -> Result<()> {
        let span = statement.span;
        self.spend_steps(1, span)?;
        match &statement.kind {
            StatementKind::Declare(_) if self.module.nesting > 0 => {
                Err(self.error(span, "this belongs at the top of the file, outside every block"))
            }
            StatementKind::Declare(declaration) => self.declare(declaration, span),
            StatementKind::Let(name, value) => self.eval(value).and_then(|value| self.bind(name, value)),
            StatementKind::Assert(condition, reason) => match self.integer(condition)? {
                0 => Err(self.error(condition.span, reason.as_deref().unwrap_or("this assertion fails"))),
                _ => Ok(()),
            },
            StatementKind::Blocks(blocks) => self.blocks(blocks, span),
            StatementKind::Ensure(_) if self.module.rank.is_none() => {
                Err(self.error(span, "an `ensure` belongs inside a `rank` block"))
            }
            _ if self.module.rank.is_none() => Err(self.error(span, "operations belong inside a `rank` block")),
            StatementKind::Operate(_, operation) if self.budget.is_dry_run() => match **operation {
                Operation::Call(_) | Operation::Invoke { .. } => self.operate(operation, false, span),
                _ => Ok(()),
            },
            StatementKind::Order { .. } | StatementKind::Ensure(_) if self.budget.is_dry_run() => Ok(()),
            StatementKind::Ensure(ensure) => self.ensure(ensure, span),
            StatementKind::Order { later, order, earlier } => self.require(later, *order, earlier, span),
            StatementKind::Operate(label, operation) => {
                let first = self.current().len();
                self.operate(operation, label.is_some(), span)?;
                label.as_ref().map_or(Ok(()), |label| self.define_label(label, first))
            }
        }
    }

    pub fn bind(&mut self, name: &Name, value: Value) -> Result<()> {
        if ["num_ranks", "if"].contains(&name.text.as_str()) {
            return Err(self.error(name.span, format!("`{}` cannot be given a value", name.text)));
        }
        self.module.variables.push((name.text.clone(), value));
        Ok(())
    }

    /// Runs statements with variables and labels of their own. Indexed labels belong to the nearest root.
    pub fn block(&mut self, body: &[Statement], is_root: bool, span: Span) -> Result<()> {
        let variables = self.module.variables.len();
        self.labels.push(LabelScope::new(is_root));
        self.module.nesting += 1;
        self.nested(span, |this| body.iter().try_for_each(|statement| this.statement(statement)))?;
        self.module.nesting -= 1;
        self.module.variables.truncate(variables);
        self.close_labels()
    }

    /// Runs `inner` with a loop variable, which diagnostics will show.
    pub fn with_variable<T>(
        &mut self,
        name: &Name,
        value: i64,
        inner: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.bind(name, Value::Integer(value))?;
        let result = self.in_frame(Frame::Variable(name.text.clone(), value), inner);
        self.module.variables.pop();
        result
    }

    fn blocks(&mut self, blocks: &[(Head, Vec<Statement>)], span: Span) -> Result<()> {
        for (head, body) in blocks {
            match head {
                Head::If(condition) | Head::Else(Some(condition)) if self.integer(condition)? == 0 => {}
                Head::If(_) | Head::Else(_) | Head::Procedure(..) => return self.block(body, false, span),
                Head::For(variable, over) => {
                    let over = self.sequence(over)?;
                    if !self.enter_loop(over.len(), body, span)? {
                        continue;
                    }
                    over.iter()
                        .try_for_each(|i| self.with_variable(variable, i, |this| this.block(body, false, span)))?;
                }
                Head::Rank(rank) => {
                    let rank = self.integer(rank)?;
                    self.ranks(None, &Sequence::Range(rank..rank.saturating_add(1)), body, span)?;
                }
                Head::Ranks(variable, over) => {
                    let over = self.sequence(over)?;
                    self.ranks(Some(variable), &over, body, span)?;
                }
            }
        }
        Ok(())
    }

    /// Pays for starting a loop, and says whether to run it.
    fn enter_loop(&mut self, iterations: u64, body: &[Statement], span: Span) -> Result<bool> {
        if !self.budget.is_dry_run() {
            self.spend_steps(iterations.saturating_mul(STEPS_PER_ITERATION), span)?;
            return Ok(true);
        }
        let least_steps = iterations.saturating_mul(STEPS_PER_ITERATION + body.len() as u64);
        self.budget.predict_steps(least_steps).map_err(|limit| self.past_limit(limit, span))?;
        Ok(iterations < SHORTEST_SKIPPED_LOOP || has_loop(body))
    }

    /// Refuses a sequence that names a rank which the module lacks.
    pub fn check_ranks(&mut self, ranks: &Sequence, span: Span) -> Result<()> {
        let size = self.size()?;
        let is_outside = |rank: &i64| !(0..i64::from(size)).contains(rank);
        let outside = match ranks {
            Sequence::Range(range) if range.is_empty() => None,
            Sequence::Range(range) => [range.start, range.end - 1].into_iter().find(is_outside),
            Sequence::List(list) => {
                self.spend_steps(list.len() as u64, span)?;
                let mut seen = hashbrown::HashSet::new();
                if let Some(rank) = list.iter().find(|&rank| !seen.insert(rank)) {
                    return Err(self.error(span, format!("rank {rank} is listed twice")));
                }
                list.iter().find(is_outside)
            }
        };
        outside.map_or(Ok(()), |rank| Err(self.error(span, format!("there is no rank {rank} among {size}"))))
    }

    fn ranks(&mut self, variable: Option<&Name>, ranks: &Sequence, body: &[Statement], span: Span) -> Result<()> {
        if self.module.rank.is_some() {
            return Err(self.error(span, "a `rank` block cannot stand inside another"));
        }
        self.check_ranks(ranks, span)?;
        self.require_all_ranks(ranks, span)?;
        let held = match self.module.held {
            RankSelection::All => ranks.clone(),
            RankSelection::One(rank) if ranks.position(rank.into()).is_some() => {
                Sequence::Range(rank.into()..i64::from(rank) + 1)
            }
            _ => Sequence::Range(0..0),
        };
        let outer = self.rank;
        for rank in held.iter() {
            (self.module.rank, self.rank) = (Some(rank as u32), Some(self.module.global(rank as u32)));
            let variables = self.module.variables.len();
            variable.map_or(Ok(()), |name| self.bind(name, self.own_rank(rank as u32)))?;
            if self.module.members.is_none() {
                self.budget.enter_rank(rank as u32);
            }
            let is_first = self.current().len() == 0;
            self.block(body, true, span)?;
            if is_first {
                self.current().graph.shrink_to_fit();
            }
            self.module.variables.truncate(variables);
        }
        (self.module.rank, self.rank) = (None, outer);
        Ok(())
    }
}

fn has_loop(body: &[Statement]) -> bool {
    let is_or_has_loop = |(head, body): &(Head, Vec<Statement>)| {
        matches!(head, Head::For(..) | Head::Rank(_) | Head::Ranks(..)) || has_loop(body)
    };
    body.iter().any(|statement| match &statement.kind {
        StatementKind::Blocks(blocks) => blocks.iter().any(is_or_has_loop),
        _ => false,
    })
}
