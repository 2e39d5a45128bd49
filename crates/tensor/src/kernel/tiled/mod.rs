//! Kernels on tiled tensors. Each keeps the blocks and the symmetry of its result, and computes one tile of each orbit.
//!
//! - `product` multiplies matrices of tiles, with the packing and inner loop of `panels`. If the tiles of one are
//!   tiny, `combination` does.
//! - `elementwise` does sums, quotients, functions, and the products that have no matrices in them.
//! - `impose` checks that data has a symmetry, and stores it so.
//!
//! A kernel here returns `None` where tiles do not suit its operands. The caller then converts them to another form.

mod combination;
mod elementwise;
mod impose;
mod panels;
mod product;

use goalc_base::Result;

use super::{Context, Label, Labelled};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::dense::volume;
use crate::storage::tensor::Storage;
use crate::storage::tiles::Tiled;
use crate::storage::tiles::cover::Mapped;
use crate::storage::tiles::find::SMALL_ELEMENTS;
use crate::storage::tiles::pairing::{Pairing, Roles, Screen};
use crate::storage::tiles::partition::LONGEST_MODE;
use crate::storage::views::picked;
use crate::symmetry::{Symmetry, infer};
use crate::{DType, Tensor};

/// A batch of matrix products with fewer multiply-adds each is not worth packing.
const SMALLEST_BATCHED_PRODUCT: f64 = 256.0;
/// A search for blocks takes about as long for each entry as so many terms of a sparse product.
const TERMS_TO_SEEK_BLOCKS: f64 = 8.0;

/// Tiles with a label for each mode.
struct Operand<'a> {
    tiled: Tiled,
    labels: &'a [Label],
    /// The first operand that is the same tensor.
    tensor: usize,
}

impl<'a> Operand<'a> {
    /// For a kernel that is given the map of its result, and so need not know which operands are one tensor.
    fn unshared(tiled: &Tiled, labels: &'a [Label]) -> Self {
        Self { tiled: tiled.clone(), labels, tensor: 0 }
    }

    fn mapped(&self) -> Mapped<'_> {
        Mapped { tensor: self.tensor, map: &self.tiled.map, labels: self.labels }
    }

    /// Its labels as they lie in memory, the slowest first.
    fn stored_labels(&self) -> Vec<Label> {
        picked(self.labels, &self.tiled.layout)
    }

    /// The modes of some of its labels.
    fn modes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }
}

fn any_is_tiled(operands: &[Labelled]) -> bool {
    operands.iter().any(|(tensor, _)| tensor.is_tiled())
}

