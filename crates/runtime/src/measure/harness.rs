//! Runs a plan on buffers of its own: to verify it on real data, and to time it.

use std::time::{Duration, Instant};

use goalc_base::{Error, Result};
use goalc_schedule::check::Matching;
use goalc_schedule::ir::{Builder, ElementType, Expected, PerOp, ReduceOp, Role};
use goalc_schedule::model::{self, Timeline};
use num_complex::Complex;

use crate::communicator::Communicator;
use crate::execute::bind::Bind;
use crate::load::lower::Hints;
use crate::memory::{Arena, Fold};
use crate::plan::{Knowledge, Plan};

/// Elements that are verified at a time.
const BLOCK: u64 = 1 << 12;

/// A plan with buffers. Its methods are collective, except for [`Trial::bytes`].
#[doc(hidden)]
pub struct Trial {
    plan: Plan,
    barrier: Plan,
    /// One for each of the schedule's buffers; those for scratch are empty.
    memory: Vec<Arena>,
    /// The same on the plan's GPU, if it has one.
    #[cfg(feature = "cuda")]
    arrays: Vec<goalc_device::DeviceArray<u8>>,
}

impl Trial {
    /// Fills the inputs with numbers that differ from place to place, yet reduce exactly in any order.
    pub fn new(plan: &Plan) -> Result<Self> {
        let (communicator, program) = (&plan.0.communicator, &plan.0.program);
        let needs = |kind: &str, name: &str| {
            Err(Error::rejected(format!("the schedule uses the {kind} `{name}`, which only a host program can bind")))
        };
        let mut trial = Self {
            plan: plan.clone(),
            barrier: barrier(communicator)?,
            memory: Vec::new(),
            #[cfg(feature = "cuda")]
            arrays: Vec::new(),
        };
        let allocated = (program.kernels.first().map_or(Ok(()), |name| needs("kernel", name)))
            .and_then(|()| program.reductions.first().map_or(Ok(()), |(name, _)| needs("reduction", name)))
            .and_then(|()| trial.allocate());
        communicator.consult(allocated, Ok).map(|()| trial)
    }

    fn allocate(&mut self) -> Result<()> {
        let part = &self.plan.0.program.part;
        for id in part.buffer_ids() {
            let (buffer, rank) = (part.buffer(id), &part.ranks[0]);
            let length = if buffer.role == Role::Scratch { 0 } else { rank.length(id) };
            let mut memory = Arena::new(part.bytes(id.region(0..length)), &format!("`{}`", buffer.name))?;
            if buffer.role.is_input() {
                self.fill(memory.bytes(), id.index(), rank.id, 0);
            }
            #[cfg(feature = "cuda")]
            self.arrays.extend(self.plan.0.gpu.as_ref().map(|gpu| gpu.upload(memory.bytes())).transpose()?);
            self.memory.push(memory);
        }
        Ok(())
    }

    /// The contents of a buffer on this rank, to read or replace.
    pub fn bytes(&mut self, buffer: &str) -> Option<&mut [u8]> {
        self.plan.0.program.part.find_buffer(buffer).map(|id| self.memory[id.index()].bytes())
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
        if let Some(gpu) = &self.plan.0.gpu {
            self.memory
                .iter_mut()
                .zip(&self.arrays)
                .try_for_each(|(memory, array)| gpu.write(memory.bytes(), array))?;
            self.plan.run(self.binds())?;
            return self
                .memory
                .iter_mut()
                .zip(&self.arrays)
                .try_for_each(|(memory, array)| gpu.read(array, memory.bytes()));
        }
        self.plan.run(self.binds())
    }

    /// After one run on the inputs as they were filled, compares the results with the claim. Says whether there was one.
    pub fn verify(&mut self) -> Result<bool> {
        let plan = self.plan.clone();
        let verdict = plan.0.knowledge.expected.iter().flatten().try_for_each(|expected| self.compare(expected));
        plan.0.communicator.consult(verdict, Ok).map(|()| plan.0.knowledge.expected.is_some())
    }

    /// The median, over that many runs, of the slowest rank's time from a barrier.
    pub fn time(&mut self, repeats: usize) -> Result<Duration> {
        let timed = |_| {
            self.barrier.run([])?;
            let started = Instant::now();
            self.plan.run(self.binds()).map(|()| started.elapsed())
        };
        let times: Vec<_> = (0..repeats.max(1)).map(timed).collect::<Result<_>>()?;
        self.plan.0.communicator.consult(Ok(times), |ranks| {
            let mut slowest: Vec<_> =
                (0..ranks[0].len()).filter_map(|run| ranks.iter().filter_map(|times| times.get(run)).max()).collect();
            slowest.sort_unstable();
            Ok(vec![(*slowest[(slowest.len() - 1) / 2] + *slowest[slowest.len() / 2]) / 2; ranks.len()])
        })
    }

