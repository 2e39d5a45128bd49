//! An exchange in which receivers do not know their senders.

use std::collections::BTreeMap;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Builder, Collective, Element, ReduceOp, Role};
use goalc_schedule::passes;
use serde::{Deserialize, Serialize};

use super::{Call, Collectives};
use crate::Bind;

/// A part up to this size travels with its announcement.
const SMALL_PART: usize = 4 << 10;

/// Tells a rank of a part that is meant for it.
#[derive(Serialize, Deserialize)]
struct Notice {
    from: usize,
    to: usize,
    length: usize,
    /// The part itself, if it is small.
    bytes: Vec<u8>,
}

impl Collectives {
    /// Sends each part to its rank, and returns the parts sent here: by sender, and in each sender's order.
    ///
    /// Where the machine's costs say that it pays, small parts cross the network in one message for each pair of hosts.
    pub fn exchange<T: Element>(&self, parts: &[(usize, &[T])]) -> Result<Vec<(usize, Vec<T>)>> {
        let (communicator, from) = (&self.communicator, self.communicator.rank());
        if let Some((to, _)) = parts.iter().find(|part| part.0 >= communicator.size()) {
            return Err(communicator.abort(Error::usage(format!(
                "rank {from} has a part for rank {to}, but there are {}",
                communicator.size()
            ))));
        }
        let is_small = |length: usize| length * size_of::<T>() <= SMALL_PART;
        let notice = |&(to, part): &(usize, &[T])| Notice {
            from,
            to,
            length: part.len(),
            bytes: if is_small(part.len()) { bytemuck::cast_slice(part).to_vec() } else { Vec::new() },
        };
        let mut notices: Vec<_> = parts.iter().map(notice).collect();
        if self.aggregation_pays(&notices)? {
            // Each pair of hosts has an agent on either side, and the pairs are spread over the ranks.
            let (hosts, members) = (communicator.hosts(), communicator.hosts().members());
            let agent = |on: usize, facing: usize| members[on][facing % members[on].len()] as usize;
            for side in [0, 1] {
                notices = self.forward(notices, |notice| match [hosts.host(notice.from), hosts.host(notice.to)] {
                    [here, there] if here == there => notice.to,
                    ends => agent(ends[side], ends[1 - side]),
                })?;
            }
        }
        let mut notices = self.forward(notices, |notice| notice.to)?;
        notices.sort_by_key(|notice| notice.from);
        let room = |notice: Notice| {
            let part = if is_small(notice.length) {
                Ok(bytemuck::pod_collect_to_vec(&notice.bytes))
            } else {
                bytemuck::try_zeroed_vec(notice.length)
            };
            let refused = |()| {
                communicator.abort(Error::failed(format!("rank {from} has no memory for {} elements", notice.length)))
            };
            Ok((notice.from, part.map_err(refused)?))
        };
        let mut received: Vec<(usize, Vec<T>)> = notices.into_iter().map(room).collect::<Result<_>>()?;
        let sent = parts.iter().filter(|part| !is_small(part.1.len()));
        self.transfer(sent, received.iter_mut().filter(|part| !is_small(part.1.len())))?;
        Ok(received)
    }

    fn aggregation_pays(&self, notices: &[Notice]) -> Result<bool> {
        let (hosts, link) = (self.communicator.hosts(), self.communicator.machine().network);
        if !(2..hosts.num_ranks()).contains(&hosts.num_hosts()) {
            return Ok(false);
        }
        let remote = || notices.iter().filter(|notice| hosts.host(notice.to) != hosts.host(notice.from));
        let distinct = |of: &dyn Fn(usize) -> usize| {
            remote().map(|notice| of(notice.to)).collect::<hashbrown::HashSet<_>>().len() as u64
        };
        let mut most = [distinct(&|rank| rank), distinct(&|rank| hosts.host(rank))];
        self.run(Call::in_place(Collective::Allreduce, &mut most).op(ReduceOp::Max))?;
        let crowd = hosts.num_ranks().div_ceil(hosts.num_hosts()) as u64;
        let saved = most[0].saturating_sub((crowd * most[1]).min(hosts.num_hosts() as u64 - 1).div_ceil(crowd));
        let barrier = f64::from(hosts.num_hosts().next_power_of_two().ilog2()) * (link.latency + 2.0 * link.overhead);
        // A letter is acknowledged, so it costs two messages. Aggregating takes two more rounds, each with its barrier.
        Ok(2.0 * saved as f64 * (2.0 * link.overhead + crowd as f64 * link.gap) > 2.0 * barrier)
    }

    /// Moves each notice on to the rank that `next` names, in one letter for each.
    fn forward(&self, notices: Vec<Notice>, next: impl Fn(&Notice) -> usize) -> Result<Vec<Notice>> {
        let mut batches: BTreeMap<usize, Vec<Notice>> = BTreeMap::new();
        notices.into_iter().for_each(|notice| batches.entry(next(&notice)).or_default().push(notice));
        let letters =
            batches.into_iter().map(|(to, batch)| (to, postcard::to_stdvec(&batch).expect("notices are plain data")));
        let batches = self
            .communicator
            .discover(letters.collect())?
            .into_iter()
            .map(|(_, bytes)| postcard::from_bytes::<Vec<Notice>>(&bytes));
        let garbled =
            |_| self.communicator.abort(Error::failed("the ranks do not make the same calls in the same order"));
        Ok(batches.collect::<Result<Vec<_>, _>>().map_err(garbled)?.into_iter().flatten().collect())
    }

    /// Moves the large parts, whose sizes both ends now know, straight between their buffers.
    fn transfer<'a, T: Element>(
        &self,
        sent: impl Iterator<Item = &'a (usize, &'a [T])>,
        received: impl Iterator<Item = &'a mut (usize, Vec<T>)>,
    ) -> Result<()> {
        let (rank, size) = (self.communicator.rank(), self.communicator.size());
        let (mut builder, mut binds) = (Builder::for_rank(rank, size), Vec::new());
        let whole = |builder: &mut Builder, number: usize, role, length: usize| {
            builder.buffer(&format!("part{number}"), role, T::TYPE, |_| length as u64).region(0..length as u64)
        };
        // Starting with the next rank keeps all from sending to rank 0 at once.
        let mut sent: Vec<_> = sent.collect();
        sent.sort_by_key(|part| (part.0 + size - rank - 1) % size);
        for &(to, part) in sent {
            let region = whole(&mut builder, binds.len(), Role::In, part.len());
            builder.send(rank, region, to, 0);
            binds.push(Bind::input("", part));
        }
        for (from, part) in received {
            let region = whole(&mut builder, binds.len(), Role::Out, part.len());
            builder.recv(rank, region, *from, 0);
            binds.push(Bind::output("", part));
        }
        let mut part = builder.finish()?;
        if self.communicator.hosts().num_hosts() > 1 {
            passes::cut(&mut part, self.communicator.machine().network.eager_limit.max(1 << 10))?;
        }
        self.communicator.trust(part)?.run(binds)
    }
}
