//! An exchange in which receivers do not know their senders.
//!
//! Senders first announce their parts through [`Communicator::discover`](crate::Communicator::discover). A small part
//! travels with its announcement. The large ones follow as a schedule, straight between their buffers.

use std::collections::BTreeMap;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Builder, Collective, Element, ReduceOp, Role};
use goalc_schedule::passes;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::Collectives;
use super::call::Call;
use super::choice::SMALLEST_SEGMENT;
use crate::execute::bind::Bind;

/// A part up to this many bytes travels with its announcement. Copying it twice then costs less than a second message.
const SMALL_PART_BYTES: usize = 4 << 10;

/// Tells a rank of a part that is meant for it.
#[derive(Serialize, Deserialize)]
struct Announcement {
    from: usize,
    to: usize,
    /// In elements.
    length: usize,
    /// The part itself, if it is small.
    bytes: Vec<u8>,
}

fn is_small<T>(length: usize) -> bool {
    length * size_of::<T>() <= SMALL_PART_BYTES
}

impl Collectives {
    /// Sends each part to its rank, and returns the parts sent here: by sender, and in each sender's order.
    ///
    /// Where the machine's costs say that it pays, small parts cross the network in one message for each pair of hosts.
    pub fn exchange<T: Element>(&self, parts: &[(usize, &[T])]) -> Result<Vec<(usize, Vec<T>)>> {
        let communicator = self.communicator();
        let (rank, size) = (communicator.rank(), communicator.size());
        let mut announcements = Vec::new();
        for &(to, part) in parts {
            if to >= size {
                let cause = format!("rank {rank} has a part for rank {to}, but there are {size}");
                return Err(communicator.abort(Error::usage(cause)));
            }
            let bytes = if is_small::<T>(part.len()) { bytemuck::cast_slice(part).to_vec() } else { Vec::new() };
            announcements.push(Announcement { from: rank, to, length: part.len(), bytes });
        }

        let mut received = Vec::new();
        for Announcement { from, length, bytes, .. } in self.deliver(announcements)? {
            let part: Vec<T> = if is_small::<T>(length) {
                bytemuck::pod_collect_to_vec(&bytes)
            } else {
                bytemuck::try_zeroed_vec(length).map_err(|()| {
                    communicator.abort(Error::failed(format!("rank {rank} has no memory for {length} elements")))
                })?
            };
            received.push((from, part));
        }
        self.transfer_large_parts(parts, &mut received)?;
        Ok(received)
    }

    /// Returns the announcements for this rank, by sender.
    fn deliver(&self, mut announcements: Vec<Announcement>) -> Result<Vec<Announcement>> {
        if self.aggregation_pays(&announcements)? {
            // Each pair of hosts has a gateway rank on either side, and the pairs are spread over a host's ranks.
            let hosts = self.communicator().hosts();
            let members = hosts.members();
            let gateway = |on: usize, facing: usize| members[on][facing % members[on].len()] as usize;
            for has_reached_own_gateway in [false, true] {
                announcements = self.forward(announcements, |&Announcement { from, to, .. }| {
                    match (hosts.host(from), hosts.host(to)) {
                        (here, there) if here == there => to,
                        (here, there) if has_reached_own_gateway => gateway(there, here),
                        (here, there) => gateway(here, there),
                    }
                })?;
            }
        }
        let mut arrived = self.forward(announcements, |announcement| announcement.to)?;
        arrived.sort_by_key(|announcement| announcement.from);
        Ok(arrived)
    }

