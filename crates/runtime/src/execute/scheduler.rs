//! The online scheduler: one for each rank of a communicator, driving all of that rank's live runs.

use std::time::{Duration, Instant};

use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;

use super::bind::Arguments;
use super::executable::{Class, Parameter, Program, Work};
use super::run::{Run, guarded};
use super::traffic::{Traffic, Trouble};
use super::wait::Stall;
use crate::communicator::Options;
use crate::memory::Span;
use crate::transport::{Token, Transport};

/// Bytes of local work after which messages get their turn.
const SLICE: usize = 64 << 10;
/// The same for `calc`.
const TIME_SLICE: Duration = Duration::from_micros(20);
/// Waiting operations of one rank that a failure quotes.
const MAX_QUOTED: usize = 4;

pub struct Engine {
    pub rank: u32,
    pub traffic: Traffic,
    pub stall: Stall,
    pub failure: Option<Error>,
    timeout: Option<Duration>,
    usual_limit: usize,
    runs: Vec<Option<Box<Run>>>,
    vacant: Vec<u32>,
    /// The unfinished runs, oldest first.
    live: Vec<u32>,
    /// Ids that runs have taken in their longest lanes, which bounds those of every lane.
    ids_taken: u64,
    id_space: u64,
    is_in_kernel: bool,
    kernel_regions: Vec<Option<Span>>,
}

impl Engine {
    pub fn new(rank: usize, hosts: &Hosts, transport: Box<dyn Transport>, options: &Options) -> Self {
        let (usual_limit, id_space) = (options.in_flight.max(1), transport.id_space().min(options.id_space).into());
        Self {
            rank: rank as u32,
            // Whichever rank stalls, one of the first two comes to wait for it.
            stall: Stall::new(transport.is_crowded(), rank < 2 && options.timeout.is_none()),
            traffic: Traffic::new(transport, hosts, usual_limit),
            failure: None,
            timeout: options.timeout,
            usual_limit,
            runs: Vec::new(),
            vacant: Vec::new(),
            live: Vec::new(),
            ids_taken: 0,
            id_space,
            is_in_kernel: false,
            kernel_regions: Vec::new(),
        }
    }

    pub fn prepare(&mut self, program: &Program) -> Result<()> {
        if u64::from(program.longest_lane) > self.id_space {
            let (count, space) = (program.longest_lane, self.id_space);
            return Err(Error::rejected(format!(
                "rank {} has {count} messages with one peer, but MPI has only {space} tags",
                self.rank
            )));
        }
        self.traffic.prepare(program);
        Ok(())
    }

