//! Checks that a distributed tensor has a symmetry.

use goalc_base::Result;
use goalc_tensor::kernel::Support;
use goalc_tensor::symmetry::tolerance::is_rounding;
use goalc_tensor::{Function, Label, Norm, Symmetry};

use super::control::Word;
use super::ranks::Ranks;
use super::value::{Distributed, Wanted};

impl Ranks {
    /// The largest magnitude, which is NaN if any entry is.
    fn largest(&mut self, value: &Distributed) -> Result<f64> {
        // Magnitudes are in the order of their bits, and NaN comes after infinity.
        let own = value.blocks.iter().map(|block| block.tensor.norm(Norm::Max).abs().to_bits()).max().unwrap_or(0);
        Ok(f64::from_bits(self.control.round(&[Word::Max(own)])?[0]))
    }

    /// A tensor without tiles, which has a symmetry if one is given. It is checked for that once.
    pub(crate) fn checked(
        &mut self,
        name: &str,
        value: &Distributed,
        symmetry: Option<&Symmetry>,
    ) -> Result<Distributed> {
        let plain = self.untiled(value)?;
        let is_known = |symmetry: &Symmetry| {
            value.tile_map().is_some_and(|map| map.symmetry.implies(symmetry))
                || value.kept_form(&Wanted::Checked(symmetry.clone())).is_some()
        };
        if let Some(symmetry) = symmetry.filter(|symmetry| !is_known(symmetry)) {
            self.ensure_symmetry(name, &plain, symmetry)?;
            value.keep_form(Wanted::Checked(symmetry.clone()), value, self.control.validity());
        }
        Ok(plain)
    }

    /// As [`goalc_tensor::Tensor::with_symmetry`]. The tensor is gathered only to name an entry, or if it is not finite.
    fn ensure_symmetry(&mut self, name: &str, value: &Distributed, symmetry: &Symmetry) -> Result<()> {
        if symmetry.is_none() || self.is_forecast() {
            return Ok(());
        }
        symmetry.ensure_fits(&value.shape)?;
        let (out, largest) = (Vec::from_iter(0..value.shape.len() as Label), self.largest(value)?);
        for relation in symmetry.generators() {
            let mut image = self.broadcast(value, &Vec::from_iter(relation.image(&out)), &out, &value.shape)?;
            if relation.phase.conjugates {
                image = self.apply(Function::Conj, &image, Support::Everywhere)?;
            }
            if !relation.phase.negates {
                image = self.scale(&image, -1.0)?;
            }
            let difference = self.sum(&[value.clone(), image])?;
            if !(is_rounding(self.largest(&difference)?, largest, value.dtype) && largest.is_finite()) {
                let whole = self.gather(value)?;
                return self.control.agree(whole.named_with_symmetry(name, symmetry).map(drop));
            }
        }
        Ok(())
    }
}
