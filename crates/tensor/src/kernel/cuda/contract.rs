//! Contraction on a GPU, by the same steps as on the CPU: takes diagonals, sums each operand over the labels that it
//! alone has, makes it dense or sparse by estimated time, and calls the kernel for those forms.

use goalc_base::Result;

use super::domain::Domain;
use super::kernels::Kernels;
use super::operand::{Operand, Roles};
use super::symmetry::of_product;
use super::tensor::GpuTensor;
use crate::kernel::masked_labels;
use crate::kernel::operand::result_shape;
use crate::kernel::sweep::{Binary, Constant, Formula, Step, Sweep};
use crate::storage::forms::dense::{row_major, volume};
use crate::{DType, Label, Method, Tensor};

/// The most operands of one kernel. More would not fit its registers and arguments.
const MOST_FACTORS: usize = 6;
/// Up to this many bytes are taken to fit, since asking how much memory is free takes longer than working on them.
const ALWAYS_FITS: f64 = 64e3;

/// The sum of the products of so many operands.
pub fn sum_of_products(operands: usize, dtype: DType) -> Sweep {
    let mut steps = vec![Step::Operand(0)];
    for operand in 1..operands {
        steps.extend([Step::Operand(operand), Step::Binary(Binary::Times, steps.len() - 1, steps.len())]);
    }
    Sweep::of(Formula { steps }, dtype)
}

/// Whether a product has one term for each stored value of an operand, or for each point of its blocks, and gains nothing
/// by treating the operands as matrices.
fn is_entry_by_entry(a: &Operand, b: &Operand) -> bool {
    let is_within = |x: &Operand, y: &Operand| x.labels.iter().all(|&label| y.has(label));
    is_within(a, b) || is_within(b, a) || Domain::of(a).zip(Domain::of(b)).is_some_and(|(x, y)| x.is_same(&y))
}

impl Kernels {
    /// An einsum of one operand, of two, or of more in one pass over the entries of the first.
    pub fn product(&self, operands: &[(&GpuTensor, &[Label])], out: &[Label]) -> Result<GpuTensor> {
        let dtype = operands.iter().fold(operands[0].0.dtype, |dtype, (tensor, _)| dtype.promote(tensor.dtype));
        if operands.iter().any(|(tensor, _)| tensor.stored() == 0) {
            let shapes = Vec::from_iter(operands.iter().map(|(tensor, labels)| (&tensor.shape[..], *labels)));
            return self.filled(&result_shape(&shapes, out)?, dtype, Constant::ZERO);
        }
        let operand = |&(tensor, labels)| self.diagonal(&self.cast(tensor, dtype)?, labels);
        let mut operands = operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        if operands.len() > 2 && operands[0].tensor.is_dense() {
            operands[0].tensor = self.sparsified(&operands[0].tensor)?;
        }
        while operands.len() > MOST_FACTORS {
            let factor = operands.remove(1);
            let added = factor.labels_where(|label| !operands[0].has(label));
            operands[0] = self.pair(&operands[0], &factor, &[&operands[0].labels[..], &added].concat())?;
        }
        let masked = match &operands[..] {
            [mask, a, b] => {
                masked_labels(&mask.labels, &a.labels, &b.labels, out).map(|labels| self.masked([mask, a, b], labels))
            }
            _ => None,
        };
        let product = match (masked.transpose()?.flatten().as_ref(), &operands[..]) {
            (Some(only), _) | (_, [only]) => self.sum_to(only, |label| out.contains(&label))?,
            (_, [a, b]) => of_product(self.pair(a, b, out)?, a, b),
            _ => self.term_by_term(&operands, out)?,
        };
        Ok(product.arranged(out))
    }

    /// Repeats a tensor along the labels of `out` that it lacks. A dense tensor is not copied.
    pub fn broadcast(&self, tensor: &GpuTensor, labels: &[Label], out: &[Label], shape: &[u64]) -> Result<GpuTensor> {
        let operand = self.diagonal(tensor, labels)?;
        let (added, extents): (Vec<Label>, Vec<u64>) =
            out.iter().zip(shape).filter(|(label, _)| !operand.has(**label)).unzip();
        if added.is_empty() {
            Ok(operand.arranged(out))
        } else if tensor.is_dense() {
            Ok(operand.tensor.view(shape, 0, out.iter().map(|&label| operand.stride(label)).collect()))
        } else {
            let ones = self.upload(&Tensor::filled(&extents, 1.0).cast(tensor.dtype)?)?;
            Ok(self.term_by_term(&[operand, Operand { tensor: ones, labels: added }], out)?.arranged(out))
        }
    }

    pub(super) fn sum_to(&self, operand: &Operand, is_kept: impl Fn(Label) -> bool) -> Result<Operand> {
        match operand.labels_where(is_kept) {
            kept if kept.len() == operand.labels.len() => Ok(operand.clone()),
            kept => self.term_by_term(std::slice::from_ref(operand), &kept),
        }
    }

    /// A product as one sweep.
    pub(super) fn term_by_term(&self, operands: &[Operand], out: &[Label]) -> Result<Operand> {
        self.sweep(&sum_of_products(operands.len(), operands[0].tensor.dtype), operands, out)
    }

