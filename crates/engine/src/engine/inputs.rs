//! A program's inputs.

use goalc_base::Result;
use goalc_planner::Program;
use goalc_planner::program::GivenShape;
use goalc_tensor::{DType, Entries, Tensor};

use super::backend::Named;

/// Tensors by name, each stored in the form that suits it. Clones share their memory.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    pub(super) tensors: Named<Tensor>,
}

impl Inputs {
    /// No inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input, or replaces the one of that name.
    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        // A dense vector costs less to use than to search for zeros. Where there is no room for the better form of
        // another tensor, the given one serves too.
        let tensor = if tensor.is_dense() && tensor.order() == 1 { tensor } else { tensor.compact().unwrap_or(tensor) };
        self.tensors.insert(name.to_owned(), tensor.aligned().unwrap_or(tensor));
    }

    /// [`Inputs::insert`], for chains of calls.
    pub fn with(mut self, name: &str, tensor: Tensor) -> Self {
        self.insert(name, tensor);
        self
    }

    /// The input of that name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Assembles what files gave. Extents that a file only implies grow to fit the program's other tensors.
    pub fn assemble(program: &Program, files: Vec<(String, Entries)>) -> Result<Self> {
        Self::assemble_beside(program, files, &[])
    }

    /// The same, with further dense inputs of which only the shapes are given. Those are for planning.
    #[doc(hidden)]
    pub fn assemble_beside(
        program: &Program,
        files: Vec<(String, Entries)>,
        others: &[(String, Vec<u64>)],
    ) -> Result<Self> {
        let shapes = program.shapes(&|name| {
            if let Some((_, shape)) = others.iter().find(|(known, _)| known == name) {
                return Some(GivenShape { shape: shape.clone(), stated: true });
            }
            let (_, entries) = files.iter().find(|(known, _)| known == name)?;
            Some(GivenShape { shape: entries.shape().to_vec(), stated: entries.shape_is_stated() })
        })?;
        let mut inputs = Self::new();
        inputs.tensors.extend(others.iter().map(|(name, shape)| (name.clone(), Tensor::filled(shape, 1.0))));
        for (name, entries) in files {
            let entries = match shapes.get(&name).filter(|&shape| shape != entries.shape()) {
                Some(shape) => entries.grow(shape)?,
                None => entries,
            };
            // The tiles take the place of the whole tensor before the next one is assembled.
            let tensor = entries.assemble()?;
            inputs.insert(
                &name,
                match program.symmetry_for(&name, tensor.shape(), tensor.dtype())? {
                    Some(symmetry) => tensor.named_with_symmetry(&name, &symmetry)?,
                    None => tensor,
                },
            );
        }
        Ok(inputs)
    }

    pub(super) fn type_of(&self, name: &str) -> Option<(Vec<u64>, DType)> {
        self.tensors.get(name).map(|tensor| (tensor.shape().to_vec(), tensor.dtype()))
    }
}

impl From<&Inputs> for Inputs {
    fn from(inputs: &Inputs) -> Self {
        inputs.clone()
    }
}
