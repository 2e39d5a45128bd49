//! Sparse tensors of other libraries on a GPU: index arrays that are checked once, and values that change from call to
//! call and are read in place.

use goalc_base::{Error, Result};
use goalc_device::launch::Grid;
use goalc_device::{DeviceArray, Gpu};

use super::domain::Domain;
use super::kernels::{Kernels, LISTS, SPARSITY, entry_count};
use super::lists::{Indices, Mode};
use super::operand::Operand;
use super::sparsity::Sparsity;
use super::tensor::GpuTensor;
use super::transfer::ensure_extents;
use crate::kernel::sweep::{Formula, Sweep};
use crate::storage::forms::dense::row_major;
use crate::storage::tensor::ensure_order;
use crate::{Context, DType, Label, Tensor};

/// The label of the mode that numbers the entries of a pattern with duplicates.
const ENTRY: Label = Label::MAX;

/// Signed indices on a GPU, without gaps.
#[doc(hidden)]
pub enum ForeignIndices {
    I32(DeviceArray<i32>),
    I64(DeviceArray<i64>),
}

impl ForeignIndices {
    fn parts(&self) -> (DeviceArray<u8>, usize) {
        match self {
            Self::I32(array) => (array.cast(), size_of::<i32>()),
            Self::I64(array) => (array.cast(), size_of::<i64>()),
        }
    }
}

/// The coordinates of entries on a GPU, in the caller's order. Tensors that are made on it share all that is kept for it.
#[derive(Clone)]
#[doc(hidden)]
pub struct ForeignPattern {
    kernels: Kernels,
    /// Its labels are the numbers of the modes. If there are duplicates, [`ENTRY`] tells them apart.
    domain: Domain,
    extents: Vec<u64>,
}

impl ForeignPattern {
    /// Copies and checks an array of indices for each mode. That of the `compressed` mode holds offsets, as in CSR.
    pub fn new(gpu: &Gpu, extents: &[u64], indices: &[ForeignIndices], compressed: Option<usize>) -> Result<Self> {
        ensure_order(extents.len()).and_then(|()| ensure_extents(extents))?;
        let (kernels, arrays) =
            (Kernels::new(gpu, &Context::new()), Vec::from_iter(indices.iter().map(ForeignIndices::parts)));
        let lens = Vec::from_iter(arrays.iter().map(|(array, size)| array.len() / size));
        let len = (0..lens.len()).find(|&mode| Some(mode) != compressed).map(|mode| lens[mode]);
        let wanted = |len| {
            (0..extents.len()).map(move |mode| if Some(mode) == compressed { extents[mode] as usize + 1 } else { len })
        };
        let Some(len) = len.filter(|&len| wanted(len).eq(lens.iter().copied())) else {
            return Err(Error::usage(format!(
                "arrays of {lens:?} indices do not describe entries in the modes {extents:?}"
            )));
        };
        entry_count(len as f64)?;

        let faults = gpu.zeroed::<u32>(extents.len())?;
        let narrowed = |(mode, (array, size)): (usize, &(DeviceArray<u8>, usize))| {
            let are_offsets = Some(mode) == compressed;
            let (bound, fault) =
                (if are_offsets { len as u64 + 1 } else { extents[mode] }, faults.slice(mode..mode + 1));
            kernels.fill(SPARSITY, "narrow", lens[mode], &[array, size, &bound, &usize::from(are_offsets), &fault])
        };
        let mut lists: Vec<Indices> = arrays.iter().enumerate().map(narrowed).collect::<Result<_>>()?;
        match gpu.download(&faults)?.iter().position(|&fault| fault != 0) {
            Some(mode) if Some(mode) == compressed => {
                return Err(Error::usage("the index pointers must rise from 0 to the number of entries"));
            }
            Some(mode) => return Err(Error::usage(format!("an index in mode {mode} is outside its extent"))),
            None => {}
        }
        if let Some(offsets) = compressed.and_then(|mode| lists.get_mut(mode)) {
            *offsets = kernels.owners(offsets, len)?;
        }

        let mut modes =
            Vec::from_iter(lists.into_iter().zip(extents).map(|(indices, &extent)| Mode { indices, extent }));
        let mut labels = Vec::from_iter(0..modes.len() as Label);
        let [is_sorted, has_no_twins] = kernels.check_order(len, &modes)?;
        if !has_no_twins || !is_sorted && kernels.groups(&modes, len)?.len() < len {
            modes.push(Mode {
                indices: kernels.fill(LISTS, "repeat", len, &[&Indices::null(), &1usize, &len])?,
                extent: len as u64,
            });
            labels.push(ENTRY);
        }
        Ok(Self {
            kernels,
            domain: Domain { sparsity: Sparsity::new(len, modes, is_sorted), labels },
            extents: extents.to_vec(),
        })
    }

