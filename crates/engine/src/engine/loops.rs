//! Runs one stage: its loops, the tasks in each, and the putting together of its results.
//!
//! The planner sizes blocks for entries that are spread about evenly. An iteration that runs out of memory all the
//! same, as one with a hub does, is run again in halves.

use std::ops::Range;

use goalc_base::{ErrorKind, Result};
use goalc_planner::ir::graph::Node;
use goalc_planner::plan::mirror::symmetry;
use goalc_planner::plan::stage::{Action, Stage, Task};
use goalc_planner::plan::{Observed, Steps};
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::memory::budget::CallLimit;
use goalc_tensor::storage::tensor::SPARSE_BELOW;

use super::backend::Backend;
use super::operation::perform;
use super::partial_sums::{Filled, PartialSums};

/// Estimates of tiny sparse tensors can be far out, and the process has this much to spare under any limit.
const ALWAYS_ALLOWED: u64 = 64 << 10;
/// How often the blocks of one planned iteration may be halved. Past that, planning again is quicker.
const MAX_HALVINGS: usize = 64;

/// The memory that a stage starts with.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room {
    /// The bytes that earlier stages' results take.
    pub held: u64,
    /// The bytes that the stage may take, if the plan has a budget to keep.
    pub free: Option<u64>,
}

impl Room {
    /// Limits the next operation to what is left once the stage holds so many bytes.
    pub fn apply(self, backend: &mut impl Backend, held: u64) {
        CallLimit::report_held(self.held + held);
        backend.limit(self.free.map(|free| free.saturating_sub(held).max(ALWAYS_ALLOWED)));
    }
}

/// A stage's run. Results that are planned dense, and prove so, are filled in place; the rest are joined as each loop ends.
pub(super) struct StageRun<'a, B: Backend> {
    backend: &'a mut B,
    steps: &'a Steps,
    stage: &'a Stage,
    wholes: &'a [Option<B::Value>],
    room: Room,
    /// The iterations to run, numbered with the innermost loop fastest; all if none.
    slices: Option<&'a [Range<u64>]>,
    ranges: Vec<Range<u64>>,
    /// Each task's value, and the bytes that it adds.
    values: Vec<Option<(B::Value, u64)>>,
    /// For each root, its dense result, once a piece has been added to that.
    filled: Vec<Option<Filled<B::Value>>>,
    /// How many pieces have been added to those. An iteration that has added any cannot be run again.
    pieces_added: u64,
    mirrored_loop: Option<usize>,
    /// Within the outer of two mirrored loops, the one trip that the inner makes.
    inner_trip: u64,
    /// The values of mirrored tasks, kept for the opposite pair of blocks.
    images: Vec<(usize, B::Value)>,
    /// The bytes of the values and of the pieces that wait to be joined.
    held: u64,
    observed: Observed,
}

/// For each root, its part within the current blocks. None means zeros, or that it is filled in place.
type Parts<V> = Vec<Option<V>>;

impl<'a, B: Backend> StageRun<'a, B> {
    pub fn new(backend: &'a mut B, steps: &'a Steps, stage: &'a Stage, wholes: &'a [Option<B::Value>]) -> Self {
        let (values, filled) = (vec![None; stage.tasks.len()], stage.roots.iter().map(|_| None).collect());
        let observed = Observed { tasks: vec![(0, 0); stage.tasks.len()], ..Observed::default() };
        Self {
            backend,
            steps,
            stage,
            wholes,
            room: Room::default(),
            slices: None,
            ranges: Vec::new(),
            values,
            filled,
            pieces_added: 0,
            mirrored_loop: stage.mirrored_loop(),
            inner_trip: 0,
            images: Vec::new(),
            held: 0,
            observed,
        }
    }

    /// The value of each root.
    pub fn run(mut self, room: Room, slices: Option<&'a [Range<u64>]>) -> Result<(Vec<B::Value>, Observed)> {
        (self.room, self.slices) = (room, slices);
        let mut results = Vec::new();
        for (root, part) in self.body(0)?.into_iter().enumerate() {
            let (task, node) = self.root(root);
            let value = match self.filled[root].take() {
                Some(filled) => filled.total(self.backend, part)?,
                None => part,
            };
            let value = value.map_or_else(|| self.backend.zeros(node.shape(), node.dtype, false), Ok)?;
            results.push(if node.drops && self.is_partial(task) { self.backend.prune(&value)? } else { value });
        }
        Ok((results, self.observed))
    }

