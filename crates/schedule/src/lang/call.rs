//! Functions, and schedules that call other schedules.

use std::mem;
use std::path::PathBuf;

use goalc_base::Result;
use goalc_base::digest;

use super::Template;
use super::ast::*;
use super::expand::{Expander, Module};
use super::instance::Held;
use super::value::{Sequence, Value};
use crate::ir::Frame;

impl Expander<'_> {
    /// Runs a function. It sees its arguments, and what stood at the top of the file before it.
    pub fn invoke(&mut self, name: &Name, arguments: &[Expr], wants_value: bool) -> Result<Option<Value>> {
        let problem = |this: &Self, what: String| Err(this.error(name.span, format!("`{}` {what}", name.text)));
        let Some((function, visible)) = self.module.functions.get(&name.text).cloned() else {
            return problem(self, "is neither an operation nor a function defined above".to_owned());
        };
        if arguments.len() != function.parameters.len() {
            return problem(self, format!("takes {} arguments, not {}", function.parameters.len(), arguments.len()));
        }
        match function.body {
            Body::Value(_) if !wants_value => return problem(self, "gives a value, which is not used".to_owned()),
            Body::Statements(_) if wants_value => return problem(self, "gives no value".to_owned()),
            // Deep recursion is slower than its steps alone would say.
            _ => self.spend_steps(4 + arguments.len() as u64 + u64::from(self.depth / 8), name.span)?,
        }
        let values = arguments.iter().map(|argument| self.eval(argument)).collect::<Result<Vec<_>>>()?;
        let variables = self.module.variables.len();
        let hidden = mem::replace(&mut self.module.hidden, visible..variables);
        function.parameters.iter().zip(values).try_for_each(|(parameter, value)| self.bind(parameter, value))?;
        let result = self.counting_recursion(&function, name, |this| {
            this.framed(Frame::Function(name.text.clone()), |this| match &function.body {
                Body::Value(value) => this.eval(value).map(Some),
                Body::Statements(body) => this.block(body, true, name.span).map(|()| None),
            })
        });
        self.module.variables.truncate(variables);
        self.module.hidden = hidden;
        result
    }

    /// Adds the current rank's share of another schedule.
    pub fn call(&mut self, call: &Call, span: Span) -> Result<()> {
        let group = match &call.on {
            Some(on) => self.sequence(on)?,
            None => Sequence::Range(0..self.size()?.into()),
        };
        self.check_ranks(&group, span)?;
        let caller = self.module.rank.expect("calls are made inside a rank");
        let own = (group.position(caller.into())).ok_or_else(|| {
            self.error(span, format!("rank {caller} makes this call, but is not among the ranks after `on`"))
        })?;
        let template = self.callee(call)?;
        self.spend_steps(64, span)?;

        let mut module = Module::new(&template, Held::One(own as u32));
        for (name, value) in &call.bindings {
            let value = match value {
                Some(value) => self.eval(value)?,
                None => self.look_up(&name.text, name.span)?,
            };
            module.arguments.push((name.text.clone(), value));
        }
        let members = match self.module.members {
            None => group,
            Some(_) => Sequence::List(group.iter().map(|rank| self.module.global(rank as u32).into()).collect()),
        };
        // Members may spell the group differently, and call from different lines.
        let outline = [members.len() as i64, members.get(0), members.get(members.len() - 1)];
        module.tag_space = Some(digest(&(self.module.tag_space, &call.callee.text, outline)));
        (module.size, module.members) = (Some(members.len() as u32), Some(members));

        let outer = mem::replace(&mut self.module, module);
        let result = self.deeper(Span { start: 0, end: 0 }, |this| this.file(&template));
        let inner = mem::replace(&mut self.module, outer);
        result.map_err(|error| match self.module.members {
            None => error.with(|d| d.label(&self.module.source, span.range(), "called here")),
            Some(_) => error,
        })?;
        match inner.arguments.first() {
            Some((name, _)) => {
                Err(self.error(span, format!("{} has no parameter or buffer left for `{name}`", call.callee.text)))
            }
            None => Ok(()),
        }
    }

    fn callee(&mut self, call: &Call) -> Result<Template> {
        let name = call.callee.text.as_str();
        let path: PathBuf = self.module.folder.join(name).components().collect();
        let found = match self.callees.get(&path) {
            _ if !call.is_path => Template::from_library(name),
            Some(template) => Ok(template.clone()),
            None => Template::open(&path).inspect(|template| drop(self.callees.insert(path, template.clone()))),
        };
        found.map_err(|error| error.with(|d| d.label(&self.module.source, call.callee.span.range(), "called here")))
    }
}