    /// Starts a run whose loans are in place, and returns its number.
    #[inline]
    pub fn begin(&mut self, mut run: Box<Run>) -> Result<u32> {
        let ids_after = self.ids_taken + u64::from(run.program.longest_lane);
        // Ids wrap, so one may be used again only when the run that had it has finished.
        if !self.live.is_empty() {
            self.wait(|engine| {
                Ok(engine.live_runs().next().is_none_or(|oldest| ids_after - oldest.ids_before <= engine.id_space))
            })?;
        }
        if let Some(streams) = &mut run.streams {
            streams.begin().map_err(|error| self.fail(error))?;
        }
        (run.ids_before, self.ids_taken) = (self.ids_taken, ids_after);
        self.traffic.take_ids(&mut run);
        run.deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        run.progress.reset(&run.program);
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.runs.push(None);
            self.runs.len() as u32 - 1
        });
        if run.progress.unfinished > 0 {
            self.live.push(number);
        }
        self.runs[number as usize] = Some(run);
        Ok(number)
    }

    #[inline]
    pub fn has_finished(&self, number: u32) -> bool {
        self.runs[number as usize].as_ref().is_none_or(|run| run.progress.unfinished == 0)
    }

    /// Takes back a finished run.
    #[inline]
    pub fn end(&mut self, number: u32) -> Option<Box<Run>> {
        self.vacant.push(number);
        self.runs[number as usize].take()
    }

    pub fn live_runs(&self) -> impl Iterator<Item = &Run> {
        self.live.iter().filter_map(|&number| self.runs[number as usize].as_deref())
    }

    /// Ends the job. Afterwards no run is touched again, so their loans may end.
    #[cold]
    pub fn fail(&mut self, error: Error) -> Error {
        if self.failure.is_none() {
            let (rank, runs) =
                (self.rank, self.live.iter().filter_map(|&number| self.runs[number as usize].as_deref()));
            let waiting: Vec<_> =
                runs.flat_map(|run| run.progress.under_way().map(move |step| (&*run.program, step))).collect();
            let add_waiting = |error: Error| {
                let quoted =
                    waiting.iter().take(MAX_QUOTED).fold(error, |error, &(Program { part, steps, .. }, step)| {
                        error.with(|diagnostic| {
                            part.blame(diagnostic, rank, part.ranks[0].op(steps[step].op), "still waiting")
                        })
                    });
                match waiting.len().saturating_sub(MAX_QUOTED) {
                    0 => quoted,
                    more => quoted.with(|diagnostic| {
                        diagnostic.note(format!("{more} more operations of rank {rank} are still waiting"))
                    }),
                }
            };
            self.failure = Some(self.traffic.transport.fail(error.clone(), &add_waiting));
            self.live_runs().flat_map(|run| &run.streams).for_each(|streams| streams.drain());
            self.live.clear();
        }
        self.failure.clone().unwrap_or(error)
    }

    /// Starts what is ready, looks for finished messages, does a slice of local work, and says whether anything happened.
    #[inline]
    pub fn turn(&mut self) -> Result<bool> {
        match &self.failure {
            None => self.try_turn().map_err(|error| self.fail(error)),
            Some(failure) => Err(failure.clone()),
        }
    }

    #[inline]
    fn try_turn(&mut self) -> Result<bool> {
        let mut has_moved = self.start_messages()?;
        if !self.traffic.is_idle() && self.traffic.poll().map_err(|misfit| self.explain(misfit))? {
            has_moved = true;
            self.traffic.finish_done(&mut self.runs);
            self.start_messages()?;
        }
        has_moved |= self.work()?;
        if has_moved {
            self.retire();
        }
        Ok(has_moved)
    }

    /// Takes note that something has moved.
    #[inline]
    fn retire(&mut self) {
        self.stall.reset();
        let is_live =
            |&number: &u32| self.runs[number as usize].as_ref().is_some_and(|run| run.progress.unfinished > 0);
        match self.live[..] {
            [only] if is_live(&only) => {}
            [_] => self.live.clear(),
            _ => self.live.retain(is_live),
        }
        if self.live.is_empty() {
            self.traffic.limit = self.usual_limit;
        }
    }

    #[inline]
    fn start_messages(&mut self) -> Result<bool> {
        let mut has_started = false;
        for &number in &self.live {
            let run = self.runs[number as usize].as_mut().expect("live runs are held");
            if !run.progress.has_messages() {
                continue;
            }
            match self.traffic.start_ready(run, number) {
                Ok(started) => has_started |= started,
                Err(misfit) => return Err(self.explain(misfit.into())),
            }
        }
        Ok(has_started)
    }

    #[cold]
    fn explain(&self, trouble: Trouble) -> Error {
        let Token { run, step } = match trouble {
            Trouble::Misfit(token) => token,
            Trouble::Transport(error) => return error,
        };
        let Program { part, steps, .. } =
            &*self.runs[run as usize].as_ref().expect("a message belongs to a live run").program;
        let message = "a message is not of the size that its receive expects: the ranks do not run the same schedule";
        Error::failed(message)
            .with(|diagnostic| part.blame(diagnostic, self.rank, part.ranks[0].op(steps[step as usize].op), ""))
    }

    /// Does one slice of the oldest run's most urgent local work.
    #[inline]
    fn work(&mut self) -> Result<bool> {
        for position in 0..self.live.len() {
            let number = self.live[position];
            let run = self.runs[number as usize].as_mut().expect("live runs are held");
            if let Some(streams) = &mut run.streams
                && streams.advance(&run.program, &mut run.progress, &run.loans)?
            {
                return Ok(true);
            }
            if !run.progress.ready[Class::Local as usize].is_empty() {
                return work_locally(run, self.traffic.needs_polling()).map(|()| true);
            }
            if !self.is_in_kernel && !run.progress.ready[Class::Kernel as usize].is_empty() {
                return self.call_kernels(number).map(|()| true);
            }
        }
        Ok(false)
    }

    /// Calls one kernel, and more for as long as there is nothing else to attend to.
    fn call_kernels(&mut self, number: u32) -> Result<()> {
        let program = self.runs[number as usize].as_ref().expect("live runs are held").program.clone();
        while let Some(run) = &mut self.runs[number as usize]
            && let Some(step) = run.progress.ready[Class::Kernel as usize].pop()
        {
            if !self.call_kernel(&program, number, step)? || !self.traffic.is_idle() {
                break;
            }
        }
        Ok(())
    }

    /// Says whether kernels are all that the run has ready afterwards.
    #[inline]
    fn call_kernel(&mut self, program: &Program, number: u32, step: u32) -> Result<bool> {
        let run = self.runs[number as usize].as_mut().expect("live runs are held");
        let Work::Call(call) = &program.steps[step as usize].work else {
            unreachable!("only calls are of their class")
        };
        let snapshots = &program.tasks[call.snapshots.start as usize..call.snapshots.end as usize];
        snapshots.iter().try_for_each(|task| match &run.streams {
            Some(streams) => streams.queue(&run.loans, task).map(drop),
            None => run.loans.perform(task, 0, task.bytes),
        })?;
        let mut regions = std::mem::take(&mut self.kernel_regions);
        regions.clear();
        for parameter in &call.parameters {
            regions.push(match *parameter {
                Parameter::Region { place, bytes, .. } => Some(run.loans.span(place, bytes)),
                Parameter::Integer(_) => None,
            });
        }
        let kernel = run.loans.kernels[call.kernel as usize].expect("a run starts with all its loans");
        run.progress.start(program, step);
        if run.progress.has_messages() {
            self.start_messages()?;
        }
        self.is_in_kernel = true;
        let result = guarded(|| {
            let (parameters, is_on_gpu) = (&call.parameters[..], program.is_on_gpu);
            kernel.call(&mut Arguments { parameters, regions: &mut regions, engine: self, is_on_gpu })
        });
        (self.is_in_kernel, self.kernel_regions) = (false, regions);
        if let Some(error) = result.err().or_else(|| self.failure.clone()) {
            let Program { part, steps, .. } = program;
            return Err(error.with(|diagnostic| {
                part.blame(diagnostic, self.rank, part.ranks[0].op(steps[step as usize].op), "failed")
            }));
        }
        let run = self.runs[number as usize].as_mut().expect("a run with a kernel to finish is held");
        match &mut run.streams {
            Some(streams) => streams.follow_kernel(step)?,
            None => run.progress.finish(program, step),
        }
        if run.progress.unfinished > 0 {
            check_deadline(run)?;
        }
        Ok(!run.progress.has_messages() && run.progress.ready[Class::Local as usize].is_empty())
    }

    /// Starts the messages that are ready, and no local work.
    pub fn launch(&mut self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.start_messages().map(|_| self.retire()).map_err(|error| self.fail(error))
    }
}

