//! Calls of the functions that a schedule defines with `fn`.
//!
//! A function that gives a value has no side effects, so costly results are memoised. Ranks often work out the roles of
//! their peers as well as their own, and then each role is worked out once for all of them.

use std::mem;
use std::sync::Arc;

use goalc_base::Result;

use super::expander::{Expander, IntegerCall};
use super::value::Value;
use crate::ir::Frame;
use crate::lang::syntax::ast::*;

/// Steps that a call takes, apart from its arguments and its body.
const STEPS_PER_CALL: u64 = 4;
/// A call takes one more step for each so many levels of nesting, as a deep stack leaves the cache.
const DEPTH_PER_STEP: u32 = 8;
/// A result that took fewer steps is not worth its memory.
const LEAST_MEMOISED_STEPS: u64 = 256;
/// Results that are kept, in about 160 MiB. All are dropped when there are more.
const MAX_MEMOISED: usize = 7 << 18;

impl Expander<'_> {
    /// Runs a function. It sees its arguments, and what stood at the top of the file before it.
    pub fn invoke(&mut self, name: &Name, arguments: &[Expr], wants_value: bool) -> Result<Option<Value>> {
        let refuse = |cause: &str| Err(self.error(name.span, format!("`{}` {cause}", name.text)));
        let Some((function, visible)) = self.module.functions.get(&name.text).cloned() else {
            return refuse("is neither an operation nor a function defined above");
        };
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
        if let Some((_, calls)) = self.running.iter_mut().find(|(running, _)| Arc::ptr_eq(running, &function)) {
            *calls += 1;
            self.budget.check_recursion(&name.text, *calls).map_err(|limit| self.past_limit(limit, name.span))?;
            return self.run_body(&function, visible, values, name);
        }
        let call = if wants_value { integer_call(name, &values) } else { None };
        if let Some(&result) = call.as_ref().and_then(|call| self.module.results.get(call)) {
            return Ok(Some(Value::Integer(result)));
        }

        let steps_before = self.budget.steps_left();
        let saw_rank_before = mem::replace(&mut self.saw_rank, false);
        self.running.push((function.clone(), 0));
        let result = self.run_body(&function, visible, values, name);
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
