//! Sums, quotients, comparisons and functions of tensors of one shape and type, and the joining of blocks.

use goalc_base::{Error, Result};
use goalc_device::DeviceArray;
use goalc_device::launch::Grid;

use super::dense::Map;
use super::kernels::{DENSE, ENTRIES, Kernels, entry_count};
use super::tensor::{Form, GpuTensor};
use crate::kernel::{Comparison, Support};
use crate::storage::forms::dense::{row_major, volume};
use crate::{Assembly, DType, Function};

impl Kernels {
    fn map_values(&self, op: (Map, f64), tensor: &GpuTensor) -> Result<GpuTensor> {
        Ok(tensor.with_distinct(self.map(op, &tensor.distinct(), None)?))
    }

    pub fn cast(&self, tensor: &GpuTensor, dtype: DType) -> Result<GpuTensor> {
        if dtype == tensor.dtype {
            return Ok(tensor.clone());
        }
        let distinct = tensor.distinct();
        let (layout, count) = (distinct.layout(), distinct.stored() as usize);
        let (old, new) = (self.packed(&distinct, &layout)?, self.dense(&distinct.shape, dtype, &layout, false)?);
        self.gpu.launch(DENSE.of(dtype.name()), "convert", Grid::each(count), &[&count, &old.values, &new.values])?;
        Ok(tensor.with_distinct(new))
    }

    pub fn scale(&self, tensor: &GpuTensor, factor: f64) -> Result<GpuTensor> {
        if factor == 1.0 { Ok(tensor.clone()) } else { self.map_values((Map::Scale, factor), tensor) }
    }

    /// Without the values whose magnitude is below `least`.
    pub fn prune(&self, tensor: &GpuTensor, least: f64) -> Result<GpuTensor> {
        match tensor.is_dense() {
            _ if least <= 0.0 => Ok(tensor.clone()),
            true => self.compact(&self.map_values((Map::Prune, least), tensor)?),
            false => self.significant(tensor, least),
        }
    }

    /// Whether [`Kernels::apply`] takes a function.
    pub fn has(function: Function) -> bool {
        matches!(function, Function::Conj | Function::Real | Function::Imag) || map_of(function).is_some()
    }

    /// Applies a function to every element or, if `spares_zeros`, to those that are not zero.
    pub fn apply(&self, function: Function, tensor: &GpuTensor, spares_zeros: bool) -> Result<GpuTensor> {
        let op = match function {
            Function::Conj | Function::Real => return Ok(tensor.clone()),
            Function::Imag => return Ok(GpuTensor::zeros(&tensor.shape, tensor.dtype)),
            _ => map_of(function).ok_or_else(|| Error::usage(format!("a GPU has no `{}`", function.name())))?,
        };
        match spares_zeros || function.keeps_zero() {
            true => self.map_values((op, 1.0), tensor),
            false => self.map_values((op, 0.0), &self.densified(tensor, &tensor.layout())?),
        }
    }

    pub fn divide(&self, a: &GpuTensor, b: &GpuTensor) -> Result<GpuTensor> {
        self.map_at_entries((Map::Divide, 0.0), a, b)
    }

    /// One where a comparison holds, and zero elsewhere.
    pub fn compare(&self, comparison: Comparison, a: &GpuTensor, b: &GpuTensor, support: Support) -> Result<GpuTensor> {
        let relations = f64::from(comparison.bits());
        if support == Support::Everywhere {
            return self.map_at_entries((Map::Compare, relations), &self.densified(a, &a.layout())?, b);
        }
        let truth = self.map_at_entries((Map::CompareNonzeros, relations), a, b)?;
        if truth.is_dense() { Ok(truth) } else { self.significant(&truth, 1.0) }
    }

    /// Combines two tensors where the first has entries.
    fn map_at_entries(&self, op: (Map, f64), a: &GpuTensor, b: &GpuTensor) -> Result<GpuTensor> {
        if a.is_dense() {
            return self.map(op, a, Some(&self.densified(b, &a.layout())?));
        }
        Ok(a.with_distinct(self.map(op, &a.distinct(), Some(&self.values_at(b, a)?))?))
    }

    /// A vector of a tensor's values at the entries of a sparse one.
    fn values_at(&self, tensor: &GpuTensor, entries: &GpuTensor) -> Result<GpuTensor> {
        let (count, dtype) = (entries.stored() as usize, tensor.dtype);
        if !tensor.is_dense() {
            let [wanted, held] = [entries, tensor].map(|x| x.modes(&row_major(x.shape.len())));
            let [wanted, held] = self.joint_numbers((&wanted, count), (&held, tensor.stored() as usize))?;
            let [wanted, held] = [(wanted, entries), (held, tensor)].map(|(mode, of)| {
                GpuTensor::new(&[mode.extent], dtype, of.values.clone(), Form::Sparse { indices: vec![mode.indices] })
            });
            return self.values_at(&self.densified(&held, &[0])?, &wanted);
        }
        let offsets = self.offsets(count, &entries.terms(tensor.strides().iter().copied()))?;
        let values = self.dense(&[count as u64], dtype, &[0], false)?;
        self.gpu.launch(
            ENTRIES.of(dtype.name()),
            "read_at",
            Grid::each(count),
            &[&count, &tensor.values, &offsets, &values.values],
        )?;
        Ok(values)
    }

