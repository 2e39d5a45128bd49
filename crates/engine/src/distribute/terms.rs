//! Work that each rank does by itself on whole tensors, and the sum of what they get.

use goalc_base::Result;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::{Context, DType, Tensor};

use super::block::Block;
use super::blocks::moving::FEW_ELEMENTS;
use super::layout::Layout;
use super::ranks::Ranks;
use super::value::Distributed;

impl Ranks {
    /// Runs this rank's share of some work, with a context that counts it. None if the rank has failed.
    pub(crate) fn alone<T>(&mut self, what: String, work: impl FnOnce(&Context) -> Result<T>) -> Result<Option<T>> {
        let (context, _span) = (&self.context, self.control.trace.span("kernel"));
        let outcome = self.control.attempt(|| work(context));
        self.control.note_step(Some(what), self.context.multiply_adds());
        self.control.confirm().map(|()| outcome)
    }

    /// The sum of one term from each rank. It is an array if it `is_dense`, and a list of about so many `entries` if not.
    pub(crate) fn sum_of_terms(
        &mut self,
        own: Option<Tensor>,
        (shape, dtype): (&[u64], DType),
        is_dense: bool,
        entries: f64,
    ) -> Result<Distributed> {
        let (everywhere, what) = (Layout::new().replicated(self.size()), Some("sum of partial results".to_owned()));
        let blocks = || own.iter().map(|term| term.untiled().map(Block::whole)).collect::<Result<Vec<_>>>();
        if volume(shape) <= FEW_ELEMENTS {
            let blocks = self.control.attempt(blocks).unwrap_or_default();
            return self.allreduce(shape, dtype, &blocks, 0.0, what);
        }
        let terms = match is_dense {
            true => Distributed::array(shape, dtype, everywhere),
            false => Distributed::list(shape, dtype, None, entries.max(1.0), self.size()),
        };
        let terms = self.fill(terms, None, |_| blocks())?;
        let layout = if is_dense { self.even_layout(&self.ones(shape, dtype)) } else { self.even_layout(&terms) }?;
        self.summed(&terms, &layout, 0.0, None, what)
    }
}
