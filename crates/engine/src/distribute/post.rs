//! Runs the engine's schedules, and keeps the ranks agreed on whether anything has gone wrong.

use std::io::Write;
use std::path::PathBuf;

use goalc_base::{Error, ErrorKind, Result, files};
use goalc_runtime::{Bind, Communicator, Plan};
use goalc_schedule::ir::{Builder, Element, ElementType, ReduceOp, Role, Schedule};
use goalc_schedule::passes::Pass;

use super::wire;

/// The engine routes its parcels itself, and counts their memory, so the passes that restructure are left out.
pub const PASSES: &[Pass] = Pass::KEEPING_STRUCTURE;
/// A length and a message that is short enough travel in one round.
const SLOT: usize = 40;
const KINDS: [ErrorKind; 5] =
    [ErrorKind::Failed, ErrorKind::Rejected, ErrorKind::Usage, ErrorKind::Unreadable, ErrorKind::OutOfMemory];

/// A plan, and the bytes that this rank sends in a run of it.
#[derive(Clone)]
pub struct Compiled {
    plan: Plan,
    bytes: u64,
}

/// A rank that fails on its own goes on taking part, without data, until the next [`Post::share`] tells all ranks.
pub struct Post {
    pub communicator: Communicator,
    pub passes: &'static [Pass],
    /// Where schedules are written, and whether those that run are.
    pub emitting: Option<(PathBuf, bool)>,
    /// The bytes that this rank has sent.
    pub sent: u64,
    emitted: usize,
    failure: Option<Error>,
    slots: Option<Compiled>,
}

impl Post {
    pub fn new(communicator: Communicator) -> Self {
        Self { communicator, passes: PASSES, emitting: None, sent: 0, emitted: 0, failure: None, slots: None }
    }

    pub fn rank(&self) -> usize {
        self.communicator.rank()
    }

    pub fn size(&self) -> usize {
        self.communicator.size()
    }

    pub fn builder(&self) -> Builder {
        Builder::for_rank(self.rank(), self.size())
    }

