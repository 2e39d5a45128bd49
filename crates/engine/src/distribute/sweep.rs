//! Sweeps on ranks. One index is cut into ranges, and each rank gets all that its range needs.

use goalc_base::Result;
use goalc_tensor::kernel::operand::result_shape;
use goalc_tensor::kernel::sweep::{Constant, Formula, Reduction, Step, Sweep};
use goalc_tensor::{Context, Label, Tensor};

use super::block::Block;
use super::layout::{self, Layout, Rule, even_edges};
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
        let plain = operands.iter().map(|(value, _)| self.untiled(value)).collect::<Result<Vec<_>>>()?;
        let operands = &Vec::from_iter(plain.iter().zip(operands).map(|(value, (_, labels))| (value, *labels)));
        // Cutting an index of the result leaves nothing to combine.
        let (cut, rank) = (self.cut_among(operands, &|label| out.is_empty() || out.contains(&label)), self.rank());
        let pieces = self.pieces(operands, cut.as_ref())?;
        let pieces = Vec::from_iter(pieces.iter().zip(operands).map(|(piece, (_, labels))| (piece, *labels)));
        plain.iter().for_each(|value| self.foresee_passes(value, 1));
        let (everywhere, size) = (Layout::new().replicated(self.size()), self.size());
        let result =
            |layout: Layout| match out.is_empty() || plain.iter().all(Distributed::is_dense) && sweep.conditions == 0 {
                true => Distributed::array(&shape, sweep.dtype, layout),
                false => Distributed::list(&shape, sweep.dtype, Some(layout), f64::INFINITY, size),
            };
        let mode = cut.as_ref().and_then(|cut| out.iter().position(|&own| own == cut.label));
        let Some(Cut { edges, .. }) = cut.as_ref().filter(|_| mode.is_none()) else {
            let layout = cut.zip(mode).map_or(everywhere, |(cut, mode)| Layout::new().edges(mode, cut.edges));
            let origin = layout::origin(&layout.window(rank, &shape).unwrap_or_default());
            let swept = self
                .fill(result(layout), None, |cx| Ok(vec![Block { origin, tensor: cx.sweep(sweep, &pieces, out)? }]))?;
            return self.inspect([&swept]).map(|()| swept);
        };

        // A scalar is reduced from one value for each rank at which any point takes part.
        let ones = Formula { steps: vec![Step::Constant(Constant::ONE)] };
        let counting = Sweep { formula: ones, reduction: Reduction::Sum, otherwise: Constant::ZERO, ..sweep.clone() };
        let values = self.of_each_rank(sweep, |cx| cx.sweep(sweep, &pieces, &[]))?;
        let takes_part = self.of_each_rank(sweep, |cx| match sweep.conditions {
            0 => Ok(Tensor::scalar(i64::from(edges[rank] < edges[rank + 1]))),
            _ => cx.sweep(&counting, &pieces, &[]),
        })?;
        let last = Sweep { formula: Formula::identity(), conditions: 1, ..sweep.clone() };
        self.fill(result(everywhere), None, |cx| {
            Ok(vec![Block::whole(cx.sweep(&last, &[(&values, &[0]), (&takes_part, &[0])], &[])?)])
        })
    }

    /// The label whose cut leaves the least to be copied to every rank. Edges that an operand has already are kept.
    fn cut_among(&self, operands: &Operands, is_allowed: &dyn Fn(Label) -> bool) -> Option<Cut> {
        let holders = |label: Label| operands.iter().filter(move |(_, labels)| labels.contains(&label));
        let is_diagonal =
            |label: Label| holders(label).any(|(_, own)| own.iter().filter(|&&other| other == label).count() > 1);
        let all = operands.iter().flat_map(|(value, labels)| labels.iter().copied().zip(value.shape.iter().copied()));
        let allowed = all.filter(|&(label, extent)| extent > 1 && is_allowed(label) && !is_diagonal(label));
        let shared = |label: Label| holders(label).map(|(value, _)| value.size().stored).fold(0, u64::saturating_add);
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
                return self.whole(value);
            };
            let (placed, rank) = (self.placed(value, &Layout::new().edges(mode, cut.edges.clone()))?, self.rank());
            let own = self.control.attempt(|| placed.own_block(rank)).flatten();
            Ok(own.map_or_else(|| Tensor::zeros(&value.shape, value.dtype), |block| block.tensor))
        };
        operands.iter().map(piece).collect()
    }

    /// The vector of all ranks' scalars.
    fn of_each_rank(&mut self, sweep: &Sweep, own: impl FnOnce(&Context) -> Result<Tensor>) -> Result<Tensor> {
        let (rank, size) = (self.rank() as u64, self.size() as u64);
        let vector = Distributed::array(&[size], sweep.dtype, Layout::new().edges(0, (0..=size).collect()));
        let vector = self.fill(vector, None, |cx| {
            Ok(vec![Block {
                origin: vec![rank],
                tensor: cx.broadcast((&own(cx)?.cast(sweep.dtype)?, &[]), &[0], &[1])?,
            }])
        })?;
        self.whole(&vector)
    }
}
