//! The checks that need no tensors: what is assigned, in which order, and with how many indices.

use std::sync::Arc;

use goalc_base::Result;
use goalc_base::diagnostic::{Diagnostic, Source};
use hashbrown::{HashMap, HashSet};

use super::syntax::{Declaration, Name, Statement};

pub(super) fn check(source: &Arc<Source>, declarations: &[Declaration], statements: &[Statement]) -> Result<()> {
    let about = |name: &Name, message: String| Diagnostic::new(message).label(source, name.span.clone(), "");
    let mut assigned: HashMap<&str, &Name> = HashMap::new();
    for name in declarations.iter().map(|declared| &declared.name).chain(statements.iter().map(|s| &s.name)) {
        if let Some(first) = assigned.insert(&name.text, name) {
            let twice = about(name, format!("`{}` is assigned twice", name.text));
            return Err(twice.label(source, first.span.clone(), "first assigned here").into());
        }
    }
    let mut orders: HashMap<&str, (usize, &Name)> =
        declarations.iter().map(|Declaration { name, shape, .. }| (name.text.as_str(), (shape.len(), name))).collect();
    for statement in statements {
        let mut used = HashSet::new();
        for access in statement.accesses() {
            let (name, order) = (&access.name, access.subscripts.len());
            if let Some(later) = assigned.get(name.text.as_str()).filter(|_| !orders.contains_key(name.text.as_str())) {
                let early = about(name, format!("`{}` is used before it has a value", name.text));
                return Err(early.label(source, later.span.clone(), "assigned here").into());
            }
            let &mut (known, first) = orders.entry(&name.text).or_insert((order, name));
            if known != order {
                let differs = about(name, format!("`{}` has {} here", name.text, indices(order)));
                return Err(differs.label(source, first.span.clone(), format!("but {} here", indices(known))).into());
            }
            used.extend(access.subscripts.iter().filter_map(|subscript| subscript.index.as_deref()));
        }
        for (position, index) in statement.indices.iter().enumerate() {
            if statement.indices[..position].iter().any(|earlier| earlier.text == index.text) {
                return Err(about(index, format!("index `{}` is on the left twice", index.text)).into());
            }
            if !used.contains(index.text.as_str()) {
                return Err(about(index, format!("index `{}` is on the left, but in no term", index.text)).into());
            }
        }
        orders.insert(&statement.name.text, (statement.indices.len(), &statement.name));
    }
    Ok(())
}

pub(super) fn indices(count: usize) -> String {
    if count == 1 { "1 index".to_owned() } else { format!("{count} indices") }
}
