//! Sweeps on ranks. One index is cut into ranges, and each rank gets all that its range needs.

use goalc_base::Result;
use goalc_tensor::kernel::operand::result_shape;
use goalc_tensor::kernel::sweep::{Constant, Formula, Reduction, Step, Sweep};
use goalc_tensor::{Label, Tensor};

use super::block::Block;
use super::layout::{Layout, Rule, even_edges};
use super::ranks::Ranks;
use super::value::Distributed;

type Operands<'a> = [(&'a Distributed, &'a [Label])];

/// A label, and where each rank's range of it starts.
struct Cut {
    label: Label,
    edges: Vec<u64>,
}

impl Ranks {
    pub(crate) fn sweep(&mut self, sweep: &Sweep, operands: &Operands, out: &[Label]) -> Result<Distributed> {
        let shape =
            result_shape(&Vec::from_iter(operands.iter().map(|(value, labels)| (value.shape(), *labels))), out)?;
        // Cutting an index of the result leaves nothing to combine.
        let cut = self.cut_among(operands, &|label| out.is_empty() || out.contains(&label));
        let pieces = self.pieces(operands, cut.as_ref())?;
        let pieces = Vec::from_iter(pieces.iter().zip(operands).map(|(piece, (_, labels))| (piece, *labels)));
        let Some(Cut { label, edges }) = cut else {
            let whole = self.context.sweep(sweep, &pieces, out).map(|tensor| vec![Block::whole(tensor)]);
            return self.settle(&shape, sweep.dtype, Some(Layout::new().replicated(self.size())), whole);
        };
        let start = edges[self.post.rank()];
        if let Some(mode) = out.iter().position(|&own| own == label) {
            let origin = Vec::from_iter(out.iter().map(|&own| if own == label { start } else { 0 }));
            let own = self.context.sweep(sweep, &pieces, out).map(|tensor| vec![Block { origin, tensor }]);
            return self.settle(&shape, sweep.dtype, Some(Layout::new().edges(mode, edges)), own);
        }

        // A scalar is reduced from one value for each rank at which any point takes part.
        let ones = Formula { steps: vec![Step::Constant(Constant::ONE)] };
        let counting = Sweep { formula: ones, reduction: Reduction::Sum, otherwise: Constant::ZERO, ..sweep.clone() };
        let is_empty = start == edges[self.post.rank() + 1];
        let takes_part = match sweep.conditions {
            0 => Ok(Tensor::scalar(i64::from(!is_empty))),
            _ => self.context.sweep(&counting, &pieces, &[]),
        };
        let [values, takes_part] =
            [self.context.sweep(sweep, &pieces, &[]), takes_part].map(|own| self.of_each_rank(own, sweep));
        let last = Sweep { formula: Formula::identity(), conditions: 1, ..sweep.clone() };
        let total = self.context.sweep(&last, &[(&values?, &[0]), (&takes_part?, &[0])], &[])?;
        self.replicated(total)
    }

    /// The label whose cut leaves the least to be copied to every rank. Edges that an operand has already are kept.
    fn cut_among(&self, operands: &Operands, is_allowed: &dyn Fn(Label) -> bool) -> Option<Cut> {
        let holders = |label: Label| operands.iter().filter(move |(_, labels)| labels.contains(&label));
        let is_diagonal =
            |label: Label| holders(label).any(|(_, own)| own.iter().filter(|&&other| other == label).count() > 1);
        let all = operands.iter().flat_map(|(value, labels)| labels.iter().copied().zip(value.shape.iter().copied()));
        let allowed = all.filter(|&(label, extent)| extent > 1 && is_allowed(label) && !is_diagonal(label));
        let shared = |label: Label| holders(label).map(|(value, _)| value.totals.stored).fold(0, u64::saturating_add);
        let edges_of = |label: Label| {
            holders(label).find_map(|(value, labels)| {
                let layout = value.layout.as_ref().filter(|layout| layout.ranks() == self.size())?;
                layout.cuts().find_map(|(mode, rule)| match rule {
                    Rule::Edges(edges) if labels[mode] == label && edges.len() == self.size() + 1 => {
                        Some(edges.clone())
                    }
                    _ => None,
                })
            })
        };
        let merit = |&(label, extent): &(Label, u64)| {
            (extent.min(self.size() as u64), shared(label), edges_of(label).is_some())
        };
        let (label, extent) = allowed.rev().max_by_key(merit)?;
        Some(Cut { label, edges: edges_of(label).unwrap_or_else(|| even_edges(0..extent, self.size())) })
    }

    /// This rank's part of each operand that has the label, and the whole of the others.
    fn pieces(&mut self, operands: &Operands, cut: Option<&Cut>) -> Result<Vec<Tensor>> {
        let piece = |&(value, labels): &(&Distributed, &[Label])| {
            let Some((mode, cut)) = cut.and_then(|cut| Some((labels.iter().position(|&own| own == cut.label)?, cut)))
            else {
                return self.gather(value);
            };
            let own =
                self.redistribute(value, &Layout::new().edges(mode, cut.edges.clone()))?.own_block(self.post.rank());
            self.post.agree(own).map(|block| block.expect("every rank is in the layout").tensor)
        };
        operands.iter().map(piece).collect()
    }

    /// The vector of all ranks' scalars.
    fn of_each_rank(&mut self, own: Result<Tensor>, sweep: &Sweep) -> Result<Tensor> {
        let vector = own.and_then(|own| self.context.broadcast((&own.cast(sweep.dtype)?, &[]), &[0], &[1]));
        let block = vector.map(|tensor| vec![Block { origin: vec![self.post.rank() as u64], tensor }]);
        let all = self.settle(&[self.size() as u64], sweep.dtype, None, block)?;
        self.gather(&all)
    }
}
