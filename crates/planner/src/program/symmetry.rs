//! The `symmetry` declarations of a program: their checks, and the group that each input has by them.

use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use goalc_tensor::symmetry::Relation;
use goalc_tensor::{DType, Symmetry};
use hashbrown::HashMap;

use super::Program;
use super::names::indices;
use super::syntax::{Span, SymmetryDeclaration};

/// An input's symmetry, and where it was last added to.
#[derive(Debug, Clone)]
pub(super) struct Declared {
    symmetry: Symmetry,
    span: Span,
}

fn error(source: &Arc<Source>, span: &Span, message: impl Into<String>) -> Error {
    Diagnostic::new(message).label(source, span.clone(), "").into()
}

impl Program {
    /// Checks the declarations against the rest of the program. Several for one input add up.
    pub(super) fn declare_symmetries(&mut self, declarations: &[SymmetryDeclaration]) -> Result<()> {
        let (source, mut all) = (&self.source, HashMap::<String, Declared>::new());
        for SymmetryDeclaration { first, images, span } in declarations {
            let (name, order) = (&first.name.text, first.indices.len());
            if !self.takes(name) {
                let is_computed = self.statements.iter().any(|statement| statement.name.text == *name);
                let cause = if is_computed { "its symmetry is inferred" } else { "no statement reads it from outside" };
                return Err(error(source, &first.name.span, format!("`{name}` is not an input: {cause}")));
            }
            let declared = self.declarations.get(name).map(|declaration| declaration.shape.len());
            let known = self.first_use(name).map(|access| access.subscripts.len()).or(declared).unwrap_or(order);
            if known != order {
                let message = format!("`{name}` has {} here, but {} elsewhere", indices(order), indices(known));
                return Err(error(source, &first.span, message));
            }
            let mut generators = all.get(name).map_or(Vec::new(), |earlier| earlier.symmetry.generators());
            for image in std::iter::once(first).chain(images) {
                if image.name.text != *name {
                    return Err(error(source, &image.name.span, format!("a symmetry relates `{name}` only to itself")));
                }
                let relation = Relation::between(&first.indices, &image.indices, image.phase).ok_or_else(|| {
                    error(source, &image.span, "each side of a symmetry must have the indices of the first, once each")
                })?;
                generators.push(relation);
            }
            let symmetry =
                Symmetry::generated(order, &generators).map_err(|cause| error(source, span, cause.message()))?;
            all.insert(name.clone(), Declared { symmetry, span: span.clone() });
        }
        self.symmetries = all;
        Ok(())
    }

    /// The symmetry that is declared for an input.
    pub fn symmetry(&self, input: &str) -> Option<&Symmetry> {
        self.symmetries.get(input).map(|declared| &declared.symmetry).filter(|symmetry| !symmetry.is_none())
    }

    /// The same for an input of this shape and type. It is refused if related modes differ in their extents.
    #[doc(hidden)]
    pub fn symmetry_for(&self, input: &str, shape: &[u64], dtype: DType) -> Result<Option<Symmetry>> {
        let Some(symmetry) = self.symmetry(input) else { return Ok(None) };
        let at_declaration = |cause: Error| {
            error(&self.source, &self.symmetries[input].span, format!("for `{input}`, {}", cause.message()))
        };
        symmetry.ensure_fits(shape).map_err(at_declaration)?;
        Ok(Some(symmetry.for_type(dtype)))
    }
}
