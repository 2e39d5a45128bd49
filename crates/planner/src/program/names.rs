//! The checks that need no tensors: what is assigned, in which order, and with how many indices.

use std::sync::Arc;

use goalc_base::Result;
use goalc_base::diagnostic::{Diagnostic, Source};
use hashbrown::{HashMap, HashSet};

use super::syntax::{Access, Declaration, Name, Statement, Term};

pub(super) fn check(source: &Arc<Source>, declarations: &[Declaration], statements: &[Statement]) -> Result<()> {
    let mut checker = Checker { source, assigned: HashMap::new(), orders: HashMap::new() };
    let declared = declarations.iter().map(|declaration| &declaration.name);
    declared.chain(statements.iter().map(|statement| &statement.name)).try_for_each(|name| checker.assign(name))?;
    for Declaration { name, shape, .. } in declarations {
        checker.orders.insert(&name.text, (shape.len(), name));
    }
    for statement in statements {
        statement.accesses().try_for_each(|access| checker.access(access))?;
        checker.left_side(statement)?;
        checker.sums(statement)?;
        checker.orders.insert(&statement.name.text, (statement.indices.len(), &statement.name));
    }
    Ok(())
}

struct Checker<'a> {
    source: &'a Arc<Source>,
    /// Where each name is declared or assigned, anywhere in the program.
    assigned: HashMap<&'a str, &'a Name>,
    /// How many indices each tensor has that has been seen so far, and where that was.
    orders: HashMap<&'a str, (usize, &'a Name)>,
}

impl<'a> Checker<'a> {
    fn about(&self, name: &Name, message: String) -> Diagnostic {
        Diagnostic::new(message).label(self.source, name.span.clone(), "")
    }

    fn assign(&mut self, name: &'a Name) -> Result<()> {
        let Some(first) = self.assigned.insert(&name.text, name) else { return Ok(()) };
        let twice = self.about(name, format!("`{}` is assigned twice", name.text));
        Err(twice.label(self.source, first.span.clone(), "first assigned here").into())
    }

    fn access(&mut self, Access { name, subscripts, .. }: &'a Access) -> Result<()> {
        let text = name.text.as_str();
        if let Some(later) = self.assigned.get(text).filter(|_| !self.orders.contains_key(text)) {
            let early = self.about(name, format!("`{text}` is used before it has a value"));
            return Err(early.label(self.source, later.span.clone(), "assigned here").into());
        }
        let (known, first) = *self.orders.entry(text).or_insert((subscripts.len(), name));
        if known != subscripts.len() {
            let differs = self.about(name, format!("`{text}` has {} here", indices(subscripts.len())));
            return Err(differs.label(self.source, first.span.clone(), format!("but {} here", indices(known))).into());
        }
        Ok(())
    }

    fn left_side(&self, statement: &Statement) -> Result<()> {
        let subscripted: HashSet<&str> = statement.accesses().flat_map(Access::indices).collect();
        for (position, index) in statement.indices.iter().enumerate() {
            let text = index.text.as_str();
            if statement.indices[..position].iter().any(|earlier| earlier.text == text) {
                return Err(self.about(index, format!("index `{text}` is on the left twice")).into());
            }
            if !subscripted.contains(text) {
                let is_compared = statement.terms.iter().any(|term| term.index_uses().contains(&text));
                let cause = if is_compared { "no tensor gives it an extent" } else { "in no term" };
                return Err(self.about(index, format!("index `{text}` is on the left, but {cause}")).into());
            }
        }
        Ok(())
    }

    /// Each index of a reduction takes its extent from a tensor inside it.
    fn sums(&self, statement: &Statement) -> Result<()> {
        let subscripted: HashSet<&str> = statement.accesses().flat_map(Access::indices).collect();
        let mut bound = Vec::new();
        for outer in statement.terms.iter().flat_map(Term::atoms) {
            outer.walk(&mut |atom| {
                bound.extend(
                    atom.bound().into_iter().flat_map(|(keyword, own)| own.iter().map(move |index| (keyword, index))),
                );
            });
        }
        let Some((keyword, unused)) = bound.into_iter().find(|(_, index)| !subscripted.contains(index.text.as_str()))
        else {
            return Ok(());
        };
        let written = &self.source.text[unused.span.clone()];
        Err(self.about(unused, format!("no tensor in this `{keyword}` has its index `{written}`")).into())
    }
}

pub(super) fn indices(count: usize) -> String {
    if count == 1 { "1 index".to_owned() } else { format!("{count} indices") }
}
