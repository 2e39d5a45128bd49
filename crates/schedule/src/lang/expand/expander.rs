//! The state of an expansion, and what all parts of the interpreter share: errors, origins, the rank count and the budget.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::budget::{Budget, Limit};
use super::label_scope::LabelScope;
use super::value::{List, Sequence, Value};
use crate::ir::{Action, BufferId, Frame, Group, Hosts, MAX_RANKS, Op, Origin, Schedule};
use crate::lang::instance::{Instance, RankSelection};
use crate::lang::syntax::ast::*;
use crate::lang::syntax::read;
use crate::lang::template::Template;

/// Expressions, blocks and calls in progress at once. This bounds recursion, and the stack.
const MAX_DEPTH: u32 = 400;

/// Bytes in the shortest statement, `calc 1`. A text cannot spell out more operations than its length over this.
const SHORTEST_STATEMENT: u64 = 6;

/// A function's name and its arguments.
pub type IntegerCall = (SmolStr, SmallVec<[i64; 4]>);

/// A function, with where it was defined.
#[derive(Clone)]
pub struct Defined {
    pub function: Arc<Function>,
    /// How many variables there were then, if that was in the module's own file.
    pub visible: usize,
    /// The file, if it was imported.
    pub file: Option<Arc<Template>>,
}

/// The state of one file that is being run: the main one, or a callee on some of its caller's ranks.
pub struct Module {
    /// The module's own text.
    own_source: Arc<Source>,
    /// The text and folder of the running statement, which may be in an imported file.
    pub source: Arc<Source>,
    pub folder: PathBuf,
    pub size: Option<u32>,
    /// The schedule's ranks that are this module's 0, 1, ...; `None` in the main file.
    pub members: Option<Sequence>,
    pub held: RankSelection,
    /// The rank whose block is being expanded, in this module's numbering.
    pub rank: Option<u32>,
    pub variables: Vec<(SmolStr, Value)>,
    /// Variables of callers, which the running function cannot see.
    pub hidden: std::ops::Range<usize>,
    pub functions: HashMap<SmolStr, Defined>,
    /// The files whose functions are among those.
    pub imported: HashSet<PathBuf>,
    /// The results of costly calls of functions that depend on their arguments alone.
    pub results: HashMap<IntegerCall, i64>,
    /// What the caller passed and no declaration has taken yet.
    pub arguments: Vec<(SmolStr, Value)>,
    /// Keeps a callee's messages apart from its caller's.
    pub tag_space: Option<u64>,
    pub placement: Option<(Hosts, Vec<List>)>,
    /// Blocks and functions that the running statement is in.
    pub nesting: u32,
}

impl Module {
    pub fn new(template: &Template, held: RankSelection) -> Self {
        Self {
            own_source: template.source.clone(),
            source: template.source.clone(),
            folder: template.folder.clone(),
            size: None,
            members: None,
            held,
            rank: None,
            variables: Vec::new(),
            hidden: 0..0,
            functions: HashMap::new(),
            imported: HashSet::new(),
            results: HashMap::new(),
            arguments: Vec::new(),
            tag_space: None,
            placement: None,
            nesting: 0,
        }
    }

    /// A function that the running statement can call. An imported file knows nothing of the one that imports it.
    pub fn function(&self, name: &str) -> Option<&Defined> {
        self.functions.get(name).filter(|defined| defined.file.is_some() || Arc::ptr_eq(&self.source, &self.own_source))
    }

    /// One of this module's ranks in the schedule's numbering.
    pub fn global(&self, rank: u32) -> u32 {
        self.members.as_ref().map_or(rank, |members| members.get(rank.into()) as u32)
    }
}

/// What an expansion for an unknown rank has learnt of the schedule's symmetry.
#[derive(Default)]
pub struct Findings {
    pub group: Option<Group>,
    /// The buffers in which the rank has picked a block, and their lengths then.
    pub divided: HashMap<BufferId, u64>,
}

pub struct Expander<'a> {
    pub template: &'a Template,
    pub instance: &'a Instance,
    held: RankSelection,
    pub schedule: Schedule,
    pub module: Module,
    /// The rank that operations go to, in the schedule's numbering.
    pub rank: Option<u32>,
    /// Whether an expression has used `rank`, or the length of an uneven buffer.
    pub saw_rank: bool,
    /// While the right side of an `ensure` is evaluated, the rank whose buffers it names.
    pub owner: Option<u32>,
    /// Present if the rank is to stay unknown.
    pub findings: Option<Findings>,
    pub labels: Vec<LabelScope>,
    pub callees: HashMap<PathBuf, Template>,
    /// The main file's parameters so far.
    pub parameters: Vec<SmolStr>,
    pub recipe: DefaultHasher,
    pub budget: Budget,
    /// The functions in progress, each with how often it has been called again since.
    pub running: Vec<(Arc<Function>, u64)>,
    /// Each gets its place in the schedule's origins only when an operation needs it.
    frames: Vec<(Frame, Option<u32>)>,
    pub depth: u32,
}