    /// The result has those labels of the operands that are in `out`, in any order.
    fn pair(&self, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
        if is_entry_by_entry(a, b) {
            return self.term_by_term(&[a.clone(), b.clone()], out);
        }
        for (x, other) in [(a, b), (b, a)] {
            let is_needed = |label| other.has(label) || out.contains(&label);
            if x.labels.iter().all(|&label| is_needed(label)) {
                continue;
            }
            // Summing an operand first would hide that `inf * 1 + inf * -1` is NaN.
            return match self.is_finite(&other.tensor)? {
                true => self.pair(&self.sum_to(x, is_needed)?, other, out),
                false => self.term_by_term(&[a.clone(), b.clone()], out),
            };
        }
        let larger = if a.tensor.stored() >= b.tensor.stored() { a } else { b };
        let shared = |is_kept: bool| larger.labels_where(|l| a.has(l) && b.has(l) && out.contains(&l) == is_kept);
        let (left, right) = (a.labels_where(|label| !b.has(label)), b.labels_where(|label| !a.has(label)));
        let roles = Roles { batch: shared(true), left, right, summed: shared(false) };
        let shapes =
            [a.extents(&roles.batch), a.extents(&roles.left), b.extents(&roles.right), a.extents(&roles.summed)];
        let sizes @ [_, m, n, k] = shapes.map(|shape| volume(&shape));
        let dense = self.choose_forms([&a.tensor, &b.tensor], sizes)?;
        let convert = |x: &Operand, is_dense: bool, free: &[Label]| match is_dense {
            true => self
                .densified(&x.tensor, &x.modes(&[&roles.batch, &roles.summed, free].concat()))
                .map(|dense| x.with(dense)),
            false if x.tensor.is_dense() => self.sparsified(&x.tensor).map(|sparse| x.with(sparse)),
            false => Ok(x.clone()),
        };
        let (x, y) = (convert(a, dense[0], &roles.left)?, convert(b, dense[1], &roles.right)?);
        let suits_gemm = m.min(n).min(k) > 1.0 && sizes.iter().all(|&size| size <= f64::from(i32::MAX));
        let product = match (dense, a.tensor.dtype) {
            ([false, false], DType::F32 | DType::F64) => return self.multiply_sparse(&x, &y, &roles),
            ([true, true], dtype) if suits_gemm && dtype != DType::I64 => {
                self.gemm_of_triangles(&x, &y, &roles)?.map_or_else(|| self.gemm(&x, &y, &roles), Ok)?
            }
            ([true, true], _) => self.term_by_term(&[x, y], out)?,
            _ => return self.term_by_term(&[x, y], out),
        };
        let was_dense = a.tensor.is_dense() && b.tensor.is_dense();
        Ok(if was_dense { product } else { product.with(self.thinned(&product.tensor)?) })
    }

    /// Whether so many elements take at most half of the free memory.
    pub(super) fn has_room_for(&self, elements: f64, dtype: DType) -> Result<bool> {
        Ok(elements < ALWAYS_FITS / 8.0 || 2.0 * elements * dtype.size() as f64 <= self.gpu.room()? as f64)
    }

    /// Which operands to multiply as dense ones.
    fn choose_forms(&self, operands: [&GpuTensor; 2], [batch, m, n, k]: [f64; 4]) -> Result<[bool; 2]> {
        let stored = operands.map(GpuTensor::is_dense);
        match self.context.method {
            Method::Automatic if stored != [true; 2] => {}
            Method::Automatic | Method::AsStored => return Ok(stored),
            _ => return Ok([false; 2]),
        }
        let (elements, entries) = (operands.map(|x| volume(&x.shape)), operands.map(|x| x.stored() as f64));
        let costs = &self.context.costs.gpu;
        let price = |dense: [bool; 2]| {
            let each = |of: &dyn Fn(usize) -> f64| [of(0), of(1)];
            let filled = each(&|side| if dense[side] && !stored[side] { elements[side] } else { 0.0 });
            let share = each(&|side| if dense[side] { 1.0 } else { entries[side] / elements[side] });
            let multiply_adds = batch * m * n * k * share[0] * share[1];
            let results = multiply_adds.min(batch * m * n);
            let (each, sorted) = match dense {
                [true, true] if m.min(n).min(k) > 1.0 => (costs.gemm_multiply_add, 0.0),
                [false, false] => (costs.scalar_multiply_add, entries[0] + entries[1]),
                _ => (costs.vector_multiply_add, 0.0),
            };
            let written = filled[0] + filled[1] + results;
            (multiply_adds * each + sorted * costs.sparse_entry + written * costs.dense_element, written, dense)
        };
        let choices = [stored, [true, stored[1]], [stored[0], true], [true, true]].map(price);
        let (_, written, best) = choices.into_iter().min_by(|x, y| x.0.total_cmp(&y.0)).unwrap_or(choices[0]);
        Ok(if best == stored || self.has_room_for(written, operands[0].dtype)? { best } else { stored })
    }

    /// The operand in dense form. A sparse one becomes row-major.
    pub(super) fn dense_operand(&self, operand: &Operand) -> Result<Operand> {
        Ok(operand.with(self.densified(&operand.tensor, &row_major(operand.labels.len()))?))
    }
}
