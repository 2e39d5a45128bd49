//! All traffic other than tensor entries, through the library's collectives, and agreement on what has gone wrong.
//!
//! A rank that fails goes on taking part, without data, until the next [round](Control::round) tells all ranks.

pub mod ledger;
pub mod record;
pub mod trace;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use goalc_base::{Error, ErrorKind, Result};
use goalc_runtime::collective::{Call, Collectives};
use goalc_runtime::{Bind, Communicator};
use goalc_schedule::ir::{Collective, Element, Hosts, ReduceOp};
use goalc_schedule::model::Machine;

use ledger::Ledger;
use record::Record;
use trace::Trace;

const KINDS: [ErrorKind; 5] =
    [ErrorKind::Failed, ErrorKind::Rejected, ErrorKind::Usage, ErrorKind::Unreadable, ErrorKind::OutOfMemory];
/// Rounds are padded to a power of two of at least so many words, so that a few plans serve them all.
const FEWEST_WORDS: usize = 32;
/// Marks a word of which the largest is wanted.
const MAX: u64 = 1 << 63;

/// One rank's number in a round. It has 63 bits, and sums wrap.
#[derive(Clone, Copy)]
pub enum Word {
    Sum(u64),
    Max(u64),
}

impl Word {
    pub fn any(flag: bool) -> Self {
        Self::Max(flag.into())
    }

    /// What a round would make of it if there were no other rank.
    pub fn own(self) -> u64 {
        self.bits() & !MAX
    }

    fn bits(self) -> u64 {
        match self {
            Self::Sum(number) => number & !MAX,
            Self::Max(number) => number | MAX,
        }
    }
}

fn combined(a: u64, b: u64) -> u64 {
    if a & MAX == 0 { (a + b) & !MAX } else { a.max(b) }
}

fn tally(words: &mut [u64]) -> Call<'_> {
    Call::in_place(Collective::Allreduce, words).reduction(Bind::reduction("tally", &combined))
}

/// What ranks have sent and waited for, up to their last call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Of all ranks together, control included.
    pub bytes: u64,
    /// The most that any rank has sent other than tensor entries.
    pub control_bytes: u64,
    /// The collectives that carried those.
    pub control_rounds: u64,
}

/// A failure that the other ranks have not been told of.
struct Failure {
    error: Error,
    /// Whether no later step can have built on what failed, so that the step can be tried in another way.
    is_recoverable: bool,
}

/// Marks what was made since the last failure. Once another is known, some rank may lack its part of that.
#[derive(Debug, Clone, Default)]
pub struct Validity(Arc<AtomicBool>);

impl Validity {
    pub fn holds(&self) -> bool {
        !self.0.load(Relaxed)
    }
}

pub struct Control {
    /// None for a forecast, in which this process is no rank and holds nothing.
    collectives: Option<Collectives>,
    pub hosts: Hosts,
    pub machine: Machine,
    /// Without a topology.
    pub uniform_machine: Machine,
    /// Whether every step ends with a round, as it must for one that runs out of memory to be tried again.
    pub is_careful: bool,
    /// Whether any rank may have failed, or done work, since the last round. It is alike on all ranks when a call ends,
    /// because every step ends with an attempt that all make.
    has_news: bool,
    failure: Option<Failure>,
    /// A failure that all ranks know of, and that ends the call.
    fatal: Option<Error>,
    validity: Validity,
    pub own: Traffic,
    own_multiply_adds: u64,
    pub all: Traffic,
    pub multiply_adds: Vec<u64>,
    pub ledger: Ledger,
    pub record: Option<Record>,
    pub trace: Trace,
}

impl Control {
    pub fn new(communicator: &Communicator) -> Self {
        let control = Self::for_forecast(communicator.hosts().clone(), communicator.machine());
        Self { collectives: Some(Collectives::new(communicator)), ..control }
    }

    pub fn for_forecast(hosts: Hosts, machine: &Machine) -> Self {
        let machine = machine.placed(&hosts);
        Self {
            collectives: None,
            uniform_machine: machine.uniform(),
            machine,
            is_careful: false,
            has_news: false,
            failure: None,
            fatal: None,
            validity: Validity::default(),
            own: Traffic::default(),
            own_multiply_adds: 0,
            all: Traffic::default(),
            multiply_adds: vec![0; hosts.num_ranks()],
            ledger: Ledger::default(),
            record: None,
            trace: Trace::default(),
            hosts,
        }
    }

    pub fn collectives_mut(&mut self) -> Option<&mut Collectives> {
        self.collectives.as_mut()
    }

    pub fn record_mut(&mut self) -> &mut Record {
        let is_keeper = self.rank() == 0 || self.is_forecast();
        self.record.get_or_insert_with(|| Record::new(is_keeper))
    }

