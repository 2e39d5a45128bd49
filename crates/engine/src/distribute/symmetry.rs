//! Checks that a distributed tensor has a symmetry. Ranks store all of its entries, and make no other use of that.

use goalc_base::Result;
use goalc_tensor::symmetry::tolerance::is_rounding;
use goalc_tensor::{Function, Label, Norm, Symmetry};

use super::ranks::Ranks;
use super::value::Distributed;

impl Ranks {
    /// The largest magnitude, which is NaN if any entry is.
    pub(crate) fn largest(&mut self, value: &Distributed) -> Result<f64> {
        // Magnitudes are in the order of their bits, and NaN comes after infinity.
        let own = value.blocks.iter().map(|block| block.tensor.norm(Norm::Max).abs().to_bits()).max().unwrap_or(0);
        Ok(f64::from_bits(self.post.share_numbers(Ok([own]))?.iter().map(|[bits]| *bits).max().unwrap_or(0)))
    }

    /// As [`goalc_tensor::Tensor::with_symmetry`]. The tensor is gathered only to name an entry, or if it is not finite.
    pub(crate) fn ensure_symmetry(&mut self, name: &str, value: &Distributed, symmetry: &Symmetry) -> Result<()> {
        let (out, largest) = (Vec::from_iter(0..value.shape.len() as Label), self.largest(value)?);
        for relation in symmetry.generators() {
            let mut image = self.broadcast(value, &Vec::from_iter(relation.image(&out)), &out, &value.shape)?;
            if relation.phase.conjugates {
                image = self.apply(Function::Conj, &image)?;
            }
            if !relation.phase.negates {
                image = self.map(&image, value.dtype, &|cx, tensor| cx.scale(tensor, -1.0))?;
            }
            let difference = self.sum(&[value.clone(), image])?;
            if !(is_rounding(self.largest(&difference)?, largest, value.dtype) && largest.is_finite()) {
                let whole = self.gather(value)?;
                return self.post.agree(whole.named_with_symmetry(name, symmetry).map(drop));
            }
        }
        Ok(())
    }
}
