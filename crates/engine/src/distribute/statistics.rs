//! Counts and sums over all of a distributed tensor.

use std::time::Duration;

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::summary::root_of_squares;
use goalc_tensor::storage::summation::pairwise;
use goalc_tensor::{DType, Norm, Summary, Tensor};
use num_complex::Complex64;

use super::blocks::sample::Sample;
use super::control::Word;
use super::ranks::Ranks;
use super::value::Distributed;

impl Ranks {
    /// The shape, type, number of nonzeros, sum and norm.
    pub fn summary(&mut self, value: &Distributed) -> Result<Summary> {
        let tensors = || value.originals(self.rank()).iter().map(|block| &block.tensor);
        let sum: Complex64 = tensors().map(Tensor::sum).sum();
        let norm = root_of_squares(&Vec::from_iter(tensors().map(|tensor| tensor.norm(Norm::Frobenius))), |&norm| norm);
        let integer_sum = tensors().try_fold(0i128, |sum, tensor| sum.checked_add(tensor.integer_sum()?));
        let [fits, high, low] = integer_sum.map_or([0; 3], |sum| [1, (sum >> 64) as u64, sum as u64]);
        let own =
            [tensors().map(Tensor::nnz).sum(), sum.re.to_bits(), sum.im.to_bits(), norm.to_bits(), fits, high, low];

        let all = self.control.gather("summary", &own)?;
        let all = all.as_chunks::<7>().0;
        let nnz = all.iter().fold(0, |sum: u64, own| sum.saturating_add(own[0]));
        let sum = pairwise(all, &|own| Complex64::new(f64::from_bits(own[1]), f64::from_bits(own[2])));
        let integer_sum = all.iter().try_fold(0i128, |sum, &[.., fits, high, low]| {
            sum.checked_add(i128::from(high) << 64 | i128::from(low)).filter(|_| fits == 1)
        });
        let norm = root_of_squares(all, |own| f64::from_bits(own[3]));
        Ok(Summary::new(
            value.shape.clone(),
            value.dtype,
            nnz,
            sum,
            norm,
            integer_sum.filter(|_| value.dtype == DType::I64),
        ))
    }

    /// A forecast takes every stored entry to be nonzero.
    pub(crate) fn nnz(&mut self, value: &Distributed) -> Result<u64> {
        let own = value.originals(self.rank()).iter().map(|block| block.tensor.nnz()).sum();
        let all = self.control.round(&[Word::Sum(own)])?[0];
        Ok(if self.is_forecast() { value.size().stored } else { all })
    }

    /// Makes the sizes of lists exact.
    pub(crate) fn count<'a>(&mut self, values: impl IntoIterator<Item = &'a Distributed>) -> Result<()> {
        self.inspect(values)
    }

    /// Whether no tensor has an infinity or a NaN. Each is examined once.
    pub(crate) fn are_finite(&mut self, values: &[&Distributed]) -> Result<bool> {
        let unknown = Vec::from_iter(values.iter().filter(|value| value.facts.is_finite.get().is_none()));
        if !unknown.is_empty() {
            let lacks = |value: &&&Distributed| Word::any(value.blocks.iter().any(|block| !block.tensor.is_finite()));
            let all = self.control.round(&Vec::from_iter(unknown.iter().map(lacks)))?;
            unknown.iter().zip(all).for_each(|(value, any)| _ = value.facts.is_finite.set(any == 0));
        }
        Ok(values.iter().all(|value| value.facts.is_finite.get() == Some(&true)))
    }

    /// As [`Tensor::histogram`].
    pub(crate) fn histogram(&mut self, value: &Distributed, mode: usize, bins: usize) -> Result<Vec<u64>> {
        // Single precision is exact enough for planning, and halves the traffic.
        let (mut counts, own) = (vec![0f32; bins], value.originals(self.rank()));
        self.control.attempt(|| {
            own.iter().try_for_each(|block| {
                let entries = block.tensor.coordinates()?.with_modes(&[mode]);
                let along =
                    entries.moved(&[block.tensor.shape()[mode]], &[value.shape[mode]], &[block.origin[mode]])?;
                let own = Tensor::sparse(vec![value.shape[mode]], along).histogram(0, bins)?;
                counts.iter_mut().zip(own).for_each(|(count, own)| *count += own as f32);
                Ok(())
            })
        });
        if self.is_forecast() {
            let (sample, scale) = (Sample::foreseen(value, self.size()), bins as f64 / value.shape[mode] as f64);
            let bins_of = sample.indices[mode].iter().map(|&index| ((index as f64 * scale) as usize).min(bins - 1));
            bins_of.for_each(|bin| counts[bin] += sample.weight as f32);
        }
        self.control.combine("histogram", ReduceOp::Sum, &mut counts)?;
        Ok(counts.into_iter().map(|count| count as u64).collect())
    }

    /// The least free memory that any rank has, once those of a host have shared it. A forecast assumes plenty.
    pub(crate) fn free_memory(&mut self) -> Result<u64> {
        const PLENTY: u64 = 1 << 46;
        if self.is_forecast() {
            return Ok(PLENTY);
        }
        let hosts = &self.control.hosts;
        let neighbours = (0..self.size()).filter(|&rank| hosts.host(rank) == hosts.host(self.rank())).count();
        let free = memory::available();
        #[cfg(feature = "cuda")]
        let free = self.context.gpu.as_ref().and_then(|gpu| gpu.room().ok()).unwrap_or(free);
        let own = (free / neighbours as u64).min(PLENTY);
        Ok(PLENTY - self.control.round(&[Word::Max(PLENTY - own)])?[0])
    }

    /// The most that any rank gives.
    #[doc(hidden)]
    pub fn slowest(&mut self, time: Duration) -> Result<Duration> {
        Ok(Duration::from_nanos(self.control.round(&[Word::Max(time.as_nanos() as u64)])?[0]))
    }
}
