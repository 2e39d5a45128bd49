//! Counts and sums over all of a distributed tensor.

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::summary::root_of_squares;
use goalc_tensor::storage::summation::pairwise;
use goalc_tensor::{DType, Norm, Summary, Tensor};
use num_complex::Complex64;

use super::ranks::Ranks;
use super::value::Distributed;

impl Ranks {
    /// The shape, type, number of nonzeros, sum and norm.
    pub fn summary(&mut self, value: &Distributed) -> Result<Summary> {
        let tensors = || value.originals(self.post.rank()).iter().map(|block| &block.tensor);
        let (sum, norms): (Complex64, Vec<f64>) = (
            tensors().map(|tensor| tensor.sum()).sum(),
            tensors().map(|tensor| tensor.norm(Norm::Frobenius)).collect(),
        );
        let own = [sum.re, sum.im, root_of_squares(&norms, |&norm| norm)].map(f64::to_bits);
        let all: Vec<[f64; 3]> =
            self.post.share_numbers(Ok(own))?.into_iter().map(|own| own.map(f64::from_bits)).collect();
        let sum = pairwise(&all, &|&[re, im, _]| Complex64::new(re, im));
        let norm = root_of_squares(&all, |own| own[2]);
        let integer_sum = if value.dtype == DType::I64 { self.integer_sum(value)? } else { None };
        Ok(Summary::new(value.shape.clone(), value.dtype, self.nnz(value)?, sum, norm, integer_sum))
    }

    /// As [`Tensor::integer_sum`]. Each rank shares whether its own sum fits, and the two halves of that.
    fn integer_sum(&mut self, value: &Distributed) -> Result<Option<i128>> {
        let blocks = value.originals(self.post.rank());
        let own = blocks.iter().try_fold(0i128, |sum, block| sum.checked_add(block.tensor.integer_sum()?));
        let words = own.map_or([0; 3], |sum| [1, (sum >> 64) as u64, sum as u64]);
        Ok(self.post.share_numbers(Ok(words))?.into_iter().try_fold(0i128, |sum, [fits, high, low]| {
            sum.checked_add(i128::from(high) << 64 | i128::from(low)).filter(|_| fits == 1)
        }))
    }

    pub(crate) fn nnz(&mut self, value: &Distributed) -> Result<u64> {
        let own = value.originals(self.post.rank()).iter().map(|block| block.tensor.nnz()).sum();
        Ok(self.post.share_numbers(Ok([own]))?.iter().fold(0, |sum: u64, [own]| sum.saturating_add(*own)))
    }

    /// As [`Tensor::histogram`].
    pub(crate) fn histogram(&mut self, value: &Distributed, mode: usize, bins: usize) -> Result<Vec<u64>> {
        // Single precision is exact enough for planning, and halves the traffic.
        let mut counts = vec![0f32; bins];
        let counted = value.originals(self.post.rank()).iter().try_for_each(|block| {
            let entries = block.tensor.coordinates()?.with_modes(&[mode]);
            let along = entries.moved(&[block.tensor.shape()[mode]], &[value.shape[mode]], &[block.origin[mode]])?;
            let own = Tensor::sparse(vec![value.shape[mode]], along).histogram(0, bins)?;
            counts.iter_mut().zip(own).for_each(|(count, own)| *count += own as f32);
            Ok(())
        });
        self.post.agree(counted)?;
        self.post.combine(ReduceOp::Sum, &mut counts)?;
        Ok(counts.into_iter().map(|count| count as u64).collect())
    }

    /// The least free memory that any rank has, once those of a host have shared it.
    pub(crate) fn free_memory(&mut self) -> Result<u64> {
        let hosts = self.post.communicator.hosts();
        let neighbours = (0..self.size()).filter(|&rank| hosts.host(rank) == hosts.host(self.post.rank())).count();
        let all = self.post.share_numbers(Ok([memory::available() / neighbours as u64]))?;
        Ok(all.iter().fold(u64::MAX, |least, [own]| least.min(*own)))
    }

    /// The most that any rank gives.
    #[doc(hidden)]
    pub fn slowest(&mut self, time: std::time::Duration) -> Result<std::time::Duration> {
        let all = self.post.share_numbers(Ok([time.as_nanos() as u64]))?;
        Ok(std::time::Duration::from_nanos(all.iter().fold(0, |most, [own]| most.max(*own))))
    }
}
