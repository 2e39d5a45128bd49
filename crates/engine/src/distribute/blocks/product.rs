//! Operations that bring entries of several tensors together: divide the work, exchange, and compute.

use std::rc::Rc;

use goalc_base::Result;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::{Context, DType, Tensor};

use super::cost::Forecaster;
use super::division::Division;
use super::exchange::Exchange;
use super::grid::Grid;
use super::moving::FEW_ELEMENTS;
use super::shipment::Shipment;
use super::staging::Staging;
use super::survey::{Kind, Survey, Task};
use crate::distribute::block::{self, Block};
use crate::distribute::canvas::Canvas;
use crate::distribute::kept::Digest;
use crate::distribute::layout::Layout;
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::Flow;
use crate::distribute::value::Distributed;

/// Each rank does an operation on tensors that all ranks have, if it has at most so many points.
pub const REPEATED_POINTS: f64 = 65_536.0;

/// Computes one rank's block from those of the operands.
pub type Local<'a> = &'a (dyn Fn(&Context, &[Tensor]) -> Result<Tensor> + Sync);

#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// No operand is tiled.
    pub task: Task<'a>,
    pub dtype: DType,
    /// Results of a smaller magnitude are dropped.
    pub least: f64,
    /// Whether the result is an array.
    pub is_dense: bool,
    pub local: Local<'a>,
}

impl Operation<'_> {
    /// A rank's block of the result.
    fn block(&self, cx: &Context, operands: &[Block]) -> Result<Block> {
        let places = self.task.out.iter().filter_map(|&label| self.task.place(label));
        let origin = places.map(|(operand, mode)| operands[operand].origin[mode]).collect();
        Ok(Block {
            origin,
            tensor: (self.local)(cx, &Vec::from_iter(operands.iter().map(|block| block.tensor.clone())))?,
        })
    }

    /// The result, with about so many entries if it is a list.
    fn result(&self, layout: Option<Layout>, stored: f64, ranks: usize) -> Distributed {
        let (shape, holders) =
            (self.task.extents(self.task.out), layout.as_ref().map_or(ranks, |own| own.ranks() / own.copies()));
        match layout {
            Some(layout) if self.is_dense => Distributed::array(&shape, self.dtype, layout),
            layout => Distributed::list(&shape, self.dtype, layout, stored.max(1.0), holders),
        }
    }

    /// The most entries that the result can have, if an operand has all labels.
    fn most_entries(&self) -> f64 {
        let lists = self
            .task
            .operands
            .iter()
            .filter(|(value, labels)| value.is_list() && labels.len() == self.task.labels().len());
        let stored = lists.map(|(value, _)| value.size().stored as f64);
        match self.task.kind {
            Kind::Product => stored.fold(f64::INFINITY, f64::min),
            _ => stored.reduce(|a, b| a + b).unwrap_or(f64::INFINITY),
        }
    }
}

impl Ranks {
    pub(in crate::distribute) fn operate(&mut self, operation: &Operation) -> Result<Distributed> {
        let (task, size) = (&operation.task, self.size());
        let is_small = volume(&task.extents(&task.labels())) <= REPEATED_POINTS;
        if task.values().all(|value| value.is_everywhere(size)) && is_small {
            return self.in_whole_windows(operation, Layout::new().replicated(size));
        }
        let has_all_labels = |operand: &usize| task.operands[*operand].1.len() == task.labels().len();
        let lead =
            (0..task.operands.len()).filter(has_all_labels).find(|&own| !task.operands[own].0.is_everywhere(size));
        if let Some(result) = lead.map(|lead| self.where_it_lies(operation, lead)).transpose()?.flatten() {
            return Ok(result);
        }
        let (division, key) = self.divide_task(task)?;
        let result =
            self.run_division(operation, &division, key, division.forecast.results * division.grid.ranks() as f64)?;
        self.inspect([&result]).map(|()| result)
    }