    fn root(&self, root: usize) -> (&'a Task, &'a Node) {
        let task = &self.stage.tasks[self.stage.roots[root]];
        (task, &self.steps.graph[task.node])
    }

    /// Whether a root's pieces are terms of a sum, whose small entries may add up to large ones.
    fn is_partial(&self, task: &Task) -> bool {
        task.binding[..self.steps.graph[task.node].order].iter().flatten().count() < task.depth
    }

    fn set_limit(&mut self) {
        let filled_bytes: u64 = self.filled.iter().flatten().map(|filled| filled.bytes(self.backend)).sum();
        self.room.apply(self.backend, self.held + filled_bytes);
    }

    /// Where a task's piece lies in its node, given the loops that have been entered.
    fn block(&self, task: &Task) -> impl Iterator<Item = Range<u64>> {
        let range = |(bound, &extent): (&Option<u8>, &u64)| {
            bound.and_then(|along| self.ranges.get(usize::from(along)).cloned()).unwrap_or(0..extent)
        };
        task.binding.iter().zip(self.steps.graph[task.node].shape()).map(range)
    }

    /// One iteration at the current depth. `first_slice` is the number of the first innermost iteration within it.
    fn body(&mut self, first_slice: u64) -> Result<Parts<B::Value>> {
        let (depth, tasks) = (self.ranges.len(), &self.stage.tasks);
        let own = tasks.partition_point(|task| task.depth < depth)..tasks.partition_point(|task| task.depth <= depth);
        let mut parts = vec![None; self.filled.len()];
        let mut skipped = false;
        for number in own.clone() {
            skipped = !self.task(number)?;
            if skipped {
                break;
            }
        }
        if !skipped {
            if depth < self.stage.loops.len() {
                parts = self.repeat(first_slice)?;
            }
            for (root, &number) in self.stage.roots.iter().enumerate().filter(|(_, number)| own.contains(number)) {
                parts[root] = self.place_piece(root, number)?;
            }
        }
        own.rev().for_each(|number| self.free(number));
        Ok(parts)
    }

    /// Adds a root's piece to its dense result, or else returns it to be joined.
    ///
    /// The dense result is made only when a piece bears the estimate out, unless mirrored loops need it.
    fn place_piece(&mut self, root: usize, number: usize) -> Result<Option<B::Value>> {
        let (task, node) = self.root(root);
        let piece = self.values[number].as_ref().expect("a root is not freed within its iteration").0.clone();
        let piece = match self.orders() {
            1 => piece,
            orders => self.backend.scale(&piece, orders as f64)?,
        };
        if self.filled[root].is_none() {
            let outline = self.backend.outline(&piece);
            let is_dense = outline.stored as f64 >= SPARSE_BELOW * volume(&outline.shape);
            let is_planned_dense = task.depth > 0 && self.steps.estimates[task.node].is_array();
            if !(is_planned_dense && (is_dense && outline.tiles.is_none() || self.mirrored_loop.is_some())) {
                return Ok(Some(piece));
            }
        }
        self.pieces_added += 1;
        self.set_limit();
        let mut filled = match self.filled[root].take() {
            Some(filled) => filled,
            None => Filled::new(self.backend.zeros(node.shape(), node.dtype, true)?, self.is_partial(task)),
        };
        let origin = self.block(task).map(|range| range.start).collect();
        filled.add(self.backend, origin, &piece)?;
        self.filled[root] = Some(filled);
        Ok(None)
    }

    /// The trip that a loop has been entered for.
    fn trip(&self, depth: usize) -> u64 {
        self.ranges[depth].start / self.stage.loops[depth].block
    }

