//! A `call` that is made from Rust, by code that builds one rank's schedule and wants a template's operations in it.
//!
//! Unlike instantiation, this puts the template on the caller's own regions, so it sees when two of them are the same.

use goalc_base::{Error, Result, digest};

use super::budget::Budget;
use super::expander::Expander;
use super::value::{Sequence, Value};
use crate::ir::{ElementType, Hosts, ReduceOp, Region, Schedule};
use crate::lang::instance::{Instance, RankSelection};
use crate::lang::template::Template;

/// What [`Template::call_from`] passes for a parameter or a buffer.
#[derive(Debug, Clone)]
pub enum Argument<'a> {
    Integer(usize),
    List(&'a [usize]),
    Type(ElementType),
    Op(ReduceOp),
    Region(Region),
}

impl Argument<'_> {
    fn into_value(self) -> Value {
        // No buffer is that long, so the callee refuses a count that saturates.
        let integer = |value: usize| i64::try_from(value).unwrap_or(i64::MAX);
        match self {
            Self::Integer(value) => Value::Integer(integer(value)),
            Self::List(items) => Value::List(items.iter().copied().map(integer).collect()),
            Self::Type(element) => Value::Type(element),
            Self::Op(op) => Value::Op(op),
            Self::Region(region) => Value::Region(region),
        }
    }
}

impl Template {
    /// Adds a rank's share of this template to `caller`, which holds that one rank, as a `call` on all ranks would.
    #[doc(hidden)]
    pub fn call_from(&self, caller: Schedule, hosts: &Hosts, arguments: Vec<(&str, Argument)>) -> Result<Schedule> {
        let rank = caller.ranks[0].id;
        let instance = Instance::new().hosts(hosts.clone());
        // A dry run would expand the template with its default parameters, and so say nothing about this call.
        let mut budget = Budget::new(instance.max_operations, instance.max_operations, false);
        budget.enter_rank(rank);

        let mut expander = Expander::new(self, &instance, RankSelection::One(rank), budget);
        expander.rank = Some(rank);
        expander.module.size = Some(caller.size);
        expander.module.members = Some(Sequence::Range(0..caller.size.into()));
        expander.module.tag_space = Some(digest(&self.name()));
        expander.module.arguments =
            arguments.into_iter().map(|(name, argument)| (name.into(), argument.into_value())).collect();
        expander.schedule = caller;
        expander.file(self)?;
        if let Some((name, _)) = expander.module.arguments.first() {
            return Err(Error::rejected(format!("{} has no parameter or buffer left for `{name}`", self.name())));
        }

        let mut schedule = expander.schedule;
        schedule.link()?;
        Ok(schedule)
    }
}
