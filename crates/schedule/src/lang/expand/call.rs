//! The `call` statement, which adds one rank's share of another schedule.
//!
//! The callee runs as a module of its own, with its own rank numbers and tags. Its buffers are regions of the caller's.

use std::mem;
use std::path::PathBuf;

use goalc_base::Result;
use goalc_base::digest;

use super::expander::{Expander, Module};
use super::value::Sequence;
use crate::lang::instance::RankSelection;
use crate::lang::syntax::ast::*;
use crate::lang::template::Template;

/// Steps that setting up a callee takes, apart from running its statements.
const STEPS_PER_CALL: u64 = 64;

impl Expander<'_> {
    /// Adds the current rank's share of another schedule.
    pub fn call(&mut self, call: &Call, span: Span) -> Result<()> {
        let group = match &call.on {
            Some(on) => self.sequence(on)?,
            None => Sequence::Range(0..self.size()?.into()),
        };
        self.check_ranks(&group, span)?;
        self.require_same_ranks(&group, span)?;
        let caller = self.module.rank.expect("calls are made inside a rank");
        let own = (group.position(caller.into())).ok_or_else(|| {
            self.error(span, format!("rank {caller} makes this call, but is not among the ranks after `on`"))
        })?;
        let template = self.callee(call)?;
        self.spend_steps(STEPS_PER_CALL, span)?;

        let mut module = Module::new(&template, RankSelection::One(own as u32));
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
        let result = self.nested(Span { start: 0, end: 0 }, |this| this.file(&template));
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
        let found = if call.is_path { self.open(name) } else { Template::from_library(name) };
        found.map_err(|error| error.with(|d| d.label(&self.module.source, call.callee.span.range(), "called here")))
    }

    /// A file beside the running one. Each is read once.
    pub fn open(&mut self, name: &str) -> Result<Template> {
        let path: PathBuf = self.module.folder.join(name).components().collect();
        match self.callees.get(&path) {
            Some(template) => Ok(template.clone()),
            None => Template::open(&path).inspect(|template| drop(self.callees.insert(path, template.clone()))),
        }
    }
}