    /// Computes without moving any operand, if all others lie as one does that has every label.
    fn where_it_lies(&mut self, operation: &Operation, lead: usize) -> Result<Option<Distributed>> {
        let (task, size) = (&operation.task, self.size());
        let (value, labels) = task.operands[lead];
        let others = || (0..task.operands.len()).filter(move |&other| other != lead).map(|other| task.operands[other]);
        if operation.is_dense && value.is_list() || self.wishes.strategy.is_some() {
            return Ok(None);
        }
        if let Some(grid) = value.layout.as_ref().and_then(|layout| Grid::of_layout(layout, labels)) {
            let stays = |&(other, labels): &(&Distributed, &[_])| {
                other.is_everywhere(size) || other.layout == Some(grid.layout(labels))
            };
            if !task.operands.iter().all(stays) {
                return Ok(None);
            }
            let survey = Survey::even(task);
            let forecaster = Forecaster::new(task, &survey, self.site());
            let division = Division::of_grid(&forecaster, grid.clone(), forecaster.forecast(&grid, false), None);
            let key = self.key(&task.signature(), task.values());
            return self.run_division(operation, &division, key, operation.most_entries()).map(Some);
        }
        match (task.kind, &value.layout) {
            _ if task.out.len() < labels.len() || operation.is_dense => Ok(None),
            (Kind::Product, _) if others().all(|(other, _)| other.is_everywhere(size)) => {
                self.by_blocks(operation, lead).map(Some)
            }
            (Kind::Elementwise, Some(layout)) if others().all(|(other, _)| other.layout == value.layout) => {
                self.in_whole_windows(operation, layout.clone()).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// An operation whose operands and result all have one layout.
    fn in_whole_windows(&mut self, operation: &Operation, layout: Layout) -> Result<Distributed> {
        let (rank, result) =
            (self.rank(), operation.result(Some(layout.clone()), operation.most_entries(), self.size()));
        self.foresee_passes(&result, operation.task.operands.len());
        self.fill(result, None, |cx| {
            let joined = |value: &Distributed| {
                let window = layout.window(rank, &value.shape);
                window.map(|window| block::joined(value.blocks.clone(), &window, value.dtype, false)).transpose()
            };
            let operands: Option<Vec<Block>> = operation.task.values().map(joined).collect::<Result<_>>()?;
            operands.iter().map(|operands| operation.block(&cx.clone().drop_below(operation.least), operands)).collect()
        })
    }

    /// Multiplies each block of a list by factors that every rank has, entry by entry.
    fn by_blocks(&mut self, operation: &Operation, lead: usize) -> Result<Distributed> {
        let (task, rank) = (&operation.task, self.rank());
        let (value, labels) = task.operands[lead];
        let place = |mode: usize| task.out.iter().position(|&label| label == labels[mode]);
        let layout =
            value.layout.as_ref().and_then(|layout| layout.mapped(|mode, rule| Some((place(mode)?, rule.clone()))));
        let result = operation.result(layout, operation.most_entries(), self.size());
        self.foresee_passes(&result, 2);
        self.fill(result, None, |cx| {
            let of_block = |block: &Block| {
                let part = |(operand, (other, own)): (usize, &(&Distributed, &[_]))| {
                    let window = Vec::from_iter(
                        own.iter().filter_map(|&label| task.mode(lead, label)).map(|mode| block.window()[mode].clone()),
                    );
                    let whole = if operand == lead { Some(block.clone()) } else { other.own_block(rank)? };
                    Ok(whole.map(|whole| whole.cropped(&window)).transpose()?.flatten().expect("a block is not empty"))
                };
                let operands = task.operands.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
                operation.block(&cx.clone().drop_below(operation.least), &operands)
            };
            value.blocks.iter().map(of_block).collect()
        })
    }

    /// How to divide a task, and the key under which that is kept.
    pub(in crate::distribute) fn divide_task(&mut self, task: &Task) -> Result<(Rc<Division>, Option<Digest>)> {
        self.inspect(task.values())?;
        let key = self.key(&task.signature(), task.values());
        if let Some(division) = self.find(key) {
            return Ok((division, key));
        }
        let (samples, _span) = (self.samples(&Vec::from_iter(task.values()))?, self.control.trace.span("divide"));
        let survey = Survey::new(task, samples, self.size());
        let division = Division::choose(&Forecaster::new(task, &survey, self.site()), self.wishes);
        Ok((self.keep(key, division, 0), key))
    }

    /// Runs a divided operation, whose ranks compute about so many entries in all.
    fn run_division(
        &mut self,
        operation: &Operation,
        division: &Division,
        key: Option<Digest>,
        entries: f64,
    ) -> Result<Distributed> {
        let (Operation { task, dtype, least, .. }, Division { grid, staging, .. }) = (*operation, division);
        let (shape, has_terms) = (task.extents(task.out), grid.terms(task.out) > 1);
        let stages_add = staging.is_some_and(|staging| !task.out.contains(&staging.label));
        let cx = self.context.clone().drop_below(if has_terms || stages_add { 0.0 } else { least });
        let window = grid.layout(task.out).window(self.rank(), &shape);
        // Stages of a dense result are put together at once, so that it is never held twice.
        let is_put_together = stages_add || staging.is_some() && operation.is_dense;
        let (mut blocks, mut canvas) = (Vec::new(), None::<Canvas>);
        let mut kernel = |operands: &[Block]| {
            let block = operation.block(&cx, operands)?;
            match (&mut canvas, &window) {
                (Some(canvas), _) => canvas.put(&block),
                (None, Some(window)) if is_put_together => {
                    canvas.insert(Canvas::beside(&block, window.clone(), dtype, true)?).put(&block)
                }
                _ => {
                    blocks.push(block);
                    Ok(())
                }
            }
        };
        let (operands, has_halo) = self.placed_operands(&task, division)?;
        let moves = has_halo
            || operands
                .iter()
                .zip(&division.targets)
                .any(|(value, target)| !Shipment { value, target, adds: false }.stays(self.size()));
        if let Some((array, label)) = division.halo.zip(task.gathered_label()).filter(|_| has_halo) {
            let [list, array_operand] =
                [1 - array, array].map(|operand| (&operands[operand], task.operands[operand].1));
            if let Some(mut pair) = self.with_halo(list, array_operand, label)? {
                pair.rotate_left(1 - array);
                let _span = self.control.trace.span("kernel");
                self.control.attempt(|| kernel(&pair));
                pair.into_iter().for_each(|block| self.recycle(block.tensor));
            }
            self.foresee(division.forecast.kernels());
        } else {
            let shipments =
                operands.iter().zip(&division.targets).map(|(value, target)| Shipment { value, target, adds: false });
            let exchange = Exchange {
                flow: Flow::Multiply,
                shipments: &Vec::from_iter(shipments),
                rounds: staging.filter(|staging| staging.is_forced).map_or(1, |staging| staging.rounds),
                nanoseconds: division.forecast.kernels(),
            };
            self.exchange(&exchange, &task.signature(), &|ranks| ranks.filters(&task, division), &mut kernel)?;
        }
        drop(operands);

        let what = (moves || task.kind == Kind::Product).then(|| describe(&task, division, has_halo));
        blocks.extend(canvas.map(Canvas::finish));
        if !has_terms {
            let result = operation.result(Some(division.result.clone()), entries, self.size());
            let pruned =
                |cx: &Context, block: Block| Ok(block.with(cx.clone().drop_below(least).prune(&block.tensor)?));
            return self.fill(result, what, |cx| match stages_add {
                true => blocks.into_iter().map(|block| pruned(cx, block)).collect(),
                false => Ok(blocks),
            });
        }
        if volume(&shape) <= FEW_ELEMENTS {
            return self.allreduce(&shape, dtype, &blocks, least, what);
        }
        let mut terms = operation.result(Some(grid.layout(task.out)), entries, self.size());
        if terms.is_list() {
            terms.estimate.stored =
                terms.estimate.stored.max(entries.min(volume(&shape) * grid.terms(task.out) as f64) as u64);
        }
        let terms = self.fill(terms, what, |_| Ok(blocks))?;
        let sum = self.summed(&terms, &division.result, least, key, Some("sum of partial results".into()));
        self.release(terms);
        sum
    }

    /// The operands, and whether one is fetched as a halo. A list that only changes hands is moved first, if it is the
    /// only one: the copy then serves its next use too.
    fn placed_operands(&mut self, task: &Task, division: &Division) -> Result<(Vec<Distributed>, bool)> {
        let lists = Vec::from_iter(task.values().filter(|value| value.is_list()));
        let is_sparse = |value: &&Distributed| value.facts.census.get().is_some_and(|census| census.dense == 0);
        let has_halo =
            division.halo.is_some() && lists.iter().all(is_sparse) && !self.is_forecast() && !self.computes_on_gpu();
        let may_keep = self.reuses() && self.transit.is_none();
        let place = |(value, target): (&Distributed, &super::route::Target)| {
            let changes_hands =
                target.layout.copies() == 1 && target.stages.is_none() && !value.is_everywhere(self.size());
            match value.is_list() {
                true if has_halo || may_keep && changes_hands && lists.len() == 1 => self.placed(value, &target.layout),
                false if may_keep && changes_hands => self.placed(value, &target.layout),
                _ => Ok(value.clone()),
            }
        };
        Ok((task.values().zip(&division.targets).map(place).collect::<Result<_>>()?, has_halo))
    }
}

fn describe(task: &Task, Division { grid, strategy, staging, .. }: &Division, has_halo: bool) -> String {
    let mut what = match task.kind {
        Kind::Product if has_halo => format!("product on {grid}, with a halo"),
        Kind::Product => format!("product on {grid}, {strategy}"),
        _ => format!("elementwise on {grid}"),
    };
    if let Some(Staging { label, count, rounds, .. }) = staging {
        what += &format!(", in {count} stages{}", if task.out.contains(label) { "" } else { " of the sum" });
        what.extend((*rounds > 1).then(|| format!(" and {rounds} rounds")));
    }
    what
}
