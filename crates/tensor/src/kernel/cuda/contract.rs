//! Contraction on a GPU, by the same steps as on the CPU: takes diagonals, sums each operand over the labels that it
//! alone has, makes it dense or sparse by estimated time, and calls the kernel for those forms.

use goalc_base::Result;

use super::fused::MOST_FACTORS;
use super::kernels::{Kernels, LISTS};
use super::operand::{Operand, Roles};
use super::tensor::{Form, GpuTensor};
use crate::kernel::operand::result_shape;
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::views::picked;
use crate::{DType, Function, Label, Method, Tensor};

/// Up to this many bytes are taken to fit, since asking how much memory is free takes longer than working on them.
const ALWAYS_FITS: f64 = 64e3;

impl Kernels {
    /// An einsum of one operand, of two, or of more in one pass over the entries of the first. All have one type.
    pub fn product(&self, operands: &[(&GpuTensor, &[Label])], out: &[Label]) -> Result<GpuTensor> {
        let shape =
            result_shape(&Vec::from_iter(operands.iter().map(|(tensor, labels)| (&tensor.shape[..], *labels))), out)?;
        if operands.iter().any(|(tensor, _)| tensor.stored() == 0) {
            return Ok(GpuTensor::zeros(&shape, operands[0].0.dtype));
        }
        let mut operands =
            operands.iter().map(|&(tensor, labels)| self.diagonal(tensor, labels)).collect::<Result<Vec<_>>>()?;
        while operands.len() > 1 + MOST_FACTORS {
            let factor = operands.remove(1);
            operands[0] = self.pair(&operands[0], &factor, &[&operands[0].labels[..], &factor.labels].concat())?;
        }
        let product = match &operands[..] {
            [only] => self.sum_to(only, |label| out.contains(&label))?,
            [a, b] => self.pair(a, b, out)?,
            _ => self.fused(&operands[0], &operands[1..], out)?,
        };
        Ok(product.tensor.with_modes(&product.modes(out)))
    }

    /// Repeats a tensor along the labels of `out` that it lacks. A dense tensor is not copied.
    pub fn broadcast(&self, tensor: &GpuTensor, labels: &[Label], out: &[Label], shape: &[u64]) -> Result<GpuTensor> {
        let operand = Operand { tensor: tensor.clone(), labels: labels.to_vec() };
        let (added, extents): (Vec<Label>, Vec<u64>) =
            out.iter().zip(shape).filter(|(label, _)| !operand.has(**label)).unzip();
        if added.is_empty() {
            Ok(tensor.with_modes(&operand.modes(out)))
        } else if tensor.is_dense() {
            Ok(tensor.view(shape, 0, out.iter().map(|&label| operand.stride(label)).collect()))
        } else {
            let ones = self.upload(&Tensor::filled(&extents, 1.0).cast(tensor.dtype)?)?;
            self.product(&[(tensor, labels), (&ones, &added)], out)
        }
    }

    /// Takes the diagonal of modes that share a label.
    fn diagonal(&self, tensor: &GpuTensor, labels: &[Label]) -> Result<Operand> {
        let first = |mode: usize| labels.iter().position(|&label| label == labels[mode]).unwrap_or(mode);
        let (kept, repeats): (Vec<usize>, Vec<usize>) = (0..labels.len()).partition(|&mode| first(mode) == mode);
        let mut tensor = tensor.clone();
        for &mode in &repeats {
            tensor = match &tensor.form {
                Form::Dense { strides } => {
                    let mut strides = strides.clone();
                    strides[first(mode)] += strides[mode];
                    tensor.view(&tensor.shape, 0, strides)
                }
                Form::Sparse { indices } => {
                    let (a, b) = (&indices[mode], &indices[first(mode)]);
                    self.filtered(&tensor, &self.mark(LISTS, "mark_equal", a.len(), &[a, b])?)?
                }
            };
        }
        Ok(Operand { tensor: tensor.with_modes(&kept), labels: picked(labels, &kept) })
    }

    pub(super) fn sum_to(&self, operand: &Operand, is_kept: impl Fn(Label) -> bool) -> Result<Operand> {
        match operand.labels_where(is_kept) {
            kept if kept.len() == operand.labels.len() => Ok(operand.clone()),
            kept if operand.tensor.is_dense() => self.sum_products(operand, None, &kept),
            kept => self.fused(operand, &[], &kept),
        }
    }

    /// The result has those labels of the operands that are in `out`, in any order.
    pub(super) fn pair(&self, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
        for (x, other) in [(a, b), (b, a)] {
            let is_needed = |label| other.has(label) || out.contains(&label);
            if x.labels.iter().all(|&label| is_needed(label)) {
                continue;
            }
            if self.is_finite(&other.tensor)? {
                return self.pair(&self.sum_to(x, is_needed)?, other, out);
            }
            // Summing an operand first would hide that `inf * 1 + inf * -1` is NaN, unless each sign is summed by itself.
            let [positive, negative] = [1.0, -1.0].map(|sign| {
                let part = x.with(self.apply(Function::Relu, &self.scale(&x.tensor, sign)?, true)?);
                let sum = self.sum_to(&part, is_needed)?;
                self.pair(&sum.with(self.scale(&sum.tensor, sign)?), other, out)
            });
            let (positive, negative) = (positive?, negative?);
            let aligned = negative.tensor.with_modes(&negative.modes(&positive.labels));
            return Ok(positive.with(self.sum(&[&positive.tensor, &aligned])?));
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
            false => self.sparsified(&x.tensor).map(|sparse| x.with(sparse)),
        };
        let (x, y) = (convert(a, dense[0], &roles.left)?, convert(b, dense[1], &roles.right)?);
        let suits_gemm = m.min(n).min(k) > 1.0 && sizes.iter().all(|&size| size <= f64::from(i32::MAX));
        let product = match dense {
            [true, true] if suits_gemm => self.annihilating_gemm(&x, &y, &roles, sizes.map(|size| size as i32))?,
            [true, true] => self.sum_products(&x, Some(&y), out)?,
            [false, true] => return self.fused(&x, &[y], out),
            [true, false] => return self.fused(&y, &[x], out),
            [false, false] => return self.multiply_sparse(&x, &y, &roles),
        };
        let was_dense = a.tensor.is_dense() && b.tensor.is_dense();
        Ok(if was_dense { product } else { product.with(self.compact(&product.tensor)?) })
    }

    /// Forms all products before any sum.
    pub(super) fn term_by_term(&self, a: &Operand, b: &Operand, out: &[Label]) -> Result<Operand> {
        self.sum_to(&self.pair(a, b, &[&a.labels[..], &b.labels].concat())?, |label| out.contains(&label))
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
