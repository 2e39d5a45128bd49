//! Tensors with labelled modes, as the kernels pass them around.

use goalc_base::{Error, Result};

use super::subscripts::name_of;
use super::{Label, Labelled};
use crate::storage::forms::dense::{Dense, volume};
use crate::storage::tensor::{Storage, ensure_order};
use crate::storage::views::picked;
use crate::{DType, Form, Tensor};

/// A tensor whose modes have different labels.
#[derive(Debug, Clone)]
pub struct Operand {
    pub tensor: Tensor,
    pub labels: Vec<Label>,
}

/// Checks that labels fit their tensors and agree in their extents, and returns the result's shape.
pub fn result_shape(operands: &[(&[u64], &[Label])], out: &[Label]) -> Result<Vec<u64>> {
    ensure_order(out.len())?;
    let mut known: Vec<(Label, u64, usize)> = Vec::new();
    for (operand, (shape, labels)) in (1..).zip(operands) {
        if shape.len() != labels.len() {
            let counts = (shape.len(), labels.len());
            return Err(Error::rejected(format!("operand {operand} has {} modes, but {} indices", counts.0, counts.1)));
        }
        for (&label, &extent) in labels.iter().zip(*shape) {
            match known.iter().find(|known| known.0 == label) {
                None => known.push((label, extent, operand)),
                Some(&(_, first, owner)) if first != extent => {
                    return Err(Error::rejected(format!(
                        "index {} has extent {first} in operand {owner}, but {extent} in operand {operand}",
                        name_of(label)
                    )));
                }
                Some(_) => {}
            }
        }
    }
    let extent = |(place, &label): (usize, &Label)| match known.iter().find(|known| known.0 == label) {
        _ if out[..place].contains(&label) => {
            Err(Error::rejected(format!("the result repeats index {}", name_of(label))))
        }
        Some(known) => Ok(known.1),
        None => Err(Error::rejected(format!("no operand has the result's index {}", name_of(label)))),
    };
    out.iter().enumerate().map(extent).collect()
}

/// The shape and type of a product.
pub fn result_of(operands: &[Labelled], out: &[Label]) -> Result<(Vec<u64>, DType)> {
    let shapes: Vec<_> = operands.iter().map(|(tensor, labels)| (tensor.shape(), *labels)).collect();
    Ok((result_shape(&shapes, out)?, common_type(operands)))
}

/// The type that holds the values of all operands.
pub(super) fn common_type(operands: &[Labelled]) -> DType {
    operands.iter().fold(operands[0].0.dtype(), |dtype, (tensor, _)| dtype.promote(tensor.dtype()))
}

impl Operand {
    /// Takes the diagonal of modes that share a label. A tiled tensor is converted to another form.
    pub fn new((tensor, labels): Labelled) -> Result<Self> {
        let tensor = &tensor.untiled()?;
        let first = |mode: usize| labels.iter().position(|&label| label == labels[mode]).unwrap_or(mode);
        let (kept, repeats): (Vec<usize>, Vec<usize>) = (0..labels.len()).partition(|&mode| first(mode) == mode);
        let storage = match tensor.storage() {
            _ if repeats.is_empty() => return Ok(Self { tensor: tensor.clone(), labels: labels.to_vec() }),
            Storage::Dense(dense) => {
                let mut strides = dense.strides.clone();
                repeats.iter().for_each(|&mode| strides[first(mode)] += dense.strides[mode]);
                Storage::Dense(Dense { strides: picked(&strides, &kept), ..dense.clone() })
            }
            _ => {
                let entries = tensor.coordinates()?;
                let diagonal = entries.filtered(&|start, keep| {
                    for &mode in &repeats {
                        let (a, b) = (&entries.indices[mode], &entries.indices[first(mode)]);
                        (start..).zip(&mut *keep).for_each(|(entry, keep)| *keep &= a.get(entry) == b.get(entry));
                    }
                })?;
                Storage::Coordinates(diagonal.with_modes(&kept))
            }
        };
        Ok(Self { tensor: Tensor::new(picked(tensor.shape(), &kept), storage), labels: picked(labels, &kept) })
    }