    /// Whether going through gateways saves the busiest rank more time than its two extra rounds take. Collective.
    fn aggregation_pays(&self, announcements: &[Announcement]) -> Result<bool> {
        let communicator = self.communicator();
        let hosts = communicator.hosts();
        if hosts.num_hosts() == 1 || hosts.num_hosts() == hosts.num_ranks() {
            return Ok(false);
        }
        let is_remote = |&rank: &usize| hosts.host(rank) != hosts.host(communicator.rank());
        let remote_ranks: HashSet<_> =
            announcements.iter().map(|announcement| announcement.to).filter(is_remote).collect();
        let remote_hosts: HashSet<_> = remote_ranks.iter().map(|&rank| hosts.host(rank)).collect();
        let mut most = [remote_ranks.len() as u64, remote_hosts.len() as u64];
        self.run(Call::in_place(Collective::Allreduce, &mut most).op(ReduceOp::Max))?;
        let [most_ranks, most_hosts] = most;

        let ranks_per_host = hosts.num_ranks().div_ceil(hosts.num_hosts()) as u64;
        let messages_per_host = (ranks_per_host * most_hosts).min(hosts.num_hosts() as u64 - 1);
        let saved_messages = most_ranks.saturating_sub(messages_per_host.div_ceil(ranks_per_host));
        let link = &communicator.uniform_machine().network;
        let message_time = 2.0 * link.overhead + ranks_per_host as f64 * link.gap;
        let barrier_rounds = f64::from(hosts.num_hosts().next_power_of_two().ilog2());
        let barrier_time = barrier_rounds * (link.latency + 2.0 * link.overhead);
        // Each saved message also saves its acknowledgement, and each of the two extra rounds ends with a barrier.
        Ok(2.0 * saved_messages as f64 * message_time > 2.0 * barrier_time)
    }

    /// Moves each announcement on to the rank that `next` names, in one message for each such rank. Collective.
    fn forward(
        &self,
        announcements: Vec<Announcement>,
        next: impl Fn(&Announcement) -> usize,
    ) -> Result<Vec<Announcement>> {
        let communicator = self.communicator();
        let mut batches: BTreeMap<usize, Vec<Announcement>> = BTreeMap::new();
        for announcement in announcements {
            batches.entry(next(&announcement)).or_default().push(announcement);
        }
        let encode = |(to, batch)| (to, postcard::to_stdvec(&batch).expect("announcements are plain data"));
        let mut arrived = Vec::new();
        for (_, bytes) in communicator.discover(batches.into_iter().map(encode).collect())? {
            let batch: Vec<Announcement> = postcard::from_bytes(&bytes).map_err(|_| {
                communicator.abort(Error::failed("the ranks do not make the same calls in the same order"))
            })?;
            arrived.extend(batch);
        }
        Ok(arrived)
    }

    /// Moves the large parts, whose sizes both ends now know, straight between their buffers.
    fn transfer_large_parts<T: Element>(&self, sent: &[(usize, &[T])], received: &mut [(usize, Vec<T>)]) -> Result<()> {
        let communicator = self.communicator();
        let (rank, size) = (communicator.rank(), communicator.size());
        let mut builder = Builder::for_rank(rank, size);
        let mut binds = Vec::new();
        let add_buffer = |builder: &mut Builder, number: usize, role, length: usize| {
            builder.buffer(&format!("part{number}"), role, T::TYPE, |_| length as u64).region(0..length as u64)
        };

        // Starting with the next rank keeps all from sending to rank 0 at once.
        let mut sent: Vec<_> = sent.iter().filter(|(_, part)| !is_small::<T>(part.len())).collect();
        sent.sort_by_key(|(to, _)| (to + size - rank - 1) % size);
        for &(to, part) in sent {
            let region = add_buffer(&mut builder, binds.len(), Role::In, part.len());
            builder.send(rank, region, to, 0);
            binds.push(Bind::input("", part));
        }
        for (from, part) in received.iter_mut().filter(|(_, part)| !is_small::<T>(part.len())) {
            let region = add_buffer(&mut builder, binds.len(), Role::Out, part.len());
            builder.recv(rank, region, *from, 0);
            binds.push(Bind::output("", part));
        }

        let mut schedule = builder.finish()?;
        if communicator.hosts().num_hosts() > 1 {
            passes::cut(&mut schedule, communicator.uniform_machine().network.eager_limit.max(SMALLEST_SEGMENT))?;
        }
        communicator.trust(schedule)?.run(binds)
    }
}