    /// Runs once with each operation timed from a barrier. Rank 0 gets the timeline of [`Plan::schedule`].
    pub fn trace(&mut self) -> Result<Option<Timeline>> {
        let (communicator, knowledge) = (&self.plan.0.communicator, &self.plan.0.knowledge);
        if self.plan.0.program.is_on_gpu {
            return Err(Error::usage("a run on a GPU cannot be traced"));
        }
        let hints = Hints { is_traced: true, buffers_signals: knowledge.buffers_signals, ..Hints::default() };
        let traced = Plan::new(communicator, self.plan.0.program.part.clone(), &hints, Knowledge::default())?;
        let (steps, mut run) = (&traced.0.program.steps, traced.bound(self.binds())?);
        let mut spans = vec![model::Span::default(); steps.len()];
        self.barrier.run([])?;
        run.progress.trace = Some(Box::new((Instant::now(), spans.clone())));
        let timed = traced.execute(run)?.and_then(|run| run.progress.trace).map(|trace| trace.1).unwrap_or_default();
        steps.iter().zip(timed).for_each(|(step, span)| spans[step.op as usize] = span);
        let mut timeline = None;
        communicator.consult(Ok(spans), |ranks| {
            let is_as_run = |whole: &&goalc_schedule::ir::Schedule| {
                whole.ranks.iter().map(|rank| rank.len() as usize).eq(ranks.iter().map(Vec::len))
            };
            let whole = knowledge
                .whole
                .as_ref()
                .filter(is_as_run)
                .ok_or_else(|| Error::failed("the schedule is too large to trace"))?;
            let spans = PerOp::from_fn(whole, |id| ranks[id.rank as usize][id.index as usize]);
            timeline = Some(Timeline::new(whole, &Matching::new(whole)?, spans));
            Ok(vec![(); ranks.len()])
        })?;
        Ok(timeline)
    }

    /// Writes what a buffer of some rank starts with, from element `first` on.
    fn fill(&self, bytes: &mut [u8], buffer: usize, rank: u32, first: u64) {
        let part = &self.plan.0.program.part;
        let (element, size) = (part.buffers[buffer].element, u64::from(part.size));
        let multiplies = part.claim.as_ref().is_some_and(|claim| claim.op == Some(ReduceOp::Prod));
        for (bytes, index) in bytes.chunks_exact_mut(element.size()).zip(first..) {
            let seed = (index ^ u64::from(rank) << 40 ^ (buffer as u64) << 60)
                .wrapping_add(1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let bits = (seed ^ seed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            // Sums stay within the 24 bits of an f32, and products are of signs and a few twos.
            let number = |bits: u64| match multiplies {
                true => (if bits & 1 == 0 { 1.0 } else { -1.0 }) * (if (bits >> 1) % size < 4 { 2.0 } else { 1.0 }),
                false => (1 + bits % ((1 << 23) / size)) as f32,
            };
            let (real, imaginary) = (number(bits >> 32), if multiplies { 0.0 } else { number(bits >> 8) });
            match element {
                ElementType::F32 => bytes.copy_from_slice(&real.to_ne_bytes()),
                ElementType::F64 => bytes.copy_from_slice(&f64::from(real).to_ne_bytes()),
                ElementType::C64 => bytes.copy_from_slice(bytemuck::bytes_of(&Complex::new(real, imaginary))),
                ElementType::C128 => {
                    bytes.copy_from_slice(bytemuck::bytes_of(&Complex::<f64>::new(real.into(), imaginary.into())))
                }
                _ => {
                    bytes.copy_from_slice(&(bits.rotate_left(32) | u64::from(multiplies)).to_ne_bytes()[..bytes.len()])
                }
            }
        }
    }

    fn compare(&mut self, Expected { region, ranks, offset }: &Expected) -> Result<()> {
        let plan = self.plan.clone();
        let part = &plan.0.program.part;
        let Some((claim, (source, _))) = part.claim.as_ref().and_then(|claim| Some((claim, claim.buffers?))) else {
            return Ok(());
        };
        let element = part.buffer(source).element;
        let (size, fold) = (element.size(), claim.op.as_ref().and_then(|op| Fold::new(op, element)));
        let [mut total, mut operand] =
            [Arena::new(BLOCK * size as u64, "verifying")?, Arena::new(BLOCK * size as u64, "verifying")?];
        for first in (0..region.len()).step_by(BLOCK as usize) {
            self.fill(total.bytes(), source.index(), ranks.start, offset + first);
            for (rank, fold) in ranks.clone().skip(1).zip(fold.iter().cycle()) {
                self.fill(operand.bytes(), source.index(), rank, offset + first);
                fold.apply(total.span(), operand.span(), total.span());
            }
            let block = region.slice(first..region.len().min(first + BLOCK));
            let found =
                &self.memory[block.buffer.index()].bytes()[block.start as usize * size..block.end as usize * size];
            if let Some(wrong) =
                found.chunks(size).zip(total.bytes().chunks(size)).position(|(a, b)| !is_equal(element, a, b))
            {
                let place = part.show(block.slice(wrong as u64..wrong as u64 + 1));
                return Err(Error::failed(format!(
                    "wrong data: on rank {}, {place} is not what {} gives",
                    part.ranks[0].id, claim.collective
                )));
            }
        }
        Ok(())
    }
}

/// The sign of a complex product's zero depends on the order of its factors, so those are compared as numbers.
fn is_equal(element: ElementType, a: &[u8], b: &[u8]) -> bool {
    match element {
        ElementType::C64 => bytemuck::pod_read_unaligned::<[f32; 2]>(a) == bytemuck::pod_read_unaligned::<[f32; 2]>(b),
        ElementType::C128 => bytemuck::pod_read_unaligned::<[f64; 2]>(a) == bytemuck::pod_read_unaligned::<[f64; 2]>(b),
        _ => a == b,
    }
}

/// A dissemination barrier.
pub(crate) fn barrier(communicator: &Communicator) -> Result<Plan> {
    let (rank, size) = (communicator.rank(), communicator.size());
    let (mut builder, mut heard) = (Builder::for_rank(rank, size), Vec::new());
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
        let signal = builder.signal(rank, (rank + distance) % size, 0);
        heard.iter().for_each(|&earlier| builder.requires(signal, earlier));
        heard.push(builder.await_signal(rank, (rank + size - distance) % size, 0));
    }
    communicator.trust(builder.finish()?)
}
