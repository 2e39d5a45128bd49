//! What a framework for automatic differentiation asks of a program: the outlines of its outputs before any extent is
//! known, and a gradient that takes the forward pass's statements as inputs.

use goalc_base::Result;
use goalc_tensor::DType;

use super::syntax::Statement;
use super::{GivenShape, Program};

/// An extent that is longer than any that a program names.
const PROBE: u64 = 1 << 40;

/// An extent as a number, plus the extent of one input's mode if it depends on any: (number, (input, mode)).
pub type Extent = (i64, Option<(usize, usize)>);

impl Program {
    /// The shape and type of each output, given the order and type of each input.
    ///
    /// Every mode starts as short as the program allows. An output's mode depends on an input's if it grows with it.
    #[doc(hidden)]
    pub fn outlines(&self, inputs: &[(usize, DType)]) -> Result<Vec<(Vec<Extent>, DType)>> {
        let names = self.inputs();
        let number = |name: &str| names.iter().position(|own| *own == name).filter(|&number| number < inputs.len());
        let shapes_with = |long: Option<(usize, usize)>| {
            self.shapes(&|name| {
                let input = number(name)?;
                let extent = |mode| if long == Some((input, mode)) { PROBE } else { 0 };
                Some(GivenShape { shape: (0..inputs[input].0).map(extent).collect(), stated: false })
            })
        };
        let least = shapes_with(None)?;
        let graph = self.lower(&|name| Some((least.get(name)?.clone(), inputs[number(name)?].1)), false)?;
        let modes = inputs.iter().enumerate().flat_map(|(input, own)| (0..own.0).map(move |mode| (input, mode)));
        // A mode whose extent the program fixes cannot grow.
        let grown = Vec::from_iter(modes.filter_map(|mode| Some((mode, shapes_with(Some(mode)).ok()?))));
        let extent =
            |name: &str, mode: usize| match grown.iter().find(|(_, shapes)| shapes[name][mode] != least[name][mode]) {
                Some((source, shapes)) => (shapes[name][mode].cast_signed() - PROBE.cast_signed(), Some(*source)),
                None => (least[name][mode].cast_signed(), None),
            };
        let outputs = graph.outputs.iter().map(|(name, output)| {
            ((0..least[name].len()).map(|mode| extent(name, mode)).collect(), graph[output.node].dtype)
        });
        Ok(outputs.collect())
    }

    /// Whether a declaration, a constant, a range or a position says anything about an extent.
    #[doc(hidden)]
    pub fn names_extents(&self) -> bool {
        let mut subscripts = self.statements.iter().flat_map(Statement::accesses).flat_map(|access| &access.subscripts);
        self.declarations.values().flat_map(|declared| &declared.shape).any(Option::is_some)
            || subscripts.any(|at| at.range.is_some())
    }

    /// The statements of `forward` that the rest of this program, its gradient, reads.
    #[doc(hidden)]
    pub fn reads_from(&self, forward: &Self) -> Vec<String> {
        let own =
            |statement: &&Statement| forward.statements.iter().all(|other| other.name.text != statement.name.text);
        let read = Vec::from_iter(self.needed().into_iter().filter(own).flat_map(Statement::accesses));
        let names = forward.needed().into_iter().map(|statement| statement.name.text.clone());
        names.filter(|name| read.iter().any(|access| access.name.text == *name)).collect()
    }

    /// The program without the statements that assign these names, which become inputs. Its text stays the same.
    #[doc(hidden)]
    pub fn taking(mut self, names: &[String]) -> Self {
        self.statements
            .retain(|statement| !names.contains(&statement.name.text) || self.outputs.contains(&statement.name.text));
        self
    }
}