impl<'a> Expander<'a> {
    pub fn new(template: &'a Template, instance: &'a Instance, held: RankSelection, budget: Budget) -> Self {
        Self {
            template,
            instance,
            held,
            schedule: Schedule::idle(0, 0..0),
            module: Module::new(template, held),
            rank: None,
            saw_rank: false,
            owner: None,
            findings: None,
            labels: Vec::new(),
            callees: HashMap::new(),
            parameters: Vec::new(),
            recipe: DefaultHasher::new(),
            budget,
            running: Vec::new(),
            frames: Vec::new(),
            depth: 0,
        }
    }

    pub fn with_budget(template: &'a Template, instance: &'a Instance, held: RankSelection) -> Self {
        // What is written out costs no more than reading it, so only what loops and calls add is limited.
        let operations = instance.max_operations + template.source.text.len() as u64 / SHORTEST_STATEMENT;
        // Without a syntax tree, a dry run would have to parse the text again.
        let budget = Budget::new(operations, instance.max_operations, template.statements.is_some());
        Self::new(template, instance, held, budget)
    }

    pub fn expand(template: &'a Template, instance: &'a Instance, held: RankSelection) -> Result<Self> {
        let mut expander = Self::with_budget(template, instance, held);
        if let RankSelection::One(_) = held {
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

    /// Lets diagnostics quote a file.
    pub fn remember(&mut self, template: &Template) {
        let sources = &mut self.schedule.origins.sources;
        if !sources.iter().any(|source| Arc::ptr_eq(source, &template.source)) {
            sources.push(template.source.clone());
        }
    }

    pub fn file(&mut self, template: &Template) -> Result<()> {
        self.remember(template);
        self.in_frame(Frame::File(template.source.name.as_str().into()), |this| match &template.statements {
            Some(statements) => statements.iter().try_for_each(|statement| this.statement(statement)),
            None => read::statements(&template.source, |statement| this.statement(&statement)),
        })
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> Error {
        let context = Frame::describe(self.rank, self.frames.iter().map(|frame| &frame.0));
        Diagnostic::new(message).label(&self.module.source, span.range(), context).into()
    }

    pub fn nested<T>(&mut self, span: Span, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(span, format!("calls, blocks and expressions nest more than {MAX_DEPTH} deep")));
        }
        self.spend_steps(1, span)?;
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    pub fn in_frame<T>(&mut self, frame: Frame, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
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
            RankSelection::All => 0..size,
            RankSelection::One(rank) if rank < size => rank..rank + 1,
            RankSelection::One(rank) => return Err(format!("there is no rank {rank} among {size}")),
            RankSelection::None => 0..0,
        };
        self.schedule.size = size;
        self.schedule.ranks = held.map(crate::ir::Rank::new).collect();
        Ok(*self.module.size.insert(size))
    }

    /// The error for a limit of the budget, at the statement that reached it.
    pub fn past_limit(&self, limit: Limit, span: Span) -> Error {
        let operations = self.instance.max_operations;
        let message = match limit {
            Limit::Operations => format!("the schedule expands past the limit of {operations} operations"),
            Limit::Steps => {
                format!(
                    "the schedule's loops and expressions take more work than the limit of {operations} operations allows"
                )
            }
            Limit::Recursion { function, calls } => {
                format!("one call of `{function}` recurs past the limit of {calls} calls")
            }
        };
        self.error(span, message).with(|d| d.note("if that is intended, raise it with --max-operations"))
    }

    pub fn spend_operations(&mut self, operations: u64, span: Span) -> Result<()> {
        self.budget.spend_operations(operations).map_err(|limit| self.past_limit(limit, span))
    }

    pub fn spend_steps(&mut self, steps: u64, span: Span) -> Result<()> {
        if self.budget.try_spend_steps(steps) { Ok(()) } else { self.spend_reserve(steps, span) }
    }

    /// The first time, this makes the dry run that refuses loops which cannot fit.
    #[cold]
    fn spend_reserve(&mut self, steps: u64, span: Span) -> Result<()> {
        let dry_run_budget = self.budget.release_reserve();
        if !self.budget.try_spend_steps(steps) {
            return Err(self.past_limit(Limit::Steps, span));
        }
        let Some(budget) = dry_run_budget else { return Ok(()) };
        // It runs on this stack, so it inherits the depth.
        let mut dry_run = Self { depth: self.depth, ..Self::new(self.template, self.instance, self.held, budget) };
        match dry_run.file(self.template) {
            Err(error) if dry_run.budget.found_loops_too_long() => Err(error),
            // Any other error is for the expansion itself to find, in its order.
            _ => Ok(()),
        }
    }
}
