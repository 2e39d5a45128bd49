//! Runs a plan on buffers of its own, to verify, time and trace it. This is what `goalc run` does in place of a host program.

use std::rc::Rc;
use std::time::{Duration, Instant};

use goalc_base::{Error, Result};
use goalc_schedule::check::Matching;
use goalc_schedule::ir::{PerOp, Role, Schedule};
use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::model::{self, Timeline};
use goalc_schedule::passes::Pass;

use super::barrier::barrier;
use super::test_data;
use crate::execute::bind::Bind;
use crate::execute::kernels::explain_unbound;
use crate::execute::step_states::Trace;
use crate::load::lower::{Hints, lower};
use crate::memory::Arena;
use crate::plan::Plan;

/// A plan with buffers. Its methods are collective, except for [`Harness::bytes`].
#[doc(hidden)]
pub struct Harness {
    plan: Plan,
    barrier: Plan,
    has_stand_ins: bool,
    /// One for each of the schedule's buffers; those for scratch are empty.
    memory: Vec<Arena>,
    /// The same on the plan's GPU, if it has one.
    #[cfg(feature = "cuda")]
    arrays: Vec<goalc_device::DeviceArray<u8>>,
}

impl Harness {
    /// Fills the inputs with numbers that differ from place to place, yet reduce exactly in any order.
    pub fn new(plan: &Plan) -> Result<Self> {
        Self::create(plan, false)
    }

    /// The same, with stand-ins for all kernels and for the host's reductions.
    pub fn with_stand_ins(plan: &Plan) -> Result<Self> {
        Self::create(plan, true)
    }

    fn create(plan: &Plan, has_stand_ins: bool) -> Result<Self> {
        let mut harness = Self {
            plan: plan.clone(),
            barrier: barrier(plan.communicator())?,
            has_stand_ins,
            memory: Vec::new(),
            #[cfg(feature = "cuda")]
            arrays: Vec::new(),
        };
        let can_run = if has_stand_ins { Ok(()) } else { ensure_self_contained(plan) };
        plan.communicator().agree(can_run.and_then(|()| harness.allocate()))?;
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
        let buffers = bound.map(|(index, buffer)| {
            #[cfg(feature = "cuda")]
            if let Some(array) = self.arrays.get(index) {
                return Bind::device_as(&buffer.name, array, buffer.element);
            }
            Bind::from_span(&buffer.name, self.memory[index].span(), buffer.element, true)
        });
        let executable = self.plan.executable();
        let kernels = executable.kernels.iter().map(|name| Bind::stand_in(name));
        let reductions = executable
            .reductions
            .iter()
            .map(|(name, element)| Bind::raw_reduction(name, *element, true, &|_, _, _, _| ()));
        buffers.chain(kernels.chain(reductions).filter(|_| self.has_stand_ins))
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

    /// After one run on the inputs as they were filled, compares the results with the claims about them. Says whether
    /// there were any.
    pub fn verify(&mut self) -> Result<bool> {
        let part = &self.plan.executable().part;
        let is_built_in = part.claim.as_ref().and_then(|claim| claim.op.as_ref()).is_none_or(|op| op.is_built_in());
        let expected = self.plan.analysis().expected.as_ref().filter(|_| is_built_in);
        let ensures = &part.ranks[0].ensures;
        let mut compare = || {
            for ensure in ensures {
                test_data::compare_ensured(part, ensure, self.memory[ensure.region.buffer.index()].bytes())?;
            }
            for expected in expected.into_iter().flatten() {
                test_data::compare(part, expected, self.memory[expected.region.buffer.index()].bytes())?;
            }
            Ok(expected.is_some() || !ensures.is_empty())
        };
        let verdict = compare();
        self.plan.communicator().decide_on_root(verdict, |ranks| Ok(vec![ranks.contains(&true); ranks.len()]))
    }

    /// Checks on data the `ensure`s that are not about results, if the template has any, and says whether it has. That
    /// takes a run of another plan, which saves what they are about.
    pub fn verify_ensures_on_the_way(&self, template: &Template, instance: &Instance, passes: &[Pass]) -> Result<bool> {
        let (world, checked) = (self.plan.communicator(), self.plan.checked());
        if checked.ensures + checked.unproved_ensures == 0 {
            return Ok(false);
        }
        let own = instance.clone().hosts(world.hosts().clone()).only_rank(world.rank());
        let saving = world.agree(template.instantiate(&own).and_then(|part| {
            let saving = part.with_ensured_data_saved()?;
            Ok((saving.num_operations() > part.num_operations(), saving))
        }));
        let (saves_any, saving) = saving?;
        if !world.decide_on_root(Ok(saves_any), |ranks| Ok(vec![ranks.contains(&true); ranks.len()]))? {
            return Ok(false);
        }
        let plan = world.compile(&saving, passes)?;
        #[cfg(feature = "cuda")]
        let plan = self.plan.gpu().map_or(Ok(plan.clone()), |gpu| plan.on_gpu(gpu))?;
        let mut harness = Self::create(&plan, self.has_stand_ins)?;
        harness.run()?;
        harness.verify()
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
    let (kind, name) = match (plan.needed_kernels().next(), plan.needed_reductions().next()) {
        (Some(name), _) => ("kernel", name),
        (None, Some((name, _))) => ("reduction", name),
        (None, None) => return Ok(()),
    };
    let error = Error::rejected(format!("the schedule uses the {kind} `{name}`, which only a host program can bind"));
    Err(explain_unbound(error, plan.executable(), name)
        .with(|diagnostic| diagnostic.note("--stand-ins runs it without")))
}
