//! Ranks as threads of one process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use goalc_base::{Error, Result};
use hashbrown::HashMap;

use super::ring::ring_bytes;
use super::{Letter, Token, Transfer, Transport};
use crate::execute::executable::Way;
use crate::memory::{Arena, Span};

/// Ranks that may add what they waited for to a failure.
const MAX_WITNESSES: usize = 4;

/// What the threads of a job share.
pub struct Job {
    /// Each rank's inward rings. Without them, a send waits for its receive and then copies directly.
    rings: Vec<Arena>,
    has_left: Vec<AtomicBool>,
    has_failed: AtomicBool,
    is_crowded: bool,
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    /// The end of a message that came first, by sender, receiver and id.
    waiting: HashMap<(u32, u32, u32), Transfer>,
    finished: Vec<Vec<Token>>,
    /// Each rank's letters, of even and of odd exchanges.
    letters: Vec<[Vec<Letter>; 2]>,
    exchanges_entered: u64,
    failure: Option<Error>,
    witnesses: usize,
}

impl Job {
    pub fn new(ranks: usize, has_rings: bool) -> Result<Arc<Self>> {
        let rings =
            (0..ranks).filter(|_| has_rings).map(|_| Arena::new((ranks * ring_bytes(ranks)) as u64, "shared memory"));
        Ok(Arc::new(Self {
            rings: rings.collect::<Result<_>>()?,
            has_left: (0..ranks).map(|_| AtomicBool::new(false)).collect(),
            has_failed: AtomicBool::new(false),
            is_crowded: ranks > std::thread::available_parallelism().map_or(1, usize::from),
            desk: Mutex::new(Desk {
                finished: vec![Vec::new(); ranks],
                letters: vec![Default::default(); ranks],
                ..Desk::default()
            }),
        }))
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn leave(&self, rank: usize) {
        self.has_left[rank].store(true, Ordering::Release);
    }

    /// The first error of any rank.
    pub fn failure(&self) -> Option<Error> {
        self.desk().failure.clone()
    }

    pub fn fail(&self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        let mut desk = self.desk();
        self.has_failed.store(true, Ordering::Release);
        desk.waiting.clear();
        desk.witnesses += 1;
        let first = desk.failure.take().unwrap_or(error);
        let failure = if desk.witnesses <= MAX_WITNESSES { add_waiting(first) } else { first };
        desk.failure.insert(failure).clone()
    }
}

pub struct Threads {
    job: Arc<Job>,
    rank: u32,
    exchanges: u64,
}

impl Threads {
    pub fn new(job: Arc<Job>, rank: usize) -> Self {
        Self { job, rank: rank as u32, exchanges: 0 }
    }
}

impl Transport for Threads {
    fn rings(&self, peer: u32) -> Option<[Span; 2]> {
        let bytes = ring_bytes(self.job.has_left.len());
        let ring =
            |from: u32, to: u32| Some(self.job.rings.get(to as usize)?.span().slice(from as usize * bytes, bytes));
        Some([ring(self.rank, peer)?, ring(peer, self.rank)?])
    }

    fn id_space(&self) -> u32 {
        1 << 30
    }

    fn is_crowded(&self) -> bool {
        self.job.is_crowded
    }

    fn reserve(&mut self, transfers: usize) {
        self.job.desk().finished[self.rank as usize].reserve(transfers);
    }

    fn post(&mut self, way: Way, peer: u32, transfer: Transfer) {
        let mut desk = self.job.desk();
        let (from, to) = if way == Way::Send { (self.rank, peer) } else { (peer, self.rank) };
        if desk.failure.is_some() {
            return;
        }
        let Some(other) = desk.waiting.remove(&(from, to, transfer.id)) else {
            desk.waiting.insert((from, to, transfer.id), transfer);
            return;
        };
        let (sent, room) = if way == Way::Send { (transfer.data, other.data) } else { (other.data, transfer.data) };
        if sent.len() != room.len() {
            drop(desk);
            let misfit = format!("rank {from} sends {} bytes, but rank {to} expects {}", sent.len(), room.len());
            self.job.fail(Error::failed(misfit), &|error| error);
            return;
        }
        // The lock is held, so the other rank cannot fail and take its memory back meanwhile.
        room.copy_from(sent);
        desk.finished[peer as usize].push(other.token);
        desk.finished[self.rank as usize].push(transfer.token);
    }

    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()> {
        done.append(&mut self.job.desk().finished[self.rank as usize]);
        Ok(())
    }

    fn attend(&mut self) -> Result<()> {
        self.job.has_failed.load(Ordering::Acquire).then(|| self.job.failure()).flatten().map_or(Ok(()), Err)
    }

    fn has_left(&self, peer: u32) -> bool {
        self.job.has_left[peer as usize].load(Ordering::Acquire)
    }

    fn send_letters(&mut self, letters: Vec<Letter>) {
        let mut desk = self.job.desk();
        self.exchanges += 1;
        for (to, bytes) in letters {
            desk.letters[to][self.exchanges as usize % 2].push((self.rank as usize, bytes));
        }
        desk.exchanges_entered += 1;
    }

    fn collect_letters(&mut self) -> Result<Option<Vec<Letter>>> {
        let (mut desk, ranks) = (self.job.desk(), self.job.has_left.len());
        if desk.exchanges_entered >= self.exchanges * ranks as u64 {
            return Ok(Some(std::mem::take(&mut desk.letters[self.rank as usize][self.exchanges as usize % 2])));
        }
        match (0..ranks as u32).find(|&rank| self.has_left(rank)) {
            Some(absent) => Err(Error::failed(format!("rank {} waits for rank {absent}, which has ended", self.rank))),
            None => Ok(None),
        }
    }

    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        self.job.fail(error, add_waiting)
    }
}
