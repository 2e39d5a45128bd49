//! The transport between ranks that are threads of one process.
//!
//! Messages normally go through rings, as between MPI processes on one host. Without rings, the end of a message that comes
//! first is noted in a table, and the end that comes second copies the data.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use goalc_base::{Error, Result};
use hashbrown::HashMap;

use super::bell::Bell;
use super::ring::ring_bytes;
use super::{ControlMessage, Direction, Token, Transfer, Transport};
use crate::memory::{Arena, Span};

/// The most ranks that add what they waited for to a failure, so that it fits a screen.
const MAX_QUOTED_RANKS: usize = 4;

/// What the threads of a job share.
pub struct Job {
    /// Each rank's inward rings, or nothing.
    rings: Vec<Arena>,
    has_exited: Vec<AtomicBool>,
    /// Whether `state` has a failure, which can be asked without the lock.
    has_failed: AtomicBool,
    /// Each rank's, if ranks outnumber processors.
    bells: Vec<Bell>,
    state: Mutex<JobState>,
}

#[derive(Default)]
struct JobState {
    /// The end of each message that came first, by sender, receiver and id.
    unmatched: HashMap<(u32, u32, u32), Transfer>,
    /// For each rank, the finished transfers that it has not yet been told of.
    finished: Vec<Vec<Token>>,
    /// Each rank's control messages, of even and of odd exchanges. No rank can be more than one exchange ahead.
    inboxes: Vec<[Vec<ControlMessage>; 2]>,
    /// The exchanges that have been started, summed over the ranks.
    exchanges_started: u64,
    failure: Option<Error>,
    failed_ranks: usize,
}

impl Job {
    pub fn new(ranks: usize, has_rings: bool) -> Result<Arc<Self>> {
        let inward_rings = |_| Arena::new((ranks * ring_bytes(ranks)) as u64, "shared memory");
        let is_oversubscribed = ranks > std::thread::available_parallelism().map_or(1, usize::from);
        let state = JobState {
            finished: vec![Vec::new(); ranks],
            inboxes: vec![Default::default(); ranks],
            ..JobState::default()
        };
        Ok(Arc::new(Self {
            rings: if has_rings { (0..ranks).map(inward_rings).collect::<Result<_>>()? } else { Vec::new() },
            has_exited: (0..ranks).map(|_| AtomicBool::new(false)).collect(),
            has_failed: AtomicBool::new(false),
            bells: (0..ranks).filter(|_| is_oversubscribed).map(|_| Bell::default()).collect(),
            state: Mutex::new(state),
        }))
    }

    fn ranks(&self) -> usize {
        self.has_exited.len()
    }

    fn state(&self) -> MutexGuard<'_, JobState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mark_exited(&self, rank: usize) {
        self.has_exited[rank].store(true, Ordering::Release);
    }

    /// The first error of any rank.
    pub fn failure(&self) -> Option<Error> {
        self.state().failure.clone()
    }

    /// As [`Transport::fail`]. No thread touches another's buffers afterwards.
    pub fn fail(&self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        let mut state = self.state();
        self.has_failed.store(true, Ordering::Release);
        self.bells.iter().for_each(Bell::ring);
        state.unmatched.clear();
        state.failed_ranks += 1;
        let first = state.failure.take().unwrap_or(error);
        let failure = if state.failed_ranks <= MAX_QUOTED_RANKS { add_waiting(first) } else { first };
        state.failure.insert(failure).clone()
    }
}

/// One rank's end of a job.
pub struct Threads {
    job: Arc<Job>,
    rank: u32,
    exchanges_started: u64,
}

impl Threads {
    /// The rank's own thread must call this.
    pub fn new(job: Arc<Job>, rank: usize) -> Self {
        job.bells.get(rank).into_iter().for_each(Bell::take_up);
        Self { job, rank: rank as u32, exchanges_started: 0 }
    }

    /// Which of a rank's two inboxes the current exchange uses.
    fn inbox(&self) -> usize {
        self.exchanges_started as usize % 2
    }
}

impl Transport for Threads {
    fn rings(&self, peer: u32) -> Option<[Span; 2]> {
        let bytes = ring_bytes(self.job.ranks());
        let ring =
            |from: u32, to: u32| Some(self.job.rings.get(to as usize)?.span().slice(from as usize * bytes, bytes));
        Some([ring(self.rank, peer)?, ring(peer, self.rank)?])
    }

    fn bell(&self, rank: u32) -> Option<Bell> {
        self.job.bells.get(rank as usize).cloned()
    }

    /// Rings compare ids by their signed difference, so this leaves two bits spare.
    fn id_space(&self) -> u32 {
        1 << 30
    }

    fn is_oversubscribed(&self) -> bool {
        !self.job.bells.is_empty()
    }

    fn reserve(&mut self, transfers: usize) {
        self.job.state().finished[self.rank as usize].reserve(transfers);
    }

    fn post(&mut self, direction: Direction, peer: u32, transfer: Transfer) {
        let mut state = self.job.state();
        if state.failure.is_some() {
            return;
        }
        let is_send = direction == Direction::Send;
        let (from, to) = if is_send { (self.rank, peer) } else { (peer, self.rank) };
        let Some(other_end) = state.unmatched.remove(&(from, to, transfer.id)) else {
            state.unmatched.insert((from, to, transfer.id), transfer);
            return;
        };
        let (source, target) = if is_send { (transfer.data, other_end.data) } else { (other_end.data, transfer.data) };
        if source.len() != target.len() {
            drop(state);
            let cause = format!("rank {from} sends {} bytes, but rank {to} expects {}", source.len(), target.len());
            self.job.fail(Error::failed(cause), &|error| error);
            return;
        }
        // The lock is held, so the other rank cannot fail and take its memory back meanwhile.
        target.copy_from(source);
        state.finished[peer as usize].push(other_end.token);
        state.finished[self.rank as usize].push(transfer.token);
        self.job.bells.get(peer as usize).into_iter().for_each(Bell::ring);
    }

    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()> {
        done.append(&mut self.job.state().finished[self.rank as usize]);
        Ok(())
    }

    fn on_stall(&mut self) -> Result<()> {
        if self.job.has_failed.load(Ordering::Acquire) { self.job.failure().map_or(Ok(()), Err) } else { Ok(()) }
    }

    fn has_exited(&self, peer: u32) -> bool {
        self.job.has_exited[peer as usize].load(Ordering::Acquire)
    }

    fn start_exchange(&mut self, messages: Vec<ControlMessage>) {
        self.exchanges_started += 1;
        let mut state = self.job.state();
        for (to, bytes) in messages {
            state.inboxes[to][self.inbox()].push((self.rank as usize, bytes));
        }
        state.exchanges_started += 1;
        if state.exchanges_started == self.exchanges_started * self.job.ranks() as u64 {
            self.job.bells.iter().for_each(Bell::ring);
        }
    }

    fn poll_exchange(&mut self) -> Result<Option<Vec<ControlMessage>>> {
        let mut state = self.job.state();
        let ranks = self.job.ranks();
        let all_have_started = state.exchanges_started >= self.exchanges_started * ranks as u64;
        if all_have_started {
            return Ok(Some(std::mem::take(&mut state.inboxes[self.rank as usize][self.inbox()])));
        }
        match (0..ranks as u32).find(|&rank| self.has_exited(rank)) {
            Some(absent) => Err(Error::failed(format!("rank {} waits for rank {absent}, which has ended", self.rank))),
            None => Ok(None),
        }
    }

    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        self.job.fail(error, add_waiting)
    }
}
