//! Runs a template's statements, and collects the operations that they give each rank.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use hashbrown::HashMap;
use smol_str::SmolStr;

use super::ast::*;
use super::budget::Budget;
use super::instance::{Held, Instance};
use super::labels::Scope;
use super::value::{List, Sequence, Value};
use super::{Template, read};
use crate::ir::{Action, Frame, Hosts, MAX_RANKS, Op, Origin, Schedule};

/// Expressions, blocks and calls in progress at once. This bounds recursion, and the stack.
const MAX_DEPTH: u32 = 400;

/// One running of one file: the main one, or a callee on some of its caller's ranks.
pub struct Module {
    pub source: Arc<Source>,
    pub folder: PathBuf,
    pub size: Option<u32>,
    /// The schedule's ranks that are this module's 0, 1, ...; `None` in the main file.
    pub members: Option<Sequence>,
    pub held: Held,
    /// The rank whose block is being expanded, in this module's numbering.
    pub rank: Option<u32>,
    pub variables: Vec<(SmolStr, Value)>,
    /// Variables of callers, which the running function cannot see.
    pub hidden: std::ops::Range<usize>,
    /// Each function, with how many variables there were when it was defined.
    pub functions: HashMap<SmolStr, (Arc<Function>, usize)>,
    /// What the caller passed and no declaration has taken yet.
    pub arguments: Vec<(SmolStr, Value)>,
    /// Keeps a callee's messages apart from its caller's.
    pub tag_space: Option<u64>,
    pub placement: Option<(Hosts, Vec<List>)>,
    /// Blocks and functions that the running statement is in.
    pub nesting: u32,
}

impl Module {
    pub fn new(template: &Template, held: Held) -> Self {
        Self {
            source: template.source.clone(),
            folder: template.folder.clone(),
            size: None,
            members: None,
            held,
            rank: None,
            variables: Vec::new(),
            hidden: 0..0,
            functions: HashMap::new(),
            arguments: Vec::new(),
            tag_space: None,
            placement: None,
            nesting: 0,
        }
    }

    /// One of this module's ranks in the schedule's numbering.
    pub fn global(&self, rank: u32) -> u32 {
        self.members.as_ref().map_or(rank, |members| members.get(rank.into()) as u32)
    }
}

pub struct Expander<'a> {
    pub template: &'a Template,
    pub instance: &'a Instance,
    held: Held,
    pub schedule: Schedule,
    pub module: Module,
    /// The rank that operations go to, in the schedule's numbering.
    pub rank: Option<u32>,
    /// Whether an expression has used `rank`, or the length of an uneven buffer.
    pub saw_rank: bool,
    pub labels: Vec<Scope>,
    pub callees: HashMap<PathBuf, Template>,
    /// The main file's parameters so far.
    pub parameters: Vec<SmolStr>,
    pub recipe: DefaultHasher,
    pub budget: Budget,
    /// Each gets its place in the schedule's origins only when an operation needs it.
    frames: Vec<(Frame, Option<u32>)>,
    pub depth: u32,
}

impl<'a> Expander<'a> {
    fn new(template: &'a Template, instance: &'a Instance, held: Held, budget: Budget) -> Self {
        Self {
            template,
            instance,
            held,
            schedule: Schedule::idle(0, 0..0),
            module: Module::new(template, held),
            rank: None,
            saw_rank: false,
            labels: Vec::new(),
            callees: HashMap::new(),
            parameters: Vec::new(),
            recipe: DefaultHasher::new(),
            budget,
            frames: Vec::new(),
            depth: 0,
        }
    }

    /// The same expansion, at its start. Both share the stack.
    pub fn restarted(&self, budget: Budget) -> Self {
        Self { depth: self.depth, ..Self::new(self.template, self.instance, self.held, budget) }
    }

    pub fn expand(template: &'a Template, instance: &'a Instance, held: Held) -> Result<Self> {
        // What is written out costs no more than reading it, so only what loops and calls add is limited.
        let operations = instance.max_operations + template.source.text.len() as u64 / 6;
        let mut expander = Self::new(template, instance, held, Budget::new(operations, template.statements.is_some()));
        if let Held::One(_) = held {
            template.source.text.lines().for_each(|line| line.hash(&mut expander.recipe));
        }
        expander.file(template)?;
        Ok(expander)
    }

    pub fn finish(mut self) -> Result<Schedule> {
        let is_unknown = |name: &str| !self.parameters.iter().any(|parameter| parameter == name);
        if let Some(unknown) =
            self.instance.definitions.iter().find(|given| given.is_required && is_unknown(&given.name))
        {
            let known = if self.parameters.is_empty() { "none".to_owned() } else { self.parameters.join(", ") };
            let file = &self.module.source.name;
            return Err(Error::usage(format!("{file} has no parameter `{}`; it has {known}", unknown.name)));
        }
        self.size()?.hash(&mut self.recipe);
        self.schedule.recipe = self.recipe.finish();
        Ok(self.schedule)
    }