    /// In how many different orders the ordered loops could have their current blocks.
    fn orders(&self) -> u64 {
        let trips = Vec::from_iter((0..self.stage.ordered_loops).map(|depth| self.trip(depth)));
        let factorial = |count: usize| (1..=count as u64).product::<u64>();
        trips.chunk_by(|a, b| a == b).fold(factorial(trips.len()), |orders, equal| orders / factorial(equal.len()))
    }

    /// Runs the next loop's body on one block. `None` if it ran out of memory, and may be run again in halves.
    fn try_block(&mut self, block: Range<u64>, first_slice: u64, may_halve: bool) -> Result<Option<Parts<B::Value>>> {
        let (depth, held, pieces_added) = (self.ranges.len(), self.held, self.pieces_added);
        self.ranges.push(block);
        let outcome = self.body(first_slice);
        self.ranges.truncate(depth);
        match outcome {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && may_halve && self.pieces_added == pieces_added => {
                tracing::debug!(depth, cause = error.message(), "halving a block");
                let stage = self.stage;
                (0..stage.tasks.len()).filter(|&task| stage.tasks[task].depth > depth).for_each(|task| self.free(task));
                self.held = held;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Runs the next loop inwards.
    fn repeat(&mut self, first_slice: u64) -> Result<Parts<B::Value>> {
        let depth = self.ranges.len();
        let (range, held_before) = (self.stage.loops[depth], self.held);
        let span = self.stage.loops[depth + 1..].iter().fold(1u64, |span, inner| span.saturating_mul(inner.trips()));
        let mode_of =
            |(task, node): (&Task, &Node)| task.binding[..node.order].iter().position(|&b| b == Some(depth as u8));
        let mut pieces: Vec<Vec<(Range<u64>, B::Value)>> = vec![Vec::new(); self.filled.len()];
        let mut sums: Vec<_> = self.filled.iter().map(|_| PartialSums::new()).collect();
        let trips = match self.mirrored_loop {
            Some(outer) if outer == depth => return self.repeat_in_pairs(first_slice, span),
            Some(outer) if outer + 1 == depth => self.inner_trip..self.inner_trip + 1,
            _ if (1..self.stage.ordered_loops).contains(&depth) => 0..self.trip(depth - 1) + 1,
            _ => 0..range.trips(),
        };
        for trip in trips {
            let first = first_slice.saturating_add(trip.saturating_mul(span));
            if self.slices.is_some_and(|wanted| wanted.iter().all(|w| w.end <= first || w.start >= first + span)) {
                continue;
            }
            let (mut blocks, mut halvings) = (vec![range.range(trip)], 0);
            while let Some(block) = blocks.pop() {
                // Joining pieces takes as much again, so once they fill half of the room, smaller ones cannot help.
                let is_hopeless = self.room.free.is_some_and(|free| self.held - held_before > free / 2);
                let may_halve = block.end - block.start > 1
                    && halvings < MAX_HALVINGS
                    && self.mirrored_loop.is_none()
                    && !is_hopeless;
                let Some(parts) = self.try_block(block.clone(), first, may_halve)? else {
                    let middle = block.start.midpoint(block.end);
                    blocks.extend([middle..block.end, block.start..middle]);
                    halvings += 1;
                    continue;
                };
                for (root, part) in parts.into_iter().enumerate().filter_map(|(root, part)| Some((root, part?))) {
                    if mode_of(self.root(root)).is_some() {
                        self.held += self.backend.outline(&part).bytes;
                        pieces[root].push((block.clone(), part));
                    } else {
                        self.held = self.held.saturating_sub(sums[root].bytes(self.backend));
                        sums[root].add(self.backend, part)?;
                        self.held += sums[root].bytes(self.backend);
                    }
                }
            }
        }
        self.set_limit();
        self.held = held_before;
        let join = |(root, (pieces, sum)): (usize, (Vec<_>, PartialSums<_>))| match mode_of(self.root(root)) {
            Some(mode) if !pieces.is_empty() => self.side_by_side(root, mode, pieces).map(Some),
            _ => sum.total(self.backend),
        };
        pieces.into_iter().zip(sums).enumerate().map(join).collect()
    }

    /// Runs two mirrored loops. The results within them are all filled in place.
    fn repeat_in_pairs(&mut self, first_slice: u64, span: u64) -> Result<Parts<B::Value>> {
        let range = self.stage.loops[self.ranges.len()];
        for (low, high) in (0..range.trips()).flat_map(|low| (low..range.trips()).map(move |high| (low, high))) {
            for (outer, inner) in [(low, high), (high, low)].into_iter().take(1 + usize::from(low < high)) {
                self.inner_trip = inner;
                self.ranges.push(range.range(outer));
                self.body(first_slice.saturating_add(outer.saturating_mul(span)))?;
                self.ranges.pop();
            }
            self.images.drain(..).for_each(|(_, image)| self.backend.release(image));
        }
        Ok(vec![None; self.filled.len()])
    }

    /// A mirrored task's value, if the opposite pair of blocks has made it.
    fn reflected(&mut self, number: usize) -> Result<Option<B::Value>> {
        let Some((_, image)) = self.images.iter().find(|(task, _)| *task == number) else { return Ok(None) };
        let (task, node) = (&self.stage.tasks[number], &self.steps.graph[self.stage.tasks[number].node]);
        let shape: Vec<u64> = self.block(task).map(|range| range.end - range.start).collect();
        symmetry(node).map(|partners| self.backend.broadcast((image, &partners), &node.modes(), &shape)).transpose()
    }

    /// Concatenates pieces, with zeros where iterations were skipped.
    fn side_by_side(&mut self, root: usize, mode: usize, pieces: Vec<(Range<u64>, B::Value)>) -> Result<B::Value> {
        let (task, node) = self.root(root);
        let mut shape: Vec<u64> = self.block(task).map(|range| range.end - range.start).collect();
        let (mut row, mut reached, end) = (Vec::new(), 0, shape[mode]);
        for (range, piece) in pieces.into_iter().map(|(range, piece)| (range, Some(piece))).chain([(end..end, None)]) {
            if range.start > reached {
                shape[mode] = range.start - reached;
                row.push(self.backend.zeros(&shape, node.dtype, false)?);
            }
            row.extend(piece);
            reached = range.end;
        }
        self.backend.concatenate(&row, mode)
    }

    /// Runs a task, and says whether the iteration goes on.
    fn task(&mut self, number: usize) -> Result<bool> {
        self.set_limit();
        let (task, reflected) = (&self.stage.tasks[number], self.reflected(number)?);
        let value_of = |source: &usize| &self.values[*source].as_ref().expect("a task comes after its sources").0;
        let value = match (reflected, &task.action) {
            (Some(value), _) => value,
            (_, Action::Fetch) => self.wholes[task.node].clone().expect("a stage comes after those that it reads"),
            (_, Action::Slice { of, mode, along }) => {
                self.backend.slice(value_of(of), *mode, self.ranges[usize::from(*along)].clone())?
            }
            (_, Action::Compute(sources)) => {
                let (node, operands) = (&self.steps.graph[task.node], Vec::from_iter(sources.iter().map(value_of)));
                let drops = node.drops && !(self.stage.roots.contains(&number) && self.is_partial(task));
                self.backend.anticipate(&self.steps.graph, task.node);
                perform(self.backend, node, &operands, drops, self.steps.reversed.binary_search(&task.node).is_ok())?
            }
        };
        let outline = self.backend.outline(&value);
        let is_view = task.action == Action::Fetch || outline.dense && matches!(task.action, Action::Slice { .. });
        let bytes = if is_view { 0 } else { outline.bytes };
        let (entries, runs) = &mut self.observed.tasks[number];
        (*entries, *runs) = (entries.saturating_add(outline.stored), *runs + 1);
        let goes_on = !task.guard || self.backend.nnz(&value)? > 0;
        self.held += bytes;
        self.images.extend(task.mirrored.then(|| (number, value.clone())));
        self.values[number] = Some((value, bytes));
        task.frees.iter().rev().for_each(|&finished| self.free(finished));
        Ok(goes_on)
    }

    fn free(&mut self, task: usize) {
        if let Some((value, bytes)) = self.values[task].take() {
            self.held -= bytes;
            self.backend.release(value);
        }
    }
}
