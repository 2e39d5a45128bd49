//! The schedule that delivers parcels, and runs kernels on them stage by stage.
//!
//! It says what depends on what, one message a parcel. Merging and pipelining are left to the optimiser.

use std::ops::Range;

use goalc_base::Result;
use goalc_schedule::ir::{Argument, Builder, ElementType, Operation, Role, Schedule};

use super::route::Address;

/// A parcel for several ranks on other hosts is passed from one to the next, which the optimiser makes a pipeline. For
/// more ranks than this, a binary tree has the shorter way.
const LONGEST_CHAIN: usize = 8;
/// Up to this many bytes, it is quicker for the sender to send every copy.
const MOST_SENT_DIRECTLY: u64 = 32 << 10;
const UNPACKING_NANOSECONDS_A_BYTE: f64 = 0.5;

/// What the ranks that handle a parcel must know of it. Notices sort in the order of their delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub stage: usize,
    pub source: usize,
    /// Its place among all of its source's parcels.
    pub number: usize,
    pub shipment: usize,
    pub address: Address,
    /// Its bytes, and its bytes if the receiver knows its pattern.
    pub bytes: [u64; 2],
}

/// What all ranks' parts of a delivery have in common.
pub struct Delivery {
    /// For each shipment, the offsets of its copies.
    pub copy_offsets: Vec<Vec<usize>>,
    pub stages: Range<usize>,
    pub spans_hosts: bool,
    pub patterns_are_known: bool,
    /// What is run at the end of each stage.
    pub kernel: &'static str,
}

/// One rank's sorted notices, and the nanoseconds of its kernel in each stage.
pub struct Duties<'a> {
    pub rank: usize,
    pub notices: &'a [Notice],
    pub nanoseconds: f64,
}

impl Delivery {
    fn bytes(&self, notice: &Notice) -> u64 {
        notice.bytes[usize::from(self.patterns_are_known)]
    }

    /// The ranks other than its source that get a parcel, starting after the source.
    pub fn receivers(&self, notice: &Notice) -> Vec<usize> {
        let mut ranks: Vec<usize> = notice.address.ranks(&self.copy_offsets[notice.shipment]).collect();
        ranks.retain(|&rank| rank != notice.source);
        let before = ranks.partition_point(|&rank| rank < notice.source);
        ranks.rotate_left(before);
        ranks
    }

    /// From which rank one gets a parcel, and to which it passes it on.
    fn neighbours(&self, notice: &Notice, rank: usize) -> (usize, Vec<usize>) {
        let line = [vec![notice.source], self.receivers(notice)].concat();
        let fan_out = match line.len() - 1 {
            count
                if !self.spans_hosts
                    || self.bytes(notice) * count as u64 <= MOST_SENT_DIRECTLY && count <= LONGEST_CHAIN =>
            {
                count
            }
            ..=LONGEST_CHAIN => 1,
            _ => 2,
        };
        let place = line.iter().position(|&member| member == rank).unwrap_or_default();
        (
            line[place.saturating_sub(1) / fan_out],
            line.iter().copied().skip(place * fan_out + 1).take(fan_out).collect(),
        )
    }

    /// Where each parcel lies in the rank's `outgoing` or `incoming`, and the lengths of those. Stages take turns in two
    /// halves of `incoming`, which bounds its size and keeps late parcels from holding up early ones.
    fn places(&self, Duties { rank, notices, .. }: &Duties) -> (Vec<Range<u64>>, [u64; 2]) {
        let (mut sent, mut received) = (0, vec![0; self.stages.end]);
        let mut places = Vec::new();
        for notice in *notices {
            let end = if notice.source == *rank { &mut sent } else { &mut received[notice.stage] };
            places.push(*end..*end + self.bytes(notice));
            *end += self.bytes(notice);
        }
        let [even, odd] = [0, 1].map(|first| received.iter().copied().skip(first).step_by(2).max().unwrap_or(0));
        for (place, _) in
            places.iter_mut().zip(*notices).filter(|(_, notice)| notice.source != *rank && notice.stage % 2 == 1)
        {
            *place = place.start + even..place.end + even;
        }
        (places, [sent, even + odd])
    }

    /// The bytes of the buffer in which a rank's messages arrive.
    pub fn incoming_bytes(&self, duties: &Duties) -> u64 {
        let (_, [_, incoming]) = self.places(duties);
        incoming
    }

    /// The parts of the ranks that `builder` holds, whose duties are given in the order of the ranks.
    pub fn schedule(&self, mut builder: Builder, all: &[Duties]) -> Result<Schedule> {
        let places: Vec<_> = all.iter().map(|duties| self.places(duties)).collect();
        let length = |rank: usize, buffer: usize| places[rank - all[0].rank].1[buffer];
        let outgoing = builder.buffer("outgoing", Role::In, ElementType::U8, |rank| length(rank, 0));
        let incoming = builder.buffer("incoming", Role::Scratch, ElementType::U8, |rank| length(rank, 1));
        for (&Duties { rank, notices, nanoseconds }, (places, _)) in all.iter().zip(&places) {
            let (mut last_kernel, mut last_send, mut first): (Option<Operation>, Option<Operation>, _) =
                (None, None, 0);
            for stage in self.stages.clone() {
                let (earlier_send, mut awaited) = (last_send, Vec::from_iter(last_kernel));
                let end = notices.partition_point(|notice| notice.stage <= stage);
                for number in std::mem::replace(&mut first, end)..end {
                    let (notice, (from, onward)) = (&notices[number], self.neighbours(&notices[number], rank));
                    let is_own = notice.source == rank;
                    let region = if is_own { outgoing } else { incoming }.region(places[number].clone());
                    if !is_own {
                        builder.recv(rank, region, from, 0);
                    }
                    for to in onward {
                        let send = builder.send(rank, region, to, 0);
                        earlier_send.filter(|_| is_own).into_iter().for_each(|earlier| builder.requires(send, earlier));
                        last_send = if is_own { Some(send) } else { last_send };
                        // Within a host nothing attends to messages during a kernel, so the receiver would wait it out.
                        awaited.extend((!self.spans_hosts).then_some(send));
                    }
                    if !is_own {
                        let cost = (self.bytes(notice) as f64 * UNPACKING_NANOSECONDS_A_BYTE) as u64;
                        let unpack = builder.exec(
                            rank,
                            "unpack",
                            &[Argument::In(region), Argument::Integer(number as i64)],
                            Some(cost),
                        );
                        last_kernel.into_iter().for_each(|earlier| builder.requires(unpack, earlier));
                        awaited.push(unpack);
                    }
                }
                let kernel =
                    builder.exec(rank, self.kernel, &[Argument::Integer(stage as i64)], Some(nanoseconds as u64));
                awaited.into_iter().for_each(|earlier| builder.requires(kernel, earlier));
                last_kernel = Some(kernel);
            }
        }
        builder.finish()
    }
}
