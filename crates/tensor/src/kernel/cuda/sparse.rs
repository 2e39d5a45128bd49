//! Sparse times sparse. Matrices are multiplied in the CSR forms that they keep. Otherwise the row, column and summed
//! coordinates that occur are given consecutive numbers, which turns any einsum into a product of two compact matrices. That goes to `rows`, or to cuBLAS if it is dense enough.

use goalc_base::Result;

use super::domain::Domain;
use super::groups::Groups;
use super::kernels::Kernels;
use super::lists::{Indices, Mode};
use super::operand::{Operand, Roles};
use super::rows::GpuMatrix;
use super::tensor::GpuTensor;
use crate::kernel::sweep::Constant;
use crate::storage::forms::dense::volume;
use crate::{Label, Method};

/// A product with fewer rows times columns than this is formed term by term. As a matrix product it would leave most of
/// the GPU idle, and the rest contending for the same few sums.
const FEWEST_RESULTS: usize = 1024;

impl Kernels {
    pub(super) fn multiply_sparse(&self, a: &Operand, b: &Operand, roles: &Roles) -> Result<Operand> {
        let (outer, inner) = ([&roles.batch[..], &roles.left].concat(), [&roles.batch[..], &roles.summed].concat());
        let (labels, dtype) = ([&outer[..], &roles.right].concat(), a.tensor.dtype);
        let shape = [a.extents(&outer), b.extents(&roles.right)].concat();
        let [a_len, b_len] = [a, b].map(|x| x.tensor.stored() as usize);
        if a_len == 0 || b_len == 0 {
            return Ok(Operand { tensor: self.filled(&shape, dtype, Constant::ZERO)?, labels });
        }
        if let ([], &[i], &[k], &[j]) = (&roles.batch[..], &roles.left[..], &roles.summed[..], &roles.right[..])
            && volume(&shape) >= FEWEST_RESULTS as f64
            && self.context.method != Method::Tiles
            && let (Some(left), Some(right)) = (self.matrix(a, [i, k])?, self.matrix(b, [k, j])?)
        {
            let product = self.multiply_rows(&left, &right, dtype, self.bin_rows(&left, &right, dtype)?)?;
            let indices = vec![self.owners(&product.offsets, product.columns.len())?, product.columns];
            return Ok(Operand { tensor: GpuTensor::listed(&shape, dtype, product.values, indices, true), labels });
        }
        let (a, b) = (&a.with(self.without_blocks(&a.tensor)?), &b.with(self.without_blocks(&b.tensor)?));
        let modes = |x: &Operand, labels: &[Label]| x.tensor.modes(&x.modes(labels));
        let (rows, columns) = (self.groups(&modes(a, &outer), a_len)?, self.groups(&modes(b, &roles.right), b_len)?);
        if self.context.method == Method::Automatic
            && !roles.summed.is_empty()
            && rows.len() * columns.len() < FEWEST_RESULTS
        {
            return self.term_by_term(&[a.clone(), b.clone()], &labels);
        }
        let [a_inner, b_inner] = self.joint_numbers((&modes(a, &inner), a_len), (&modes(b, &inner), b_len))?;
        let b_modes = [b_inner, self.numbers(&columns)?];
        let left = GpuMatrix {
            width: a_inner.extent as u32,
            offsets: self.starts(&rows)?,
            columns: self.gather(&a_inner.indices, 4, &rows.runs.order)?,
            values: self.gather(&a.tensor.values, dtype.size(), &rows.runs.order)?,
        };
        let right = self.compressed(&b_modes, &b.tensor)?;
        let binned = self.bin_rows(&left, &right, dtype)?;

        let (row_of, column_of, values) =
            if self.prefers_gemm([rows.len(), columns.len(), left.width as usize], binned.products, &a.tensor)? {
                let product =
                    self.multiply_as_dense([([self.numbers(&rows)?, a_inner], &a.tensor), (b_modes, &b.tensor)])?;
                let modes = product.modes(&[0, 1]);
                (modes[0].indices.clone(), modes[1].indices.clone(), product.values)
            } else {
                let product = self.multiply_rows(&left, &right, dtype, binned)?;
                (self.owners(&product.offsets, product.columns.len())?, product.columns, product.values)
            };
        let mut indices = self.coordinates(&rows, outer.len(), row_of)?;
        indices.extend(self.coordinates(&columns, roles.right.len(), column_of)?);
        Ok(Operand { tensor: GpuTensor::listed(&shape, dtype, values, indices, false), labels })
    }

    /// The CSR form that an operand keeps, if it is a list with just these two labels and few empty rows.
    pub(super) fn matrix(&self, operand: &Operand, labels: [Label; 2]) -> Result<Option<GpuMatrix<u8>>> {
        let Some(domain) = Domain::of(operand).filter(|_| operand.labels.len() == 2) else { return Ok(None) };
        let [Some(row), Some(column)] = labels.map(|label| domain.mode_of(label)) else { return Ok(None) };
        if !domain.sparsity.has_dense_rows(&[row]) {
            return Ok(None);
        }
        let rows = self.rows(&domain.sparsity, &[row])?;
        let (Mode { indices, extent }, values) =
            (&rows.sorted.modes[column], self.values_in(&operand.tensor, &rows.sorted.order)?);
        Ok(Some(GpuMatrix {
            width: *extent as u32,
            offsets: rows.spans.starts.clone(),
            columns: indices.clone(),
            values,
        }))
    }

    /// A tensor as a sorted CSR matrix, given each entry's row and column.
    fn compressed(&self, modes: &[Mode; 2], tensor: &GpuTensor) -> Result<GpuMatrix<u8>> {
        let sorted = self.groups(modes, tensor.stored() as usize)?;
        let values = self.gather(&tensor.values, tensor.dtype.size(), &sorted.runs.order)?;
        Ok(GpuMatrix {
            width: modes[1].extent as u32,
            offsets: self.row_offsets(&sorted)?,
            columns: self.firsts(&sorted, 1)?,
            values,
        })
    }

    /// Without their empty rows and columns, banded operands are often dense enough for cuBLAS.
    fn prefers_gemm(&self, sizes: [usize; 3], products: u64, operand: &GpuTensor) -> Result<bool> {
        let [m, n, k] = sizes.map(|size| size as f64);
        let elements = m * k + k * n + 3.0 * m * n;
        let costs = &self.context.costs.gpu;
        let time = m * n * k * costs.gemm_multiply_add + elements * costs.dense_element;
        Ok(match self.context.method {
            Method::Automatic => {
                time < products as f64 * costs.scalar_multiply_add && self.has_room_for(elements, operand.dtype)?
            }
            method => method == Method::Tiles,
        })
    }

    fn multiply_as_dense(&self, matrices: [([Mode; 2], &GpuTensor); 2]) -> Result<GpuTensor> {
        let [a, b] = matrices.map(|(modes, GpuTensor { dtype, values, .. })| {
            let indices = modes.iter().map(|mode| mode.indices.clone()).collect();
            self.densified(
                &GpuTensor::listed(&modes.map(|mode| mode.extent), *dtype, values.clone(), indices, false),
                &[0, 1],
            )
        });
        let dense = Self::new(&self.gpu, &self.context.clone().method(Method::AsStored));
        self.sparsified(&dense.product(&[(&a?, &[0, 1]), (&b?, &[1, 2])], &[0, 2])?)
    }

    /// The indices that some groups' numbers stand for.
    fn coordinates(&self, groups: &Groups, modes: usize, numbers: Indices) -> Result<Vec<Indices>> {
        (0..modes).map(|mode| self.gather(&self.firsts(groups, mode)?, 4, &numbers)).collect()
    }
}
