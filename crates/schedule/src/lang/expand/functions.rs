//! The functions that a schedule defines with `fn` or takes from another file with `import`, and calls of them.
//!
//! A function that gives a value has no side effects, so costly results are memoised. Ranks often work out the roles of
//! their peers as well as their own, and then each role is worked out once for all of them.

use std::hash::Hash;
use std::mem;
use std::sync::Arc;

use goalc_base::Result;

use super::expander::{Defined, Expander, IntegerCall};
use super::value::Value;
use crate::ir::Frame;
use crate::lang::syntax::ast::*;
use crate::lang::syntax::read;
use crate::lang::template::Template;

/// Steps that a call takes, apart from its arguments and its body.
const STEPS_PER_CALL: u64 = 4;
/// A call takes one more step for each so many levels of nesting, as a deep stack leaves the cache.
const DEPTH_PER_STEP: u32 = 8;
/// A result that took fewer steps is not worth its memory.
const LEAST_MEMOISED_STEPS: u64 = 256;
/// Results that are kept, in about 160 MiB. All are dropped when there are more.
const MAX_MEMOISED: usize = 7 << 18;

impl Expander<'_> {
    pub fn define(&mut self, function: &Arc<Function>, file: Option<Arc<Template>>) -> Result<()> {
        // It may hide a built-in function that earlier results came from.
        self.module.results.clear();
        let visible = if file.is_some() { 0 } else { self.module.variables.len() };
        let name = &function.name;
        match self.module.functions.insert(name.text.clone(), Defined { function: function.clone(), visible, file }) {
            None => Ok(()),
            Some(Defined { file: None, .. }) => Err(self.error(name.span, format!("`{}` is defined twice", name.text))),
            Some(Defined { file: Some(first), .. }) => {
                Err(self.error(name.span, format!("`{}` is defined twice, first in {}", name.text, first.source.name)))
            }
        }
    }

    /// Defines the functions of a file, unless that has been done.
    pub fn import(&mut self, path: &Name) -> Result<()> {
        let blame = |this: &Self, error: goalc_base::Error| {
            error.with(|d| d.label(&this.module.source, path.span.range(), "imported here"))
        };
        let template = Arc::new(self.open(&path.text).map_err(|error| blame(self, error))?);
        let beside = self.module.folder.join(path.text.as_str());
        if !self.module.imported.insert(beside.canonicalize().unwrap_or(beside)) {
            return Ok(());
        }
        if self.module.members.is_none() {
            template.source.text.lines().for_each(|line| line.hash(&mut self.recipe));
        }
        self.remember(&template);
        let take = |this: &mut Self, statement: &Statement| {
            this.spend_steps(1, statement.span)?;
            let declaration = if let StatementKind::Declare(inner) = &statement.kind { Some(&**inner) } else { None };
            match declaration {
                Some(Declaration::Function(function)) => this.define(function, Some(template.clone())),
                Some(Declaration::Import(path)) => this.import(path),
                _ => Err(this.error(statement.span, "a file that is imported may hold only `fn` and `import`")),
            }
        };
        let result = self.nested(path.span, |this| {
            this.within(&template, |this| match &template.statements {
                Some(statements) => statements.iter().try_for_each(|statement| take(this, statement)),
                None => read::statements(&template.source, |statement| take(this, &statement)),
            })
        });
        result.map_err(|error| blame(self, error))
    }

    /// Runs `inner` on statements of an imported file.
    fn within<T>(&mut self, file: &Template, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let source = mem::replace(&mut self.module.source, file.source.clone());
        let folder = mem::replace(&mut self.module.folder, file.folder.clone());
        let result = self.in_frame(Frame::File(file.source.name.as_str().into()), inner);
        (self.module.source, self.module.folder) = (source, folder);
        result
    }

    /// Runs a function. It sees its arguments, and what stood at the top of the file before it.
    pub fn invoke(&mut self, name: &Name, arguments: &[Expr], wants_value: bool) -> Result<Option<Value>> {
        let refuse = |cause: &str| Err(self.error(name.span, format!("`{}` {cause}", name.text)));
        let Some(defined) = self.module.function(&name.text).cloned() else {
            return refuse("is neither an operation nor a function defined above");
        };
        let function = &defined.function;
        if arguments.len() != function.parameters.len() {
            return refuse(&format!("takes {} arguments, not {}", function.parameters.len(), arguments.len()));
        }
        match function.body {
            Body::Value(_) if !wants_value => return refuse("gives a value, which is not used"),
            Body::Statements(_) if wants_value => return refuse("gives no value"),
            _ => {}
        }
        let steps = STEPS_PER_CALL + arguments.len() as u64 + u64::from(self.depth / DEPTH_PER_STEP);
        self.spend_steps(steps, name.span)?;
        let values = arguments.iter().map(|argument| self.eval(argument)).collect::<Result<Vec<_>>>()?;

        // Recursive calls are never memoised, so whether a recursion fits its limit does not depend on earlier calls.
        if let Some((_, calls)) = self.running.iter_mut().find(|(running, _)| Arc::ptr_eq(running, function)) {
            *calls += 1;
            self.budget.check_recursion(&name.text, *calls).map_err(|limit| self.past_limit(limit, name.span))?;
            return self.run(&defined, values, name);
        }
        let call = if wants_value { integer_call(name, &values) } else { None };
        if let Some(&result) = call.as_ref().and_then(|call| self.module.results.get(call)) {
            return Ok(Some(Value::Integer(result)));
        }

        let steps_before = self.budget.steps_left();
        let saw_rank_before = mem::replace(&mut self.saw_rank, false);
        self.running.push((function.clone(), 0));
        let result = self.run(&defined, values, name);
        self.running.pop();
        let is_costly = steps_before.saturating_sub(self.budget.steps_left()) >= LEAST_MEMOISED_STEPS;
        if let (Some(call), Ok(Some(Value::Integer(result)))) = (call, &result)
            && is_costly
            && !self.saw_rank
        {
            if self.module.results.len() == MAX_MEMOISED {
                self.module.results.clear();
            }
            self.module.results.insert(call, *result);
        }
        self.saw_rank |= saw_rank_before;
        result
    }

    fn run(&mut self, defined: &Defined, arguments: Vec<Value>, name: &Name) -> Result<Option<Value>> {
        let Defined { function, visible, file } = defined;
        match file {
            Some(file) if !Arc::ptr_eq(&file.source, &self.module.source) => {
                self.within(file, |this| this.run_body(function, *visible, arguments, &function.name))
            }
            _ => self.run_body(function, *visible, arguments, name),
        }
    }

    /// The function sees the first `visible` variables, and its parameters.
    fn run_body(
        &mut self,
        function: &Function,
        visible: usize,
        arguments: Vec<Value>,
        name: &Name,
    ) -> Result<Option<Value>> {
        let variables = self.module.variables.len();
        let hidden = mem::replace(&mut self.module.hidden, visible..variables);
        for (parameter, value) in function.parameters.iter().zip(arguments) {
            self.bind(parameter, value)?;
        }
        let result = self.in_frame(Frame::Function(name.text.clone()), |this| match &function.body {
            Body::Value(value) => this.eval(value).map(Some),
            Body::Statements(body) => this.block(body, true, name.span).map(|()| None),
        });
        self.module.variables.truncate(variables);
        self.module.hidden = hidden;
        result
    }
}

/// The key under which a call's result is kept, if all its arguments are integers.
fn integer_call(name: &Name, arguments: &[Value]) -> Option<IntegerCall> {
    let integers = arguments.iter().map(|argument| match argument {
        Value::Integer(integer) => Some(*integer),
        _ => None,
    });
    Some((name.text.clone(), integers.collect::<Option<_>>()?))
}
