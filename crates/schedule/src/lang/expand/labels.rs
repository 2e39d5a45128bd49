//! Labels, and the `requires` and `irequires` statements between them.

use std::ops::Range;

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};

use super::expander::Expander;
use super::label_scope::{Dependency, Key, Reference};
use crate::ir::{Order, Origin};
use crate::lang::syntax::ast::{Label, Span};

/// An indexed label stays until its rank ends, and takes the memory of about this many operations.
const OPERATIONS_PER_INDEXED_LABEL: u64 = 2;

impl Expander<'_> {
    fn key(&mut self, label: &Label) -> Result<Key> {
        let indices = label.indices.iter().map(|index| self.integer(index)).collect::<Result<_>>()?;
        Ok(Key { name: label.name.text.clone(), indices })
    }

    /// Names the current rank's operations from `first` on.
    pub fn define_label(&mut self, label: &Label, first: u32) -> Result<()> {
        let key = self.key(label)?;
        let operations = first..self.current().len();
        let span = label.name.span;
        let is_indexed = !label.indices.is_empty();
        if is_indexed {
            self.spend_operations(OPERATIONS_PER_INDEXED_LABEL, span)?;
        }
        let scope = self.labels.iter_mut().rfind(|scope| scope.is_root || !is_indexed).expect("a rank block is a root");
        let Err(taken) = scope.defined.try_insert(key, (operations, span)) else { return Ok(()) };
        let message = format!("the label `{}` is defined twice", taken.entry.key());
        let &(_, first_span) = taken.entry.get();
        Err(self.error(span, message).with(|d| d.label(&self.module.source, first_span.range(), "first here")))
    }

    /// Notes a dependency. It is added when a block ends that has both its labels.
    pub fn require(&mut self, later: &Label, order: Order, earlier: &Label, span: Span) -> Result<()> {
        self.spend_operations(1, span)?;
        let dependency = Dependency {
            earlier: Reference::Unresolved(self.key(earlier)?),
            later: Reference::Unresolved(self.key(later)?),
            order,
            origin: self.origin(span),
        };
        self.labels.last_mut().expect("dependencies are stated in a block").dependencies.push(dependency);
        Ok(())
    }

    /// Ends a block. A dependency that its labels do not resolve passes to the block around it.
    pub fn close_labels(&mut self) -> Result<()> {
        let mut scope = self.labels.pop().expect("a block is open");
        for mut dependency in std::mem::take(&mut scope.dependencies) {
            scope.resolve(&mut dependency.earlier);
            scope.resolve(&mut dependency.later);
            match (&dependency.earlier, &dependency.later) {
                (Reference::Operations(earlier), Reference::Operations(later)) => {
                    self.add_edges(earlier.clone(), later.clone(), &dependency)?;
                }
                (Reference::Unresolved(key), _) | (_, Reference::Unresolved(key)) if scope.is_root => {
                    return Err(self.unknown_label(key, dependency.origin));
                }
                _ => self.labels.last_mut().expect("a root is further out").dependencies.push(dependency),
            }
        }
        Ok(())
    }

    fn add_edges(&mut self, earlier: Range<u32>, later: Range<u32>, dependency: &Dependency) -> Result<()> {
        let span = Span { start: dependency.origin.offset, end: dependency.origin.offset };
        // One edge was paid for when the dependency was stated.
        self.spend_operations((earlier.len() as u64 * later.len() as u64).saturating_sub(1), span)?;
        let rank = self.current();
        for from in earlier {
            for to in later.clone() {
                rank.order(from, to, dependency.order);
            }
        }
        Ok(())
    }

    fn unknown_label(&self, key: &Key, origin: Origin) -> Error {
        let diagnostic = Diagnostic::new(format!("no operation in reach has the label `{key}`"));
        let hint = "a plain label is local to its block and iteration; `step[i]:` names one across them";
        self.schedule.point(diagnostic, self.rank, origin, "stated here").note(hint).into()
    }
}