    pub fn has_duplicates(&self) -> bool {
        self.domain.labels.contains(&ENTRY)
    }

    fn own<'a>(&self, tensor: &'a Tensor) -> Result<&'a GpuTensor> {
        let resident = tensor.resident().filter(|own| own.gpu == self.kernels.gpu);
        resident
            .map(|own| &own.tensor)
            .ok_or_else(|| Error::usage("the values and the indices lie on different devices"))
    }

    /// The tensor that has these values, which are dense, with a row for each entry. Further modes are the tensor's last.
    pub fn tensor(&self, values: &Tensor) -> Result<Tensor> {
        let (kernels, len, listed) = (&self.kernels, self.domain.sparsity.len, self.extents.len());
        let Some((_, block)) =
            values.shape().split_first().filter(|(rows, _)| **rows == len as u64 && values.is_dense())
        else {
            return Err(Error::usage(format!("{len} entries cannot have values of the shape {:?}", values.shape())));
        };
        ensure_order(listed + block.len())?;
        self.own(values)?;
        let tensor = GpuTensor::on_entries(self.domain.sparsity.clone(), block, values.dtype(), values.device_array()?);
        if !self.has_duplicates() {
            return Ok(tensor.on(&kernels.gpu));
        }
        let out = Vec::from_iter(0..(listed + block.len()) as Label);
        let entries = Operand { tensor, labels: [&self.domain.labels, &out[listed..]].concat() };
        Ok(kernels
            .sweep(&Sweep::of(Formula::identity(), values.dtype()), &[entries], &out)?
            .arranged(&out)
            .on(&kernels.gpu))
    }

    /// A tensor's values at these entries, as [`ForeignPattern::tensor`] takes them.
    pub fn values_of(&self, tensor: &Tensor) -> Result<Tensor> {
        let (kernels, operand) = (&self.kernels, Operand::numbered(self.own(tensor)?));
        let Some(block) = tensor.shape().strip_prefix(&self.extents[..]) else {
            return Err(Error::usage(format!(
                "a tensor of the shape {:?} has no entries in {:?}",
                tensor.shape(),
                self.extents
            )));
        };
        let shape = [&[self.domain.sparsity.len as u64], block].concat();
        if shape.contains(&0) {
            return Ok(kernels.dense(&shape, tensor.dtype(), &row_major(shape.len()), false)?.on(&kernels.gpu));
        }
        let out = [&self.domain.labels, &operand.labels[self.extents.len()..]].concat();
        let found = match Domain::of(&operand) {
            Some(own) if own.is_same(&self.domain) => operand,
            _ => kernels.sweep_over(
                Some(&self.domain),
                &Sweep::of(Formula::identity(), tensor.dtype()),
                &[operand],
                &out,
            )?,
        };
        let within = out[self.domain.labels.len()..].iter().map(|&label| found.stride(label));
        let rows = found.tensor.view(&shape, 0, std::iter::once(found.tensor.block()).chain(within).collect());
        Ok(kernels.packed(&rows, &row_major(shape.len()))?.on(&kernels.gpu))
    }
}

impl Tensor {
    /// The entries of a tensor on a GPU, as two dense tensors there: `i64` indices with a row for each mode, and values.
    #[doc(hidden)]
    pub fn device_entries(&self) -> Result<[Self; 2]> {
        let resident = self
            .resident()
            .filter(|_| self.order() > 0)
            .ok_or_else(|| Error::usage("the tensor has no modes on a GPU"))?;
        let kernels = resident.kernels();
        let list = kernels.sparsified(&resident.tensor)?;
        let len = list.stored() as usize;
        let indices = kernels.dense(&[self.order() as u64, len as u64], DType::I64, &[0, 1], false)?;
        for (row, mode) in list.modes(&row_major(self.order())).iter().enumerate() {
            let wide = indices.view(&[len as u64], row * len, vec![1]).values;
            kernels.gpu.launch(SPARSITY, "widen", Grid::each(len), &[&len, &mode.indices, &wide])?;
        }
        Ok([indices, list.distinct()].map(|tensor| tensor.on(&resident.gpu)))
    }
}
