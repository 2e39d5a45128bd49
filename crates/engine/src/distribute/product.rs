//! Operations that bring entries of several tensors together: survey, divide, exchange and compute.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::kernel::operand::result_shape;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::views::picked;
use goalc_tensor::{Context, DType, Label, Tensor};

use super::block::{self, Block, first_modes};
use super::division::{Division, DivisionRequest};
use super::exchange::{Exchange, Filters};
use super::forecast::Forecaster;
use super::layout::Layout;
use super::memo::Key;
use super::post::Post;
use super::ranks::Ranks;
use super::route::{Filter, Target};
use super::staging::Staging;
use super::survey::{Kind, Survey, Task};
use super::value::Distributed;

/// Each rank does an operation on tensors that all ranks have, if it has at most so many points.
pub const REPEATED_POINTS: f64 = 65_536.0;
/// The flags of a filter may take this share of the bytes that it filters.
const FILTER_BYTES: f64 = 0.15;
/// With so many of the other operand's entries for each coordinate, hardly any is missing.
const CROWDED: f64 = 8.0;

/// Computes one rank's block from those of the operands.
pub type Local<'a> = &'a (dyn Fn(&Context, &[Tensor]) -> Result<Tensor> + Sync);

impl Ranks {
    /// The einsum of two tensors, as [`Context::contract`] has it.
    pub fn contract(
        &mut self,
        a: (&Distributed, &[Label]),
        b: (&Distributed, &[Label]),
        out: &[Label],
    ) -> Result<Distributed> {
        self.product(&[a, b], out, &[], 0.0)
    }

    /// An einsum of any number of operands, without results below `least`. Cutting `unwanted` labels will cost later.
    pub(crate) fn product(
        &mut self,
        operands: &[(&Distributed, &[Label])],
        out: &[Label],
        unwanted: &[Label],
        least: f64,
    ) -> Result<Distributed> {
        result_shape(&Vec::from_iter(operands.iter().map(|(value, labels)| (value.shape(), *labels))), out)?;
        let dtype = operands.iter().fold(operands[0].0.dtype, |dtype, (value, _)| dtype.promote(value.dtype));
        let plain = operands.iter().map(|&(value, labels)| self.diagonal(value, labels)).collect::<Result<Vec<_>>>()?;
        let operands: Vec<_> = plain.iter().map(|(value, labels)| (value, &labels[..])).collect();
        let task = Task { kind: Kind::Product, operands: &operands, out, unwanted };
        if operands.iter().any(|(value, _)| value.totals.stored == 0) {
            return Ok(Distributed::zeros(&task.extents(out), dtype));
        }
        self.operate(&task, dtype, least, &|cx, tensors| {
            let all: Vec<_> = tensors.iter().zip(&plain).map(|(tensor, (_, labels))| (tensor, &labels[..])).collect();
            match all[..] {
                [only] => cx.reduce(only, out),
                [a, b] => cx.contract(a, b, out),
                _ => cx.fused(all[0], &all[1..], out),
            }
        })
    }

    fn diagonal(&mut self, value: &Distributed, labels: &[Label]) -> Result<(Distributed, Vec<Label>)> {
        let modes = first_modes(labels);
        if modes.len() == labels.len() {
            return Ok((value.clone(), labels.to_vec()));
        }
        let layout = value.layout.clone().filter(|_| value.is_everywhere(self.size()));
        let blocks = if layout.is_some() { &value.blocks[..] } else { value.originals(self.post.rank()) };
        let blocks = blocks.iter().filter_map(|block| block.diagonal(labels).transpose()).collect();
        Ok((self.settle(&picked(&value.shape, &modes), value.dtype, layout, blocks)?, picked(labels, &modes)))
    }

    /// Combines tensors of one shape, where they lie if they lie alike.
    pub(super) fn zip(&mut self, values: &[&Distributed], dtype: DType, local: Local) -> Result<Distributed> {
        let labels: Vec<Label> = (0..values[0].shape.len() as Label).collect();
        let operands: Vec<_> = values.iter().map(|&value| (value, &labels[..])).collect();
        let task = Task { kind: Kind::Elementwise, operands: &operands, out: &labels, unwanted: &[] };
        match &values[0].layout {
            Some(layout)
                if layout.copy_offsets().len() == 1 && values.iter().all(|value| value.layout == values[0].layout) =>
            {
                self.in_place(&task, layout.clone(), dtype, 0.0, local)
            }
            _ => self.operate(&task, dtype, 0.0, local),
        }
    }

    /// An operation whose operands and result all have one layout.
    fn in_place(&mut self, task: &Task, layout: Layout, dtype: DType, least: f64, local: Local) -> Result<Distributed> {
        let (rank, shape, cx) = (self.post.rank(), task.extents(task.out), self.context.clone().drop_below(least));
        let of_window = |window: Vec<_>| {
            let joined = |(value, _): &(&Distributed, _)| {
                let window = layout.window(rank, &value.shape).unwrap_or_default();
                block::joined(value.blocks.clone(), &window, value.dtype, false).map(|block| block.tensor)
            };
            let tensor = local(&cx, &task.operands.iter().map(joined).collect::<Result<Vec<_>>>()?)?;
            Ok(Block { origin: super::layout::origin(&window), tensor })
        };
        let blocks = layout.window(rank, &shape).into_iter().map(of_window).collect();
        self.settle(&shape, dtype, Some(layout), blocks)
    }

    fn request(&self, task: &Task) -> DivisionRequest {
        DivisionRequest { task: task.signature(), site: self.site(), wishes: self.wishes }
    }