    /// Adds a block from `origin` on, in place, to a dense tensor that has no other views and no cached properties.
    pub fn add_block(&self, sum: &GpuTensor, origin: &[u64], block: &GpuTensor) -> Result<()> {
        let offset = origin.iter().zip(sum.strides()).map(|(&start, stride)| start as usize * stride).sum();
        let (window, count) = (sum.view(&block.shape, offset, sum.strides().to_vec()), block.stored() as usize);
        if block.is_dense() {
            return self.map_into(&window, (Map::Add, 0.0), &window, Some(block));
        }
        let offsets = self.offsets(count, &block.terms(sum.strides().iter().copied()))?;
        self.gpu.launch(
            ENTRIES.of(sum.dtype.name()),
            "add_at",
            Grid::each(count),
            &[&count, &block.values, &offsets, &window.values],
        )
    }

    pub fn sum(&self, terms: &[&GpuTensor]) -> Result<GpuTensor> {
        let (shape, origin) = (&terms[0].shape, vec![0; terms[0].shape.len()]);
        match Vec::from_iter(terms.iter().copied().filter(|term| term.stored() > 0))[..] {
            [] => Ok(terms[0].clone()),
            [only] => Ok(only.clone()),
            [a, b, ref rest @ ..] if a.is_dense() && b.is_dense() => {
                let sum = self.map((Map::Add, 0.0), a, Some(b))?;
                rest.iter().try_for_each(|term| self.add_block(&sum, &origin, term)).map(|()| sum)
            }
            ref terms => {
                let all = self.join_blocks(shape, &Vec::from_iter(terms.iter().map(|&term| (term, origin.clone()))))?;
                if all.is_dense() { Ok(all) } else { self.assembled(&all) }
            }
        }
    }

    /// The sum of blocks at their origins, if it takes less room than a list of all their entries; or else that list.
    pub(super) fn join_blocks(&self, shape: &[u64], blocks: &[(&GpuTensor, Vec<u64>)]) -> Result<GpuTensor> {
        let (dtype, entries) = (blocks[0].0.dtype, blocks.iter().map(|(block, _)| block.stored() as f64).sum::<f64>());
        if entries * (dtype.size() + 4 * shape.len()) as f64 >= volume(shape) * dtype.size() as f64 {
            let first_dense = blocks.iter().find(|(block, _)| block.is_dense()).unwrap_or(&blocks[0]);
            let sum = self.dense(shape, dtype, &first_dense.0.layout(), true)?;
            return blocks.iter().try_for_each(|(block, origin)| self.add_block(&sum, origin, block)).map(|()| sum);
        }
        entry_count(entries)?;
        let lists = blocks.iter().map(|(block, _)| self.sparsified(block)).collect::<Result<Vec<_>>>()?;
        let of_mode = |mode: usize| {
            self.join(&Vec::from_iter(
                lists.iter().zip(blocks).map(|(list, (_, origin))| (&list.indices()[mode], origin[mode])),
            ))
        };
        let indices = (0..shape.len()).map(of_mode).collect::<Result<_>>()?;
        let values: DeviceArray<u8> = self.gpu.allocate(lists.iter().map(|list| list.values.len()).sum())?;
        lists.iter().try_fold(0, |start, list| {
            let end = start + list.values.len();
            self.gpu.copy(&list.values, &values.slice(start..end)).map(|()| end)
        })?;
        Ok(GpuTensor::new(shape, dtype, values, Form::Sparse { indices }))
    }

    /// Adds the duplicates of a list.
    fn assembled(&self, list: &GpuTensor) -> Result<GpuTensor> {
        let modes = row_major(list.shape.len());
        let (groups, sums) = self.add_duplicates(Assembly::Automatic, &list.modes(&modes), &list.values, list.dtype)?;
        let indices = modes.iter().map(|&mode| self.firsts(&groups, mode)).collect::<Result<_>>()?;
        Ok(GpuTensor::new(&list.shape, list.dtype, sums, Form::Sparse { indices }))
    }
}

fn map_of(function: Function) -> Option<Map> {
    Some(match function {
        Function::Abs => Map::Abs,
        Function::Sqrt => Map::Sqrt,
        Function::Rsqrt => Map::Rsqrt,
        Function::Exp => Map::Exp,
        Function::Log => Map::Log,
        Function::Tanh => Map::Tanh,
        Function::Relu => Map::Relu,
        Function::Nonzero => Map::Nonzero,
        Function::Sigmoid => Map::Sigmoid,
        _ => return None,
    })
}