    pub fn with(&self, tensor: Tensor) -> Self {
        Self { tensor, labels: self.labels.clone() }
    }

    pub fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    pub fn mode(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// The modes of those labels that it has.
    pub fn modes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|&label| self.mode(label)).collect()
    }

    /// The extents of those labels that it has.
    pub fn extents(&self, labels: &[Label]) -> Vec<u64> {
        picked(self.tensor.shape(), &self.modes(labels))
    }

    /// Its labels that pass a test, in the order in which they lie in memory if it is dense.
    pub fn labels_where(&self, test: impl Fn(Label) -> bool) -> Vec<Label> {
        let mut labels = match self.tensor.storage() {
            Storage::Dense(dense) => picked(&self.labels, &dense.layout()),
            _ => self.labels.clone(),
        };
        labels.retain(|&label| test(label));
        labels
    }

    /// The stride of a label in a dense operand: 0 if it lacks the label.
    pub fn stride(&self, label: Label) -> usize {
        match (self.tensor.storage(), self.mode(label)) {
            (Storage::Dense(dense), Some(mode)) => dense.strides[mode],
            _ => 0,
        }
    }

    pub fn volume(&self) -> f64 {
        volume(self.tensor.shape())
    }

    /// A dense operand packed with its labels in this order, the slowest first.
    pub fn packed(&self, labels: &[Label], limit: Option<u64>) -> Result<Self> {
        let (shape, layout) = (self.tensor.shape(), self.modes(labels));
        let dense = match self.tensor.storage() {
            Storage::Dense(dense) => dense.repacked(shape, &layout, limit)?,
            _ => Dense::from_entries(&self.tensor.coordinates()?, shape, &layout, limit)?,
        };
        Ok(self.with(Tensor::new(shape.to_vec(), Storage::Dense(dense))))
    }

    pub fn sparse(&self) -> Result<Self> {
        Ok(if self.tensor.is_dense() {
            self.with(self.tensor.clone().into_form(Form::Coordinates)?)
        } else {
            self.clone()
        })
    }

    /// The operand in sparse form and without stored zeros, which a plain product would turn into NaN where they meet
    /// an infinity or NaN.
    pub fn without_zeros(&self) -> Result<Self> {
        Ok(self.with(self.tensor.pruned(0.0)?))
    }

    /// The tensor with its modes in the order of `out`, which has the same labels.
    pub fn arranged(&self, out: &[Label]) -> Result<Tensor> {
        self.tensor.permute(&self.modes(out))
    }
}

/// The extent of a label in whichever operand has it.
pub fn extent_in(operands: &[&Operand], label: Label) -> u64 {
    operands.iter().find_map(|operand| Some(operand.tensor.shape()[operand.mode(label)?])).unwrap_or(1)
}

/// The labels of a pair by their role, once each operand has been summed over the labels that are its alone.
pub struct Roles {
    /// In both operands and the result.
    pub batch: Vec<Label>,
    /// In the first operand and the result.
    pub left: Vec<Label>,
    /// In the second operand and the result.
    pub right: Vec<Label>,
    /// In both operands only.
    pub summed: Vec<Label>,
}

impl Roles {
    pub fn new(a: &Operand, b: &Operand, out: &[Label]) -> Self {
        Self {
            batch: a.labels_where(|label| b.has(label) && out.contains(&label)),
            left: a.labels_where(|label| !b.has(label)),
            right: b.labels_where(|label| !a.has(label)),
            summed: a.labels_where(|label| b.has(label) && !out.contains(&label)),
        }
    }

    /// The number of points of each role: batch, left, right and summed.
    pub fn volumes(&self, a: &Operand, b: &Operand) -> [f64; 4] {
        [a.extents(&self.batch), a.extents(&self.left), b.extents(&self.right), a.extents(&self.summed)]
            .map(|shape| volume(&shape))
    }
}