#[inline]
pub fn check_deadline(run: &Run) -> Result<()> {
    match run.deadline.is_some_and(|deadline| Instant::now() > deadline) {
        true => Err(Error::failed(format!("rank {} timed out", run.program.part.ranks[0].id))),
        false => Ok(()),
    }
}

#[inline]
fn work_locally(run: &mut Run, needs_polling: bool) -> Result<()> {
    let Run { program, progress, loans, done, .. } = run;
    let mut spent = 0;
    while let Some(step) = progress.ready[Class::Local as usize].pop() {
        let done = &mut done[step as usize];
        if *done == 0 {
            progress.start(program, step);
        }
        let is_finished = match &program.steps[step as usize].work {
            Work::Batch(tasks) => {
                for task in &program.tasks[tasks.start as usize..tasks.end as usize] {
                    loans.perform(task, 0, task.bytes)?;
                    spent += task.bytes + 64;
                }
                true
            }
            Work::Task(task) => {
                let task = &program.tasks[*task as usize];
                let bytes = (task.bytes - *done as usize).min(if needs_polling || progress.has_messages() {
                    SLICE
                } else {
                    usize::MAX
                });
                loans.perform(task, *done as usize, bytes)?;
                (*done, spent) = (*done + bytes as u64, spent + bytes);
                *done == task.bytes as u64
            }
            Work::Calc(0) => true,
            Work::Calc(nanoseconds) => {
                let (started, slice) = (Instant::now(), Duration::from_nanos(nanoseconds - *done).min(TIME_SLICE));
                while started.elapsed() < slice {
                    std::hint::spin_loop();
                }
                (*done, spent) = (*done + started.elapsed().as_nanos() as u64, SLICE);
                *done >= *nanoseconds
            }
            _ => unreachable!("other steps are of other classes"),
        };
        if !is_finished {
            progress.ready[Class::Local as usize].insert(step);
            return check_deadline(run);
        }
        *done = 0;
        progress.finish(program, step);
        if spent >= SLICE || progress.has_messages() {
            break;
        }
    }
    Ok(())
}
