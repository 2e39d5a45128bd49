//! Labels, and the dependencies stated between them.

use std::ops::Range;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use hashbrown::HashMap;
use smol_str::SmolStr;

use super::ast::{Label, Span};
use super::expand::Expander;
use crate::ir::{Order, Origin};

type Key = (SmolStr, Vec<i64>);

enum Reference {
    Open(Key),
    /// The operations that a label covers: several for a call, and none for an empty message.
    Found(Range<u32>),
}

struct Dependency {
    /// The earlier side and the later.
    sides: [Reference; 2],
    order: Order,
    origin: Origin,
}

/// The labels of one block. They are resolved when it ends, so they may be used before they are defined.
pub struct Scope {
    is_root: bool,
    defined: HashMap<Key, (Range<u32>, Span)>,
    dependencies: Vec<Dependency>,
}

impl Scope {
    pub fn new(is_root: bool) -> Self {
        Self { is_root, defined: HashMap::new(), dependencies: Vec::new() }
    }
}

fn show((name, indices): &Key) -> String {
    if indices.is_empty() { name.to_string() } else { format!("{name}{indices:?}") }
}

impl Expander<'_> {
    fn key(&mut self, label: &Label) -> Result<Key> {
        Ok((label.name.text.clone(), label.indices.iter().map(|index| self.integer(index)).collect::<Result<_>>()?))
    }

    /// Names the current rank's operations from `first` on.
    pub fn define_label(&mut self, label: &Label, first: u32) -> Result<()> {
        let (key, operations, span) = (self.key(label)?, first..self.current().len(), label.name.span);
        // A kept label takes about as much as two operations, and none is counted for an empty message.
        self.spend_operations(2 * u64::from(!label.indices.is_empty()), span)?;
        let scope = self.labels.iter_mut().rfind(|scope| scope.is_root || label.indices.is_empty());
        match scope.expect("a rank block is a root").defined.try_insert(key, (operations, span)) {
            Ok(_) => Ok(()),
            Err(taken) => {
                let (message, first) =
                    (format!("the label `{}` is defined twice", show(taken.entry.key())), taken.entry.get().1);
                Err(self.error(span, message).with(|d| d.label(&self.module.source, first.range(), "first here")))
            }
        }
    }

    pub fn require(&mut self, later: &Label, order: Order, earlier: &Label, span: Span) -> Result<()> {
        self.spend_operations(1, span)?;
        let sides = [Reference::Open(self.key(earlier)?), Reference::Open(self.key(later)?)];
        let dependency = Dependency { sides, order, origin: self.origin(span) };
        self.labels.last_mut().expect("dependencies are stated in a block").dependencies.push(dependency);
        Ok(())
    }

    /// Ends a block. What its labels do not settle passes to the block around it.
    pub fn close_labels(&mut self) -> Result<()> {
        let scope = self.labels.pop().expect("a block is open");
        for mut dependency in scope.dependencies {
            for side in &mut dependency.sides {
                if let Reference::Open(key) = side
                    && let Some((operations, _)) = scope.defined.get(key)
                {
                    *side = Reference::Found(operations.clone());
                }
            }
            match &dependency.sides {
                [Reference::Found(earlier), Reference::Found(later)] => {
                    let span = Span { start: dependency.origin.offset, end: dependency.origin.offset };
                    self.spend_operations((earlier.len() as u64 * later.len() as u64).saturating_sub(1), span)?;
                    let rank = self.current();
                    earlier
                        .clone()
                        .for_each(|from| later.clone().for_each(|to| rank.order(from, to, dependency.order)));
                }
                [Reference::Open(key), _] | [_, Reference::Open(key)] if scope.is_root => {
                    let unknown = Diagnostic::new(format!("no operation in reach has the label `{}`", show(key)));
                    let hint = "a plain label is local to its block and iteration; `step[i]:` names one across them";
                    return Err(self
                        .schedule
                        .point(unknown, self.rank, dependency.origin, "stated here")
                        .note(hint)
                        .into());
                }
                _ => self.labels.last_mut().expect("a root is further out").dependencies.push(dependency),
            }
        }
        Ok(())
    }
}
