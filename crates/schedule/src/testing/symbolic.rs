//! Runs a schedule element by element on symbolic values, with sends that wait, and compares with MPI's definitions and
//! with its `ensure`s. It takes each region as a list of addresses.

use std::collections::BTreeSet;

use crate::ir::{Access, Action, BufferId, Collective, Order, Payload, ReduceOp, Region, Role, Schedule};

/// The sorted (rank, buffer, address) triples that were summed. Anything else that could be computed is `None`.
type Value = Option<Vec<(usize, BufferId, usize)>>;
/// The regions that one operation wrote, with their values.
type Written = Vec<(Region, Vec<Value>)>;

struct Interpreter<'a> {
    schedule: &'a Schedule,
    ops: Vec<Vec<&'a Action>>,
    /// Unwritten elements are `None`.
    memory: Vec<Vec<Vec<Option<Value>>>>,
    is_done: Vec<Vec<bool>>,
    /// What each operation wrote.
    results: Vec<Vec<Written>>,
    /// The ranks that are known to have entered, when each operation finishes.
    heard: Vec<Vec<BTreeSet<usize>>>,
}

/// Whether a schedule whose reduction is `sum` and whose counts are equal, does what it claims.
pub fn is_right(schedule: &Schedule) -> bool {
    let ops: Vec<Vec<_>> = schedule.ranks.iter().map(|rank| rank.ops().map(|op| &op.action).collect()).collect();
    let buffer = |rank: usize, id| {
        let value = |at| schedule.buffer(id).role.is_input().then(|| Some(vec![(rank, id, at)]));
        (0..schedule.ranks[rank].length(id) as usize).map(value).collect()
    };
    let mut interpreter = Interpreter {
        schedule,
        memory: (0..ops.len()).map(|rank| schedule.buffer_ids().map(|id| buffer(rank, id)).collect()).collect(),
        results: ops.iter().map(|ops| vec![Vec::new(); ops.len()]).collect(),
        is_done: ops.iter().map(|ops| vec![false; ops.len()]).collect(),
        heard: ops.iter().enumerate().map(|(rank, ops)| vec![BTreeSet::from([rank]); ops.len()]).collect(),
        ops,
    };
    let at_start = interpreter.memory.clone();
    interpreter.run().is_some() && interpreter.meets_claim() && interpreter.meets_ensures(at_start).is_some()
}

fn addresses(schedule: &Schedule, region: Region) -> Vec<usize> {
    (0..region.len()).map(|position| schedule.layouts.address(region, position) as usize).collect()
}

fn overlap(schedule: &Schedule, a: Region, b: Region) -> bool {
    a.buffer == b.buffer
        && !BTreeSet::from_iter(addresses(schedule, a)).is_disjoint(&BTreeSet::from_iter(addresses(schedule, b)))
}