    pub(super) fn divide_task(&mut self, task: &Task) -> Result<Rc<Division>> {
        let operands = task.operands.iter().map(|&(value, _)| value);
        let key = self.divisions.as_ref().map(|_| Key::new(self.request(task), operands));
        if let Some((memo, key)) = self.divisions.as_ref().zip(key.as_ref())
            && let Some(division) = memo.find(&mut self.post, key)?
        {
            return Ok(division.clone());
        }
        let site = self.site();
        let survey = Survey::take(&mut self.post, task, site.ranks)?;
        let division = Rc::new(Division::choose(&Forecaster::new(task, &survey, site), self.wishes));
        self.divisions.iter_mut().zip(key).for_each(|(memo, key)| memo.keep(key, division.clone()));
        Ok(division)
    }

    pub(super) fn operate(&mut self, task: &Task, dtype: DType, least: f64, local: Local) -> Result<Distributed> {
        let (shape, before) = (task.extents(task.out), self.accounts.clone());
        if task.operands.iter().all(|(value, _)| value.is_everywhere(self.size()))
            && volume(&task.extents(&task.labels())) <= REPEATED_POINTS
        {
            return self.in_place(task, Layout::new().replicated(self.size()), dtype, least, local);
        }
        let division = self.divide_task(task)?;
        let has_terms = division.grid.terms(task.out) > 1;
        let forced = division.staging.filter(|staging| staging.is_forced);
        let stages_add = forced.is_some_and(|staging| !task.out.contains(&staging.label));
        let cx = self.context.clone().drop_below(if has_terms || stages_add { 0.0 } else { least });
        // A dense result is kept in one block, which no later step then has to join.
        let is_dense = least == 0.0 && task.operands.iter().all(|(value, _)| value.is_dense());
        let window = division.grid.layout(task.out).window(self.post.rank(), &shape);
        let computing = AtomicU64::new(0);
        let places: Vec<_> = task.out.iter().filter_map(|&label| task.place(label)).collect();
        let kernel = |blocks: &[Block]| {
            let (start, tensors) = (Instant::now(), Vec::from_iter(blocks.iter().map(|block| block.tensor.clone())));
            let tensor = local(&cx, &tensors)?;
            computing.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
            Ok(Block { origin: places.iter().map(|&(operand, mode)| blocks[operand].origin[mode]).collect(), tensor })
        };
        let exchange = Exchange {
            name: if task.kind == Kind::Product { "multiply" } else { "combine" },
            shipments: task.operands.iter().map(|operand| operand.0).zip(&division.targets).collect(),
            adds: false,
            filters: Some(Filters {
                product: self.request(task),
                find: &|post| (0..task.operands.len()).map(|operand| filter(post, task, &division, operand)).collect(),
            }),
            kernel: &kernel,
            nanoseconds: division.forecast.kernels(),
            rounds: forced.map_or(1, |staging| staging.rounds),
            window: window.filter(|_| stages_add || forced.is_some() && is_dense),
            room: self.transit,
        };
        let blocks = self.exchange(&exchange, true)?;
        let mut result = self.settle(&shape, dtype, (!has_terms).then(|| division.result.clone()), Ok(blocks))?;
        if has_terms {
            result = self.deliver(&result, division.result.clone(), Some(least), true)?;
        } else if stages_add && least > 0.0 {
            result = self.map(&result, dtype, &|cx, tensor| cx.clone().drop_below(least).prune(tensor))?;
        }
        let mut what = match task.kind {
            Kind::Product => format!("product on {}, {}", division.grid, division.strategy),
            _ => format!("elementwise on {}", division.grid),
        };
        if let Some(Staging { count, rounds, .. }) = division.staging {
            what += &format!(", in {count} stages{}", if stages_add { " of the sum" } else { "" });
            what.extend((rounds > 1).then(|| format!(" and {rounds} rounds")));
        }
        self.remarks.note(what, &before, &self.accounts);
        if let Some(ranks) = self.planned_ranks.filter(|_| task.kind == Kind::Product) {
            self.project(task, &result, ranks, computing.into_inner())?;
        }
        Ok(result)
    }
}

/// Finds out which of an operand's entries each of its copies will use, if that may be worth its cost.
fn filter(post: &mut Post, task: &Task, division: &Division, operand: usize) -> Result<Option<Filter>> {
    let (load, copies) = (division.forecast.loads[operand], division.targets[operand].layout.copy_offsets().len());
    if !task.joins() || copies == 1 || task.operands[1 - operand].0.totals.dense > 0 {
        return Ok(None);
    }
    let (other, other_labels) = task.operands[1 - operand];
    let (coordinates, entries) =
        (volume(&picked(&other.shape, &task.shared_modes(1 - operand))), other.totals.stored as f64);
    let bits = (coordinates.min(8.0 * entries).log2().ceil() as u32).clamp(6, 32);
    let is_crowded = entries / copies as f64 > CROWDED * coordinates && !load.is_banded;
    if is_crowded || 2.0 * (copies << bits) as f64 / 8.0 > FILTER_BYTES * load.received_bytes {
        return Ok(None);
    }
    let mut foreign = division.grid.clone();
    foreign.0.retain(|cut| task.mode(operand, cut.label).is_none());
    let (by_copy, keys) = (Target::new(foreign.layout(other_labels)), task.shared_keys(1 - operand, bits));
    let mut filter = Filter::new(task.shared_keys(operand, bits), bits, copies);
    let marked = other.originals(post.rank()).iter().try_for_each(|block| {
        filter.want(&by_copy.slots(block)?, &block.keys(&keys)?);
        Ok(())
    });
    post.defer(marked);
    post.combine(ReduceOp::Or, &mut filter.flags)?;
    Ok(Some(filter))
}