    /// Keeps an error for the next [`Post::share`].
    pub fn defer<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }

    /// Writes a whole schedule into the folder, under the next number.
    pub fn emit(&mut self, name: &str, schedule: &Schedule) {
        let Some((folder, _)) = &self.emitting else { return };
        self.emitted += 1;
        let path = folder.join(format!("{:04}-{name}.goal", self.emitted));
        let made = std::fs::create_dir_all(folder)
            .map_err(|cause| Error::failed(format!("cannot make {}: {cause}", folder.display())));
        self.defer(made.and_then(|()| files::write_atomically(&path, |out| write!(out, "{schedule}"))));
    }

    /// Checks and optimises a schedule, of which each rank gives its part.
    pub fn compile(&mut self, name: &str, part: &Schedule) -> Result<Compiled> {
        self.compile_with(name, part, self.passes)
    }

    fn compile_with(&mut self, name: &str, part: &Schedule, passes: &[Pass]) -> Result<Compiled> {
        let plan = self.communicator.compile(part, passes)?;
        if let Some(whole) = plan.schedule().filter(|_| matches!(self.emitting, Some((_, true)))) {
            self.emit(name, whole);
        }
        Ok(Compiled { plan, bytes: part.totals().bytes })
    }

    /// Schedules of a fixed pattern are spared the rounds of talk that checking them whole takes, unless they are
    /// to be written out or this is a debug build, as the tests' is.
    fn compile_fixed(&mut self, name: &str, builder: Builder) -> Result<Compiled> {
        let part = builder.finish()?;
        if cfg!(debug_assertions) || matches!(self.emitting, Some((_, true))) {
            self.compile_with(name, &part, &[])?;
        }
        Ok(Compiled { bytes: part.totals().bytes, plan: self.communicator.trust(part)? })
    }

    pub fn run<'a>(&mut self, compiled: &Compiled, binds: impl IntoIterator<Item = Bind<'a>>) -> Result<()> {
        self.sent += compiled.bytes;
        compiled.plan.run(binds)
    }

    /// Bruck's allgather. Each rank's buffer has its own block first, and then those of the ranks after it.
    fn gathering(&mut self, lengths: &[usize]) -> Result<Compiled> {
        let (rank, size, mut builder) = (self.rank(), self.size(), self.builder());
        let mut starts = vec![0];
        (0..size).for_each(|step| starts.push(starts[step] + lengths[(rank + step) % size] as u64));
        let blocks = builder.buffer("blocks", Role::InOut, ElementType::U8, |_| starts[size]);
        for distance in distances(size) {
            let count = distance.min(size - distance);
            builder.send(rank, blocks.region(0..starts[count]), (rank + size - distance) % size, 0);
            builder.recv(rank, blocks.region(starts[distance]..starts[distance + count]), (rank + distance) % size, 0);
        }
        self.compile_fixed("share", builder)
    }

    fn gather(&mut self, compiled: &Compiled, mut bytes: Vec<u8>, lengths: &[usize]) -> Result<Vec<Vec<u8>>> {
        bytes.resize(lengths.iter().sum(), 0);
        self.run(compiled, [Bind::output("blocks", &mut bytes)])?;
        let (mut rest, mut blocks) = (&bytes[..], vec![Vec::new(); self.size()]);
        for rank in (self.rank()..self.size()).chain(0..self.rank()) {
            blocks[rank] = rest.split_off(..lengths[rank]).unwrap_or_default().to_vec();
        }
        Ok(blocks)
    }

    /// Every rank's message. If any rank has failed, all get the error of the first.
    pub fn share(&mut self, message: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let (state, bytes) = match self.failure.take().map_or(message, Err) {
            Ok(bytes) => (0, bytes),
            Err(error) => {
                (1 + KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0), error.to_string().into())
            }
        };
        let (mut slot, slot_lengths) = (Vec::new(), vec![SLOT; self.size()]);
        wire::put(&mut slot, [state as u64, bytes.len() as u64]);
        let overflow = bytes.get(SLOT - slot.len()..).unwrap_or_default().to_vec();
        slot.extend(bytes.iter().take(SLOT - slot.len()));
        let slots = self.slots.clone().map_or_else(|| self.gathering(&slot_lengths), Ok)?;
        self.slots = Some(slots.clone());

        let (mut states, mut messages, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for slot in self.gather(&slots, slot, &slot_lengths)? {
            let rest = &mut &slot[..];
            let (state, len) = (wire::take(rest) as usize, wire::take(rest) as usize);
            states.push(state);
            missing.push(len.saturating_sub(rest.len()));
            messages.push(rest[..len.min(rest.len())].to_vec());
        }
        if missing.iter().any(|&missing| missing > 0) {
            let compiled = self.gathering(&missing)?;
            messages
                .iter_mut()
                .zip(self.gather(&compiled, overflow, &missing)?)
                .for_each(|(start, rest)| start.extend(rest));
        }
        let Some(rank) = states.iter().position(|&state| state > 0) else { return Ok(messages) };
        let (kind, cause) = (KINDS[states[rank] - 1], String::from_utf8_lossy(&messages[rank]));
        let is_local = matches!(kind, ErrorKind::Failed | ErrorKind::OutOfMemory) && self.size() > 1;
        Err(Error::new(kind, if is_local { format!("{cause} (rank {rank})") } else { cause.into() }))
    }

    /// Every rank's numbers, as for [`Post::share`].
    pub fn share_numbers<const N: usize>(&mut self, numbers: Result<[u64; N]>) -> Result<Vec<[u64; N]>> {
        let mut bytes = Vec::new();
        let message = numbers.map(|numbers| wire::put(&mut bytes, numbers)).map(|()| bytes);
        let numbers = |bytes: &Vec<u8>| {
            let rest = &mut &bytes[..];
            std::array::from_fn(|_| wire::take(rest))
        };
        Ok(self.share(message)?.iter().map(numbers).collect())
    }

    /// Passes an outcome on if all ranks have succeeded, in it and in all that they have deferred.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        self.share(outcome.as_ref().map(|_| Vec::new()).map_err(Error::clone)).and(outcome)
    }

    /// Combines all ranks' numbers up a binomial tree and back down it, so that all get the same bits.
    pub fn combine<T: Element>(&mut self, op: ReduceOp, numbers: &mut [T]) -> Result<()> {
        let (rank, size, len, mut builder) = (self.rank(), self.size(), numbers.len() as u64, self.builder());
        let total = builder.buffer("total", Role::InOut, T::TYPE, |_| len).region(0..len);
        let term = builder.buffer("term", Role::Scratch, T::TYPE, |_| len).region(0..len);
        let below = distances(size).take_while(|distance| rank % (2 * distance) == 0);
        let children: Vec<usize> = below.map(|distance| rank + distance).filter(|&child| child < size).collect();
        for &child in &children {
            builder.recv(rank, term, child, 0);
            builder.reduce(rank, op.clone(), total, term, total);
        }
        if rank > 0 {
            builder.send(rank, total, rank & (rank - 1), 0);
            builder.recv(rank, total, rank & (rank - 1), 0);
        }
        children.iter().rev().for_each(|&child| _ = builder.send(rank, total, child, 0));
        let compiled = self.compile_fixed("combine", builder)?;
        self.run(&compiled, [Bind::output("total", numbers)])
    }
}

/// The powers of two below `size`.
fn distances(size: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), |distance| Some(2 * distance)).take_while(move |&distance| distance < size)
}