    pub fn communicator(&self) -> Option<&Communicator> {
        self.collectives.as_ref().map(Collectives::communicator)
    }

    pub fn validity(&self) -> Validity {
        self.validity.clone()
    }

    pub fn is_forecast(&self) -> bool {
        self.collectives.is_none()
    }

    /// For a forecast, one past the last.
    pub fn rank(&self) -> usize {
        self.communicator().map_or(self.size(), Communicator::rank)
    }

    pub fn size(&self) -> usize {
        self.hosts.num_ranks()
    }

    pub fn spans_hosts(&self) -> bool {
        self.hosts.num_hosts() > 1
    }

    /// Whether this rank has data, and has not failed.
    pub fn is_working(&self) -> bool {
        self.failure.is_none() && !self.is_forecast()
    }

    /// Does this rank's share of some work, unless it has failed. An error is kept for the next round.
    pub fn attempt<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        self.has_news = true;
        if !self.is_working() {
            return None;
        }
        let is_recoverable = self.is_careful;
        work().map_err(|error| self.failure = Some(Failure { error, is_recoverable })).ok()
    }

    /// Charges the bytes and the multiply-adds since the last step to one that `--explain` describes so.
    pub fn note_step(&mut self, what: Option<String>, multiply_adds: u64) {
        self.own_multiply_adds = multiply_adds;
        self.ledger.note(what, self.own.bytes, multiply_adds);
    }

    /// Counts the bytes that this rank sends in a transfer, which all ranks take part in.
    pub fn note_transfer(&mut self, bytes: u64) {
        (self.own.bytes, self.has_news) = (self.own.bytes + bytes, true);
    }

    /// A round, if the ranks are careful. One that has had nothing to do cannot know whether others have news.
    pub fn confirm(&mut self) -> Result<()> {
        self.fatal.clone().map_or(Ok(()), Err)?;
        if self.is_careful { self.round(&[]).map(drop) } else { Ok(()) }
    }

    /// Ends a call of the user's, so that all ranks return the same.
    pub fn close<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let told = if self.has_news && self.fatal.is_none() { self.round(&[]).map(drop) } else { Ok(()) };
        self.fatal.take().map_or(told, Err).and(outcome)
    }

    /// Passes an outcome on if all ranks have succeeded.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.attempt(|| outcome.as_ref().map(drop).map_err(Error::clone));
        self.round(&[]).and(outcome)
    }

    /// Combines all ranks' words. If any rank has failed, all get the error of the first.
    pub fn round(&mut self, words: &[Word]) -> Result<Vec<u64>> {
        self.fatal.clone().map_or(Ok(()), Err)?;
        let (rank, size) = (self.rank(), self.size());
        let mut all = Vec::from_iter(words.iter().copied().chain(self.ledger.unshared()).map(Word::bits));
        let (used, padded) = (all.len(), (all.len() + 3).next_power_of_two().max(FEWEST_WORDS));
        all.resize(padded, 0);
        all.extend((0..size).map(|other| if other == rank { self.own_multiply_adds & !MAX } else { 0 }));

        self.count("round", &tally(&mut all), true)?;
        let unwritten = self.record.as_mut().and_then(|record| record.failure.take());
        self.failure = self.failure.take().or(unwritten.map(|error| Failure { error, is_recoverable: false }));
        let first_failed = Word::Max(if self.failure.is_some() { (size - rank) as u64 } else { 0 });
        let status = [first_failed, Word::Sum(self.own.bytes), Word::Max(self.own.control_bytes)];
        all[used..][..3].copy_from_slice(&status.map(Word::bits));
        self.run("round", tally(&mut all))?;
        all.iter_mut().for_each(|word| *word &= !MAX);

        self.has_news = false;
        self.ledger.add_shared(&all[words.len()..used]);
        self.all = Traffic { bytes: all[used + 1], control_bytes: all[used + 2], ..self.own };
        self.multiply_adds.copy_from_slice(&all[padded..]);
        match (all[used], self.is_forecast()) {
            (_, true) => self.failure.take().map_or(Ok(()), |failure| Err(failure.error))?,
            (0, false) => {}
            (from_end, false) => return Err(self.failure_of(size - from_end as usize)?),
        }
        all.truncate(words.len());
        Ok(all)
    }

    /// Tells all ranks of one's failure.
    fn failure_of(&mut self, rank: usize) -> Result<Error> {
        std::mem::take(&mut self.validity).0.store(true, Relaxed);
        let own = self.failure.take();
        let mut text = own.as_ref().map_or(Vec::new(), |own| own.error.to_string().into_bytes());
        let mut header = own.map_or([0; 3], |Failure { error, is_recoverable }| {
            let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
            [kind as u64, is_recoverable.into(), text.len() as u64]
        });
        self.collective("failure", Call::in_place(Collective::Bcast, &mut header).root(rank))?;
        text.resize(header[2] as usize, 0);
        self.collective("failure", Call::in_place(Collective::Bcast, &mut text).root(rank))?;
        let (kind, cause) = (KINDS[header[0] as usize], String::from_utf8_lossy(&text));
        let is_local = matches!(kind, ErrorKind::Failed | ErrorKind::OutOfMemory) && self.size() > 1;
        let error = Error::new(kind, if is_local { format!("{cause} (rank {rank})") } else { cause.into() });
        self.fatal = (header[1] == 0).then(|| error.clone());
        Ok(error)
    }

    /// Refuses to go on unless all ranks have the same digests. Each comes with a plural noun for what it is a digest of.
    pub fn ensure_same(&mut self, given: &[(&str, u64)]) -> Result<()> {
        let extremes = self.round(&Vec::from_iter(given.iter().flat_map(|&(_, own)| [own, !own].map(Word::Max))))?;
        match self.communicator() {
            Some(world) if extremes.chunks(2).any(|pair| pair[0] != !pair[1] & !MAX) => world.ensure_same(given),
            _ => Ok(()),
        }
    }

    /// Reduces statistics. It says nothing of failures.
    pub fn combine<T: Element>(&mut self, name: &str, op: ReduceOp, numbers: &mut [T]) -> Result<()> {
        self.collective(name, Call::in_place(Collective::Allreduce, numbers).op(op))
    }

    /// Reduces the entries of a small tensor.
    pub fn combine_entries<T: Element>(&mut self, op: ReduceOp, entries: &mut [T]) -> Result<()> {
        let call = Call::in_place(Collective::Allreduce, entries).op(op);
        self.count("allreduce", &call, false)?;
        self.run("allreduce", call)
    }

    /// All ranks' numbers, of which each has as many. It says nothing of failures.
    pub fn gather<T: Element>(&mut self, name: &str, own: &[T]) -> Result<Vec<T>> {
        let mut all = bytemuck::zeroed_vec(own.len() * self.size());
        self.collective(name, Call::new(Collective::Allgather, own, &mut all)).map(|()| all)
    }

    /// All ranks' messages, of any lengths, if all ranks have one.
    pub fn share(&mut self, message: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let own = self.attempt(|| message).unwrap_or_default();
        let longest = self.round(&[Word::Max(own.len() as u64)])?[0] as usize;
        let mut slot = [&(own.len() as u64).to_le_bytes()[..], &own].concat();
        slot.resize((size_of::<u64>() + longest).next_power_of_two(), 0);
        let message = |slot: &[u8]| {
            slot.split_first_chunk()
                .map_or(Vec::new(), |(len, rest)| rest[..u64::from_le_bytes(*len) as usize].to_vec())
        };
        Ok(self.gather("share", &slot)?.chunks(slot.len()).map(message).collect())
    }

    /// Sends letters to ranks that do not expect them, and returns those for this one, by sender.
    pub fn exchange(&mut self, name: &str, letters: &[(usize, Vec<u8>)]) -> Result<Vec<(usize, Vec<u8>)>> {
        self.charge(letters.iter().map(|(_, letter)| letter.len() as u64).sum(), true);
        self.record.iter_mut().try_for_each(|record| record.exchange(name, &self.machine))?;
        let _span = self.trace.span(name);
        let letters = Vec::from_iter(letters.iter().map(|(rank, letter)| (*rank, &letter[..])));
        self.collectives.as_ref().map_or(Ok(Vec::new()), |collectives| collectives.exchange(&letters))
    }

    fn collective(&mut self, name: &str, call: Call) -> Result<()> {
        self.count(name, &call, true)?;
        self.run(name, call)
    }

    fn count(&mut self, name: &str, call: &Call, is_control: bool) -> Result<()> {
        if self.size() > 1 {
            let bytes = self.collectives.as_ref().map_or(Ok(0), |collectives| collectives.bytes_sent(call))?;
            self.charge(bytes, is_control);
            let (collectives, machine) = (self.collectives.as_ref(), &self.machine);
            self.record.iter_mut().try_for_each(|record| record.collective(name, call, collectives, machine))?;
        }
        Ok(())
    }

    fn charge(&mut self, bytes: u64, is_control: bool) {
        self.own.bytes += bytes;
        if is_control && self.size() > 1 {
            (self.own.control_bytes, self.own.control_rounds) =
                (self.own.control_bytes + bytes, self.own.control_rounds + 1);
        }
    }

    fn run(&mut self, name: &str, call: Call) -> Result<()> {
        let _span = self.trace.span(name);
        self.collectives.as_ref().map_or(Ok(()), |collectives| collectives.run(call))
    }
}
