//! Runs a plan on buffers of its own, to verify, time and trace it. This is what `goalc run` does in place of a host program.

use std::rc::Rc;
use std::time::{Duration, Instant};

use goalc_base::{Error, Result};
use goalc_schedule::check::Matching;
use goalc_schedule::ir::{PerOp, Role, Schedule};
use goalc_schedule::model::{self, Timeline};

use super::barrier::barrier;
use super::test_data;
use crate::execute::bind::Bind;
use crate::execute::step_states::Trace;
use crate::load::lower::{Hints, lower};
use crate::memory::Arena;
use crate::plan::Plan;

/// A plan with buffers. Its methods are collective, except for [`Harness::bytes`].
#[doc(hidden)]
pub struct Harness {
    plan: Plan,
    barrier: Plan,
    /// One for each of the schedule's buffers; those for scratch are empty.
    memory: Vec<Arena>,
    /// The same on the plan's GPU, if it has one.
    #[cfg(feature = "cuda")]
    arrays: Vec<goalc_device::DeviceArray<u8>>,
}

impl Harness {
    /// Fills the inputs with numbers that differ from place to place, yet reduce exactly in any order.
    pub fn new(plan: &Plan) -> Result<Self> {
        let mut harness = Self {
            plan: plan.clone(),
            barrier: barrier(plan.communicator())?,
            memory: Vec::new(),
            #[cfg(feature = "cuda")]
            arrays: Vec::new(),
        };
        plan.communicator().agree(ensure_self_contained(plan).and_then(|()| harness.allocate()))?;
        Ok(harness)
    }

    fn allocate(&mut self) -> Result<()> {
        let part = &self.plan.executable().part;
        let rank = &part.ranks[0];
        for id in part.buffer_ids() {
            let buffer = part.buffer(id);
            let length = if buffer.role == Role::Scratch { 0 } else { rank.length(id) };
            let mut memory = Arena::new(part.bytes(id.region(0..length)), &format!("`{}`", buffer.name))?;
            if buffer.role.is_input() {
                test_data::fill(memory.bytes(), part, rank.id, id, 0);
            }
            #[cfg(feature = "cuda")]
            if let Some(gpu) = self.plan.gpu() {
                self.arrays.push(gpu.upload(memory.bytes())?);
            }
            self.memory.push(memory);
        }
        Ok(())
    }

    /// The contents of a buffer on this rank, to read or replace.
    pub fn bytes(&mut self, buffer: &str) -> Option<&mut [u8]> {
        self.plan.executable().part.find_buffer(buffer).map(|id| self.memory[id.index()].bytes())
    }

    fn binds(&self) -> impl Iterator<Item = Bind<'_>> {
        let bound = self.plan.buffers().iter().enumerate().filter(|(_, buffer)| buffer.role != Role::Scratch);
        bound.map(|(index, buffer)| {
            #[cfg(feature = "cuda")]
            if let Some(array) = self.arrays.get(index) {
                return Bind::device_as(&buffer.name, array, buffer.element);
            }
            Bind::from_span(&buffer.name, self.memory[index].span(), buffer.element, true)
        })
    }

    /// Runs the plan once. If it is for a GPU, the buffers are copied there and back.
    pub fn run(&mut self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.plan.gpu() {
            for (memory, array) in self.memory.iter_mut().zip(&self.arrays) {
                gpu.write(memory.bytes(), array)?;
            }
            self.plan.run(self.binds())?;
            for (memory, array) in self.memory.iter_mut().zip(&self.arrays) {
                gpu.read(array, memory.bytes())?;
            }
            return Ok(());
        }
        self.plan.run(self.binds())
    }

    /// After one run on the inputs as they were filled, compares the results with the claim. Says whether there was one.
    pub fn verify(&mut self) -> Result<bool> {
        let part = &self.plan.executable().part;
        let expected = &self.plan.analysis().expected;
        let verdict = expected.iter().flatten().try_for_each(|expected| {
            test_data::compare(part, expected, self.memory[expected.region.buffer.index()].bytes())
        });
        self.plan.communicator().agree(verdict)?;
        Ok(expected.is_some())
    }

    /// The median, over that many runs, of the slowest rank's time from a barrier.
    pub fn time(&mut self, repeats: usize) -> Result<Duration> {
        let mut times = Vec::new();
        for _ in 0..repeats.max(1) {
            self.barrier.run([])?;
            let started = Instant::now();
            self.plan.run(self.binds())?;
            times.push(started.elapsed());
        }
        self.plan.communicator().decide_on_root(Ok(times), |ranks| {
            let slowest_in = |run: usize| ranks.iter().filter_map(|times| times.get(run)).max().copied();
            let mut slowest: Vec<Duration> = (0..ranks[0].len()).filter_map(slowest_in).collect();
            slowest.sort_unstable();
            let median = (slowest[(slowest.len() - 1) / 2] + slowest[slowest.len() / 2]) / 2;
            Ok(vec![median; ranks.len()])
        })
    }

    /// Runs once with each operation timed from a barrier. Rank 0 gets the timeline of [`Plan::schedule`].
    pub fn trace(&mut self) -> Result<Option<Timeline>> {
        let own_spans = self.time_operations()?;
        let mut timeline = None;
        self.plan.communicator().decide_on_root(Ok(own_spans), |ranks| {
            // Lowering cuts the largest messages, and then the operations are no longer the schedule's.
            let is_as_run =
                |whole: &&Schedule| whole.ranks.iter().map(|rank| rank.len() as usize).eq(ranks.iter().map(Vec::len));
            let Some(whole) = self.plan.schedule().filter(is_as_run) else {
                return Err(Error::failed("the schedule is too large to trace"));
            };
            let spans = PerOp::from_fn(whole, |id| ranks[id.rank as usize][id.index as usize]);
            timeline = Some(Timeline::new(whole, &Matching::new(whole)?, spans));
            Ok(vec![(); ranks.len()])
        })?;
        Ok(timeline)
    }

    /// Runs this rank's part with a step for each operation, and returns when each started and finished.
    fn time_operations(&self) -> Result<Vec<model::Span>> {
        if self.plan.executable().is_on_gpu {
            return Err(Error::usage("a run on a GPU cannot be traced"));
        }
        let hints =
            Hints { is_traced: true, buffers_signals: self.plan.analysis().buffers_signals, ..Hints::default() };
        let executable = lower(self.plan.executable().part.clone(), &hints)?;
        let traced = Plan::new(self.plan.communicator(), executable, Rc::default(), None)?;
        let steps = &traced.executable().steps;
        let mut spans = vec![model::Span::default(); steps.len()];

        let mut run = traced.bind(self.binds())?;
        self.barrier.run([])?;
        run.steps.trace = Some(Box::new(Trace { steps: spans.clone(), origin: Instant::now() }));
        let trace = traced.execute(run)?.steps.trace.expect("the run keeps its trace");
        for (step, span) in steps.iter().zip(trace.steps) {
            spans[step.first_op as usize] = span;
        }
        Ok(spans)
    }
}

/// Refuses a plan that needs code from a host program.
fn ensure_self_contained(plan: &Plan) -> Result<()> {
    let executable = plan.executable();
    let (kind, name) = match (executable.kernels.first(), executable.reductions.first()) {
        (Some(name), _) => ("kernel", name),
        (None, Some((name, _))) => ("reduction", name),
        (None, None) => return Ok(()),
    };
    Err(Error::rejected(format!("the schedule uses the {kind} `{name}`, which only a host program can bind")))
}