impl Context {
    /// The operands as tiles of one type, unless none is tiled and no symmetry is sought, or one cannot be.
    fn tiles_of<'a>(&self, operands: &[Labelled<'a>], dtype: DType) -> Result<Option<Vec<Operand<'a>>>> {
        let suits = |(tensor, labels): &Labelled| {
            tensor.shape().iter().all(|extent| (1..=LONGEST_MODE).contains(extent))
                && (0..labels.len()).all(|mode| !labels[..mode].contains(&labels[mode]))
        };
        let may_be_symmetric = || self.seeks_symmetry && operands.iter().all(|(tensor, _)| tensor.is_dense());
        let are_on_host = || operands.iter().all(|(tensor, _)| tensor.device() == crate::Device::Cpu);
        if !(any_is_tiled(operands) || may_be_symmetric()) || !operands.iter().all(suits) || !are_on_host() {
            return Ok(None);
        }
        let mut all: Vec<Operand> = Vec::new();
        for (number, &(given, labels)) in operands.iter().enumerate() {
            let tensor = operands.iter().position(|(other, _)| other.is_same(given)).unwrap_or(number);
            if let Some(earlier) = all.get(tensor) {
                all.push(Operand { tiled: earlier.tiled.clone(), labels, tensor });
                continue;
            }
            let stored = match given.storage() {
                Storage::Tiled(_) | Storage::Dense(_) => Some(given.clone()),
                _ if volume(given.shape()) <= SMALL_ELEMENTS => Some(given.row_major()?),
                _ => given.found_tiles()?,
            };
            let Some(stored) = stored else { return Ok(None) };
            all.push(Operand { tiled: stored.cast(dtype)?.as_tiles()?, labels, tensor });
        }
        Ok(Some(all))
    }

    /// [`Context::contract`] on tiles. Small results are still to be dropped, but negligible products are left out.
    pub(super) fn contract_tiles(&self, pair: [Labelled; 2], out: &[Label], dtype: DType) -> Result<Option<Tensor>> {
        let Some(mut operands) = self.tiles_of(&pair, dtype)? else { return Ok(None) };
        // The larger operand is read once, in its own order, and the smaller is packed for all threads.
        if operands[1].tiled.map.covered() > operands[0].tiled.map.covered() {
            operands.reverse();
        }
        let [a, b] = [&operands[0], &operands[1]];
        let Some(roles) = Roles::new([&a.stored_labels(), &b.stored_labels()], out) else {
            return self.contract_after_own_sums(pair, out, dtype);
        };
        let is_elementwise = roles.summed.is_empty() && (!roles.batch.is_empty() || b.labels.is_empty());
        let points =
            |operand: &Operand, labels: &[Label]| volume(&picked(&operand.tiled.map.shape(), &operand.modes(labels)));
        let each = points(a, &roles.own[0]) * points(b, &roles.own[1]) * points(a, &roles.summed);
        let annihilates = || pair.iter().any(|(tensor, _)| !tensor.is_finite());
        let gains = |symmetry: &Symmetry| any_is_tiled(&pair) || !symmetry.is_none();
        if !gains(&infer::product([a, b].map(|x| x.mapped().as_use()), out, &roles.summed).result) {
            return Ok(None);
        } else if out.is_empty() {
            return with_type!(dtype, T => elementwise::dot::<T>(self, [a, b]));
        } else if !is_elementwise && (!roles.batch.is_empty() && each < SMALLEST_BATCHED_PRODUCT || annihilates()) {
            return Ok(None);
        }
        let screens = self.least > 0.0 && !is_elementwise && dtype != DType::I64;
        let screen = screens.then(|| Screen { least: self.least, norms: [a, b].map(|operand| operand.tiled.norms()) });
        let Some(pairing) = Pairing::new([a.mapped(), b.mapped()], &roles, out, screen)? else { return Ok(None) };
        self.count(pairing.multiply_adds as u64);
        let tiled = with_type!(dtype, T => match is_elementwise {
            true => elementwise::zip::<T>(self, [a, b], pairing.result, out, T::annihilating_times),
            false if combination::suits(&roles, &pairing) => combination::multiply::<T>(self, [a, b], &roles, pairing, out),
            false => product::multiply::<T>(self, [a, b], &roles, pairing, out),
        })?;
        Ok(Some(Tensor::tiled(tiled)))
    }

    /// [`Context::contract`] for a caller that has no plan. If both operands are sparse, and each entry takes part in
    /// enough terms to repay it, they are first searched for blocks.
    #[doc(hidden)]
    pub fn contract_seeking_blocks(&self, a: Labelled, b: Labelled, out: &[Label]) -> Result<Tensor> {
        let shared = a.1.iter().zip(a.0.shape()).filter(|(label, _)| b.1.contains(label));
        let [of_a, of_b] = [a, b].map(|(tensor, _)| tensor.stored() as f64);
        let terms = of_a * of_b / shared.map(|(_, &extent)| extent as f64).product::<f64>();
        if !a.0.is_dense()
            && !b.0.is_dense()
            && terms > TERMS_TO_SEEK_BLOCKS * (of_a + of_b)
            && let Ok(Some(first)) = a.0.found_tiles()
            && let Ok(Some(second)) = b.0.found_tiles()
        {
            return self.contract((&first, a.1), (&second, b.1), out);
        }
        self.contract(a, b, out)
    }

    /// Sums each operand over the labels that it alone has, which is exact only if the other is finite.
    fn contract_after_own_sums(&self, pair: [Labelled; 2], out: &[Label], dtype: DType) -> Result<Option<Tensor>> {
        if !any_is_tiled(&pair) || pair.iter().any(|(tensor, _)| !tensor.is_finite()) {
            return Ok(None);
        }
        let summed = |side: usize| {
            let ((tensor, labels), other) = (pair[side], pair[1 - side].1);
            let kept = Vec::from_iter(labels.iter().copied().filter(|l| other.contains(l) || out.contains(l)));
            self.exact().reduce((&tensor.cast(dtype)?, labels), &kept).map(|sum| (sum, kept))
        };
        let (a, b) = (summed(0)?, summed(1)?);
        self.contract((&a.0, &a.1), (&b.0, &b.1), out).map(Some)
    }

    /// [`Context::reduce`] of a tiled tensor, before anything is dropped. A sum is a product with ones.
    pub(super) fn reduce_tiles(&self, (tensor, labels): Labelled, out: &[Label]) -> Result<Option<Tensor>> {
        if !tensor.is_tiled() {
            return Ok(None);
        }
        let (summed, extents): (Vec<Label>, Vec<u64>) =
            labels.iter().zip(tensor.shape()).filter(|(label, _)| !out.contains(label)).unzip();
        if labels.len() == out.len() {
            let modes = out.iter().filter_map(|label| labels.iter().position(|own| own == label));
            return tensor.permute(&Vec::from_iter(modes)).map(Some);
        }
        let ones = with_type!(tensor.dtype(), T => Tensor::filled(&extents, T::ONE));
        // As for the other forms, a sum alone counts as no multiply-adds.
        let uncounted = Self { account: Default::default(), ..self.exact() };
        uncounted.contract_tiles([(tensor, labels), (&ones, &summed)], out, tensor.dtype())
    }
}
