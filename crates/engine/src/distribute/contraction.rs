//! Einsums of distributed tensors: on their tiles where those suit, and otherwise on a grid of blocks.

use goalc_base::Result;
use goalc_tensor::kernel::operand::result_shape;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::tensor::DENSE_FROM;
use goalc_tensor::storage::views::picked;
use goalc_tensor::symmetry::infer;
use goalc_tensor::{DType, Label, Symmetry};

use super::block::first_modes;
use super::blocks::product::Operation;
use super::blocks::survey::{Kind, Survey, Task};
use super::ranks::Ranks;
use super::value::Distributed;

/// A product of lists and arrays is taken to be an array only if that is at most this many times its operands' memory.
/// A larger one is counted first, because its entries may crowd into a few rows.
const HARMLESS_GROWTH: f64 = 2.0;

impl Ranks {
    /// The einsum of two tensors, as [`Context::contract`](goalc_tensor::Context::contract) has it.
    pub fn contract(
        &mut self,
        a: (&Distributed, &[Label]),
        b: (&Distributed, &[Label]),
        out: &[Label],
    ) -> Result<Distributed> {
        self.call(|ranks| ranks.product(&[a, b], out, &[], 0.0))
    }

    /// An einsum of any number of operands, without results below `least`. Cutting `unwanted` labels will cost later.
    pub(crate) fn product(
        &mut self,
        operands: &[(&Distributed, &[Label])],
        out: &[Label],
        unwanted: &[Label],
        least: f64,
    ) -> Result<Distributed> {
        let result = self.product_of_parts(operands, out, unwanted, least)?;
        // A rank's parts of one tensor differ, so its kernel cannot see the symmetry of that tensor's square.
        let &[(value, first), (other, second)] = operands else { return Ok(result) };
        let is_plain = |labels: &[Label]| first_modes(labels).len() == labels.len();
        if !self.seeks_symmetry || !value.is_same(other) || !is_plain(first) || !is_plain(second) {
            return Ok(result);
        }
        let symmetry = value.tile_map().map_or_else(|| Symmetry::none(first.len()), |map| map.symmetry.clone());
        let all = [first, second].concat();
        let summed = Vec::from_iter(picked(&all, &first_modes(&all)).into_iter().filter(|label| !out.contains(label)));
        let uses = [first, second].map(|labels| infer::Use { tensor: 0, symmetry: &symmetry, labels });
        self.knowing(result, &infer::product(uses, out, &summed).result)
    }

    fn product_of_parts(
        &mut self,
        operands: &[(&Distributed, &[Label])],
        out: &[Label],
        unwanted: &[Label],
        least: f64,
    ) -> Result<Distributed> {
        let shape =
            result_shape(&Vec::from_iter(operands.iter().map(|(value, labels)| (value.shape(), *labels))), out)?;
        let dtype = operands.iter().fold(operands[0].0.dtype, |dtype, (value, _)| dtype.promote(value.dtype));
        if operands.iter().any(|(value, _)| value.size().stored == 0) {
            return Ok(Distributed::zeros(&shape, dtype));
        }
        if operands.iter().any(|(value, _)| value.tiles().is_some())
            && let Some(result) = self.on_tiles(operands, out, (&shape, dtype), least)?
        {
            return Ok(result);
        }
        let plain = operands.iter().map(|&(value, labels)| self.diagonal(value, labels)).collect::<Result<Vec<_>>>()?;
        let operands = Vec::from_iter(plain.iter().map(|(value, labels)| (value, &labels[..])));
        let task = Task { kind: Kind::Product, operands: &operands, out, unwanted };
        let local = |cx: &goalc_tensor::Context, tensors: &[_]| {
            let all = Vec::from_iter(tensors.iter().zip(&plain).map(|(tensor, (_, labels))| (tensor, &labels[..])));
            match all[..] {
                [only] => cx.reduce(only, out),
                [a, b] => cx.contract(a, b, out),
                _ => cx.fused(all[0], &all[1..], out),
            }
        };
        let is_dense = least == 0.0 && is_dense(&task, volume(&shape), dtype);
        self.operate(&Operation { task, dtype, least, is_dense, local: &local })
    }

    /// A sum over one tensor is a product with ones.
    fn on_tiles(
        &mut self,
        operands: &[(&Distributed, &[Label])],
        out: &[Label],
        (shape, dtype): (&[u64], DType),
        least: f64,
    ) -> Result<Option<Distributed>> {
        match *operands {
            [(only, labels)] if first_modes(labels).len() == labels.len() => {
                let (summed, extents): (Vec<Label>, Vec<u64>) =
                    labels.iter().zip(&only.shape).filter(|(label, _)| !out.contains(label)).unzip();
                if summed.is_empty() {
                    let permuted = self.broadcast(only, labels, out, shape)?;
                    return self.prune(&permuted, least).map(Some);
                }
                let ones = self.ones(&extents, dtype);
                self.tile_product([(only, labels), (&ones, &summed)], out, shape, least)
            }
            [a, b] => {
                let (first, second) = (self.cast(a.0, dtype)?, self.cast(b.0, dtype)?);
                self.tile_product([(&first, a.1), (&second, b.1)], out, shape, least)
            }
            _ => Ok(None),
        }
    }

    /// An operand without tiles, and with each label once.
    fn diagonal(&mut self, value: &Distributed, labels: &[Label]) -> Result<(Distributed, Vec<Label>)> {
        let (value, modes) = (self.untiled(value)?, first_modes(labels));
        if modes.len() == labels.len() {
            return Ok((value, labels.to_vec()));
        }
        let layout = value.layout.clone().filter(|_| value.is_everywhere(self.size()));
        let diagonal =
            self.rearrange(&value, &picked(&value.shape, &modes), layout, &|block| block.diagonal(labels))?;
        Ok((diagonal, picked(labels, &modes)))
    }
}

/// Whether a product, of so many elements, is to be an array.
fn is_dense(task: &Task, elements: f64, dtype: DType) -> bool {
    let bytes: f64 = task.values().map(|value| value.size().stored as f64 * value.entry_bytes()).sum();
    match task.values().filter(|value| value.is_list()).count() {
        0 => true,
        1 => {
            Survey::even(task).work >= DENSE_FROM * elements
                && elements * dtype.size() as f64 <= HARMLESS_GROWTH * bytes
        }
        _ => false,
    }
}
