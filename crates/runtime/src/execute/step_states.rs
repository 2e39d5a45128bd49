//! Which steps of a run are waiting, ready and finished, by counting each one's unmet dependencies.

use std::time::Instant;

use goalc_schedule::model;

use super::executable::{Executable, Queue, Successors};
use super::ready_set::ReadySet;

/// In place of a count of unmet dependencies: the step has finished.
const FINISHED: u32 = u32::MAX;
/// In place of a count: a receive is doing this step's work. It is too large ever to be counted down to zero.
const FUSED: u32 = u32::MAX / 2;

pub struct StepStates {
    unmet: Vec<u32>,
    ready: [ReadySet; Queue::COUNT],
    unfinished: u32,
    pub trace: Option<Box<Trace>>,
}

/// When each step started and finished, in nanoseconds after `origin`.
pub struct Trace {
    pub origin: Instant,
    pub steps: Vec<model::Span>,
}

impl StepStates {
    pub fn new(steps: usize) -> Self {
        let ready = std::array::from_fn(|_| ReadySet::new(steps));
        Self { unmet: vec![0; steps], ready, unfinished: 0, trace: None }
    }

    /// Goes to the start of a run that has done the first steps of its [order](Executable::order). The last run must
    /// have finished, which leaves the ready sets empty.
    #[inline]
    pub fn reset(&mut self, executable: &Executable, done: usize) {
        self.unmet.copy_from_slice(&executable.dependency_counts);
        self.unfinished = executable.steps.len() as u32;
        for &(step, queue) in &executable.initial_steps {
            self.push_ready(queue, step);
        }
        for &step in executable.order.iter().flat_map(|order| &order[..done]) {
            self.ready[executable.steps[step as usize].work.queue() as usize].remove(step);
            self.start(executable, step);
            self.finish(executable, step);
        }
    }

    #[inline]
    pub fn all_finished(&self) -> bool {
        self.unfinished == 0
    }

    #[inline]
    pub fn has_ready(&self, queue: Queue) -> bool {
        !self.ready[queue as usize].is_empty()
    }

    #[inline]
    pub fn has_ready_messages(&self) -> bool {
        self.has_ready(Queue::Send) || self.has_ready(Queue::Receive)
    }

    #[inline]
    pub fn push_ready(&mut self, queue: Queue, step: u32) {
        self.ready[queue as usize].insert(step);
    }

    /// Takes the most urgent step out of a queue.
    #[inline]
    pub fn pop_ready(&mut self, queue: Queue) -> Option<u32> {
        self.ready[queue as usize].pop()
    }

    /// Releases the steps that wait only for this one to start (`irequires`).
    #[inline(always)]
    pub fn start(&mut self, executable: &Executable, step: u32) {
        let Successors { of_start, of_finish, .. } = executable.steps[step as usize].successors;
        self.release(&executable.successors[of_start as usize..of_finish as usize]);
        if self.trace.is_some() {
            self.record_time(step, |span| &mut span.start);
        }
    }

    /// Releases the steps that wait for this one to finish.
    #[inline(always)]
    pub fn finish(&mut self, executable: &Executable, step: u32) {
        let Successors { of_finish, end, .. } = executable.steps[step as usize].successors;
        self.release(&executable.successors[of_finish as usize..end as usize]);
        self.unmet[step as usize] = FINISHED;
        self.unfinished -= 1;
        if self.trace.is_some() {
            self.record_time(step, |span| &mut span.finish);
        }
    }

    #[inline(always)]
    fn release(&mut self, successors: &[(u32, Queue)]) {
        for &(step, queue) in successors {
            let unmet = &mut self.unmet[step as usize];
            *unmet -= 1;
            if *unmet == 0 {
                self.push_ready(queue, step);
            }
        }
    }

    #[cold]
    fn record_time(&mut self, step: u32, field: fn(&mut model::Span) -> &mut f64) {
        if let Some(trace) = &mut self.trace {
            *field(&mut trace.steps[step as usize]) = trace.origin.elapsed().as_nanos() as f64;
        }
    }

    /// Hands a reduction's work to its receive, if that is all that it still waits for. Says whether it did.
    #[inline]
    pub fn try_fuse(&mut self, reduction: u32) -> bool {
        let unmet = &mut self.unmet[reduction as usize];
        let waits_only_for_receive = *unmet == 1;
        if waits_only_for_receive {
            *unmet = FUSED;
        }
        waits_only_for_receive
    }

    /// Also holds after the receive has finished, and so has counted the mark down by one.
    #[inline]
    pub fn is_fused(&self, reduction: u32) -> bool {
        (FUSED - 1..=FUSED).contains(&self.unmet[reduction as usize])
    }

    /// The steps that are ready or have started, and have not finished.
    pub fn active(&self) -> impl Iterator<Item = usize> {
        (0..self.unmet.len()).filter(|&step| self.unmet[step] == 0)
    }
}