    pub fn constant(&self, name: &str) -> Option<i64> {
        if let Some(&Value::Integer(value)) = self.variable(name) { Some(value) } else { None }
    }

    pub fn file(&mut self, template: &Template) -> Result<()> {
        let sources = &mut self.schedule.origins.sources;
        if !sources.iter().any(|source| Arc::ptr_eq(source, &template.source)) {
            sources.push(template.source.clone());
        }
        self.framed(Frame::File(template.source.name.as_str().into()), |this| match &template.statements {
            Some(statements) => statements.iter().try_for_each(|statement| this.statement(statement)),
            None => read::statements(&template.source, |statement| this.statement(&statement)),
        })
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> Error {
        let context = Frame::describe(self.rank, self.frames.iter().map(|frame| &frame.0));
        Diagnostic::new(message).label(&self.module.source, span.range(), context).into()
    }

    pub fn deeper<T>(&mut self, span: Span, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(span, format!("calls, blocks and expressions nest more than {MAX_DEPTH} deep")));
        }
        self.spend_steps(1, span)?;
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    pub fn framed<T>(&mut self, frame: Frame, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.frames.push((frame, None));
        let result = inner(self);
        self.frames.pop();
        result
    }

    pub fn origin(&mut self, span: Span) -> Origin {
        let known = self.frames.iter().rposition(|frame| frame.1.is_some());
        let mut scope = known.and_then(|position| self.frames[position].1).unwrap_or(Origin::NO_SCOPE);
        for (frame, id) in &mut self.frames[known.map_or(0, |position| position + 1)..] {
            let scopes = Arc::make_mut(&mut self.schedule.origins.scopes);
            scopes.push((scope, frame.clone()));
            scope = *id.insert(scopes.len() as u32 - 1);
        }
        Origin { offset: span.start, scope }
    }

    pub fn current(&mut self) -> &mut crate::ir::Rank {
        self.rank.and_then(|rank| self.schedule.rank_mut(rank)).expect("operations are expanded inside a held rank")
    }

    pub fn emit(&mut self, action: Action, span: Span) -> Result<()> {
        self.spend_operations(1, span)?;
        let origin = self.origin(span);
        self.current().push(Op { action, origin });
        Ok(())
    }

    /// The module's rank count, which is settled by its first use.
    pub fn size(&mut self) -> Result<u32> {
        match (self.module.size, self.instance.ranks) {
            (Some(size), _) => Ok(size),
            (None, Some(ranks)) => self.set_size(ranks.try_into().unwrap_or(i64::MAX)).map_err(Error::usage),
            (None, None) => {
                let file = &self.module.source.name;
                Err(Error::usage(format!(
                    "{file} does not start by fixing `num_ranks`, so give a rank count (--ranks)"
                )))
            }
        }
    }

    pub fn set_size(&mut self, size: i64) -> Result<u32, String> {
        let size = (u32::try_from(size).ok().filter(|size| (1..=MAX_RANKS).contains(size)))
            .ok_or(format!("a schedule has 1 to {MAX_RANKS} ranks, not {size}"))?;
        let held = match self.module.held {
            Held::All => 0..size,
            Held::One(rank) if rank < size => rank..rank + 1,
            Held::One(rank) => return Err(format!("there is no rank {rank} among {size}")),
            Held::None => 0..0,
        };
        self.schedule.size = size;
        self.schedule.ranks = held.map(crate::ir::Rank::new).collect();
        Ok(*self.module.size.insert(size))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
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
            _ if self.module.rank.is_none() => Err(self.error(span, "operations belong inside a `rank` block")),
            StatementKind::Operate(_, operation) if self.budget.is_survey() => match **operation {
                Operation::Call(_) | Operation::Invoke { .. } => self.operate(operation, false, span),
                _ => Ok(()),
            },
            StatementKind::Order { .. } if self.budget.is_survey() => Ok(()),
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
        self.labels.push(Scope::new(is_root));
        self.module.nesting += 1;
        self.deeper(span, |this| body.iter().try_for_each(|statement| this.statement(statement)))?;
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
        let result = self.framed(Frame::Variable(name.text.clone(), value), inner);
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
        let held = match self.module.held {
            Held::All => ranks.clone(),
            Held::One(rank) if ranks.position(rank.into()).is_some() => {
                Sequence::Range(rank.into()..i64::from(rank) + 1)
            }
            _ => Sequence::Range(0..0),
        };
        let outer = self.rank;
        for rank in held.iter() {
            (self.module.rank, self.rank) = (Some(rank as u32), Some(self.module.global(rank as u32)));
            let variables = self.module.variables.len();
            variable.map_or(Ok(()), |name| self.bind(name, Value::Integer(rank)))?;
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
