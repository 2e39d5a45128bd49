//! The values that the operations of a function or a region can name.

use hashbrown::HashMap;

use super::refusal::Refusal;
use super::value::Value;

#[derive(Default)]
pub(super) struct Scope<'a> {
    /// An operation with several results has one name for all, and `%name#1` is the second.
    values: HashMap<&'a str, Vec<Value>>,
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn within(outer: &'a Scope<'a>) -> Self {
        Self { values: HashMap::new(), outer: Some(outer) }
    }

    pub fn bind(&mut self, name: &'a str, values: Vec<Value>) {
        self.values.insert(name, values);
    }

    pub fn get(&self, name: &str) -> Result<&Value, Refusal> {
        let (group, number) = name.split_once('#').map_or((name, Ok(0)), |(group, number)| (group, number.parse()));
        match (self.values.get(group), self.outer) {
            (Some(values), _) => number
                .ok()
                .and_then(|number: usize| values.get(number))
                .ok_or(format!("`{name}` is not a tensor or a number")),
            (None, Some(outer)) => outer.get(name),
            (None, None) => Err(format!("`{name}` is not defined")),
        }
    }

    pub fn all(&self, names: &[&str]) -> Result<Vec<&Value>, Refusal> {
        names.iter().map(|name| self.get(name)).collect()
    }
}