impl Interpreter<'_> {
    fn run(&mut self) -> Option<()> {
        let all: Vec<_> =
            self.ops.iter().enumerate().flat_map(|(rank, ops)| (0..ops.len()).map(move |at| (rank, at))).collect();
        while self.is_done.iter().flatten().any(|is_done| !is_done) {
            let mut has_moved = false;
            for &(rank, at) in &all {
                has_moved |= self.may_start(rank, at) && self.try_op(rank, at)?;
            }
            has_moved.then_some(())?;
        }
        Some(())
    }

    /// What must have finished before an operation starts.
    fn awaited(&self, rank: usize, at: usize) -> Vec<usize> {
        let conflicts = |earlier: &usize| {
            let clash = |a: &(Access, Region)| {
                self.ops[rank][at]
                    .accesses()
                    .iter()
                    .any(|b| (a.0.writes() || b.0.writes()) && overlap(self.schedule, a.1, b.1))
            };
            self.ops[rank][*earlier].accesses().iter().any(clash)
        };
        let stated = self.schedule.ranks[rank].stated().filter(|edge| edge.1 as usize == at);
        let stated = stated.flat_map(|(earlier, _, order)| {
            if order == Order::IRequires { self.awaited(rank, earlier as usize) } else { vec![earlier as usize] }
        });
        (0..at).filter(conflicts).chain(stated).collect()
    }

    fn may_start(&self, rank: usize, at: usize) -> bool {
        !self.is_done[rank][at] && self.awaited(rank, at).iter().all(|&earlier| self.is_done[rank][earlier])
    }

    /// The k-th opposite end in the same channel, for the k-th of this one.
    fn partner(&self, rank: usize, at: usize) -> Option<(usize, usize)> {
        let (action, message) = (self.ops[rank][at], self.ops[rank][at].message()?);
        let ends = |of: usize, is_send: bool, peer: usize| {
            let is_in_channel = move |other: &Action| {
                other.is_send() == is_send
                    && other.message().is_some_and(|m| {
                        (m.peer as usize, m.tag, m.region().is_some())
                            == (peer, message.tag, message.region().is_some())
                    })
            };
            (0..self.ops[of].len()).filter(move |&index| is_in_channel(self.ops[of][index]))
        };
        let peer = message.peer as usize;
        let k = ends(rank, action.is_send(), peer).position(|index| index == at)?;
        Some((peer, ends(peer, !action.is_send(), rank).nth(k)?))
    }

    fn read(&self, rank: usize, region: Region) -> Option<Vec<Value>> {
        let buffer = &self.memory[rank][region.buffer.index()];
        addresses(self.schedule, region).into_iter().map(|address| buffer.get(address)?.clone()).collect()
    }

    fn write(&mut self, (rank, at): (usize, usize), region: Region, values: Vec<Value>) -> Option<()> {
        let addresses = addresses(self.schedule, region);
        let is_writable = values.is_empty() || self.schedule.buffer(region.buffer).role != Role::In;
        let are_distinct = BTreeSet::from_iter(&addresses).len() == addresses.len();
        (is_writable && are_distinct && addresses.len() == values.len()).then_some(())?;
        for (address, value) in addresses.into_iter().zip(&values) {
            *self.memory[rank][region.buffer.index()].get_mut(address)? = Some(value.clone());
        }
        self.results[rank][at].push((region, values));
        Some(())
    }

    /// Writes each rank's results again in program order, and looks at the memory at each `ensure`.
    fn meets_ensures(&mut self, at_start: Vec<Vec<Vec<Option<Value>>>>) -> Option<()> {
        self.memory = at_start.clone();
        for (rank, held) in self.schedule.ranks.iter().enumerate() {
            let mut results = self.results[rank].clone().into_iter().enumerate().peekable();
            for ensure in &held.ensures {
                while let Some((at, written)) = results.next_if(|(at, _)| *at < ensure.place as usize) {
                    written.into_iter().try_for_each(|(region, values)| self.write((rank, at), region, values))?;
                }
                let source = &at_start[ensure.owner as usize][ensure.source.buffer.index()];
                let wanted =
                    addresses(self.schedule, ensure.source).into_iter().map(|address| source.get(address)?.clone());
                (self.read(rank, ensure.region)? == wanted.collect::<Option<Vec<_>>>()?).then_some(())?;
            }
        }
        Some(())
    }

    fn finish(&mut self, rank: usize, at: usize, sender: Option<(usize, usize)>) {
        for (other, earlier) in self.awaited(rank, at).into_iter().map(|earlier| (rank, earlier)).chain(sender) {
            let heard = self.heard[other][earlier].clone();
            self.heard[rank][at].extend(heard);
        }
        self.is_done[rank][at] = true;
    }

    /// Says whether the operation could be done now, or nothing if it is illegal.
    fn try_op(&mut self, rank: usize, at: usize) -> Option<bool> {
        let schedule = self.schedule;
        let is_legal = |read: Region, written: Region| {
            (addresses(schedule, read) == addresses(schedule, written) || !overlap(schedule, read, written))
                .then_some(())
        };
        let mut sender = None;
        match self.ops[rank][at] {
            &Action::Copy { from, to } => {
                is_legal(from, to).and_then(|()| self.write((rank, at), to, self.read(rank, from)?))?
            }
            Action::Reduce(r) => {
                is_legal(r.left, r.into).and(is_legal(r.right, r.into)).filter(|()| r.left.len() == r.right.len())?;
                let sum = |(a, b): (Value, Value)| {
                    let mut both = [a?, b?].concat();
                    both.sort_unstable();
                    (r.op == ReduceOp::Sum).then_some(both)
                };
                self.write(
                    (rank, at),
                    r.into,
                    self.read(rank, r.left)?.into_iter().zip(self.read(rank, r.right)?).map(sum).collect(),
                )?;
            }
            kernel @ Action::Exec(_) => {
                kernel.reads().try_for_each(|read| self.read(rank, read).map(drop))?;
                for written in kernel.writes() {
                    kernel.reads().try_for_each(|read| is_legal(read, written))?;
                    (kernel.accesses().iter().filter(|access| access.0.writes()).count() == 1).then_some(())?;
                    self.write((rank, at), written, vec![None; written.len() as usize])?;
                }
            }
            // A send without data may be buffered. One with data finishes together with its receive.
            Action::Send(message) if self.partner(rank, at).map(|_| message.region())?.is_some() => return Some(false),
            Action::Recv(message) => {
                let (peer, send) = *sender.insert(self.partner(rank, at)?);
                match (self.ops[peer][send].message()?.payload, message.payload) {
                    (Payload::Data(from), Payload::Data(to)) if self.may_start(peer, send) => {
                        self.write((rank, at), to, self.read(peer, from)?)?;
                        self.finish(peer, send, None);
                    }
                    _ if self.is_done[peer][send] => {}
                    _ => return Some(false),
                }
            }
            _ => {}
        }
        self.finish(rank, at, sender);
        Some(true)
    }

    fn meets_claim(&self) -> bool {
        let Some(claim) = &self.schedule.claim else { return true };
        let p = self.ops.len();
        let Some((source, target)) = claim.buffers else {
            return p == 1 || self.heard.iter().all(|ops| ops.iter().flatten().collect::<BTreeSet<_>>().len() == p);
        };
        let root = claim.root as usize;
        let n = self.memory[root][source.index()].len();
        let wanted = |rank: usize, at: usize| match claim.collective {
            Collective::Reduce | Collective::Gather if rank != root => None,
            Collective::Exscan if rank == 0 => None,
            Collective::Bcast => Some((root..root + 1, at)),
            Collective::Reduce | Collective::Allreduce => Some((0..p, at)),
            Collective::Scan => Some((0..rank + 1, at)),
            Collective::Exscan => Some((0..rank, at)),
            Collective::ReduceScatter => Some((0..p, rank * n / p + at)),
            Collective::Scatter => Some((root..root + 1, rank * n / p + at)),
            Collective::Gather | Collective::Allgather => Some((at / n..at / n + 1, at % n)),
            _ => Some((at / (n / p)..at / (n / p) + 1, rank * n / p + at % (n / p))),
        };
        (0..p).all(|rank| {
            self.memory[rank][target.index()].iter().enumerate().all(|(at, found)| {
                wanted(rank, at).is_none_or(|(ranks, element)| {
                    *found == Some(Some(ranks.map(|from| (from, source, element)).collect()))
                })
            })
        })
    }
}
