//! The parcels of one transfer, and the parameters that they give a schedule.

use goalc_schedule::ir::Hosts;
use goalc_schedule::lang::Instance;
use goalc_schedule::model::Link;
use serde::{Deserialize, Serialize};

/// A forecast simulates a transfer of up to so many messages, and takes [a bound](Manifest::bound) for a larger one.
pub const MOST_SIMULATED: usize = 1 << 14;

/// Some bytes that one rank has and others need. An owner holds its parcels end to end, in the order in which they sort.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Parcel {
    pub owner: usize,
    pub stage: usize,
    pub operand: usize,
    /// Tells it from its owner's others of that stage and operand.
    pub number: usize,
    pub bytes: u64,
    /// If it is of a list and has their pattern, its entries. Otherwise 0.
    pub entries: u64,
    /// The owner is never among them.
    pub readers: Vec<usize>,
}

/// The parcels that one rank sends or reads, or all.
#[derive(Clone, Default)]
pub struct Manifest {
    pub parcels: Vec<Parcel>,
    pub is_whole: bool,
    /// The first stage, and their number.
    pub first_stage: usize,
    pub stages: usize,
    /// The expected time of one kernel.
    pub nanoseconds: f64,
}

/// How far one rank comes after another, counting round. Going by this keeps all from starting with the same peer.
pub fn distance(from: usize, to: usize, ranks: usize) -> usize {
    (to + ranks - from) % ranks
}

impl Manifest {
    /// One of a single stage.
    pub fn new(mut parcels: Vec<Parcel>, is_whole: bool) -> Self {
        parcels.retain(|parcel| parcel.bytes > 0 && !parcel.readers.is_empty());
        parcels.sort_unstable();
        Self { parcels, is_whole, first_stage: 0, stages: 1, nanoseconds: 0.0 }
    }

    pub fn sent_by(&self, rank: usize) -> impl Iterator<Item = &Parcel> {
        self.parcels.iter().filter(move |parcel| parcel.owner == rank)
    }

    /// The parcels that a rank reads, in the order in which they lie when they have arrived.
    pub fn read_by(&self, rank: usize, ranks: usize) -> Vec<Parcel> {
        let read = self.parcels.iter().filter(|parcel| parcel.readers.contains(&rank));
        let mut read = Vec::from_iter(read.map(|parcel| Parcel { readers: Vec::new(), ..*parcel }));
        read.sort_by_key(|parcel| (parcel.stage, distance(parcel.owner, rank, ranks)));
        read
    }

    /// The bytes that each rank sends, and those that it reads.
    pub fn volumes(&self, ranks: usize) -> [Vec<u64>; 2] {
        let [mut sent, mut read] = [vec![0; ranks], vec![0; ranks]];
        for Parcel { owner, bytes, readers, .. } in &self.parcels {
            sent[*owner] += bytes * readers.len() as u64;
            readers.iter().for_each(|&reader| read[reader] += bytes);
        }
        [sent, read]
    }

    pub fn messages(&self) -> usize {
        self.parcels.iter().map(|parcel| parcel.readers.len()).sum()
    }

    /// The nanoseconds of the busiest rank, if it never had to wait for a peer. Stages overlap messages with kernels.
    pub fn bound(&self, ranks: usize, link: &Link) -> f64 {
        let [mut sending, mut reading] = [vec![0.0; ranks], vec![0.0; ranks]];
        for Parcel { owner, bytes, readers, .. } in &self.parcels {
            let each = link.overhead.max(link.gap) + *bytes as f64 * link.gap_per_byte;
            sending[*owner] += each * readers.len() as f64;
            readers.iter().for_each(|&reader| reading[reader] += each);
        }
        let moving = link.latency + sending.into_iter().chain(reading).fold(0.0, f64::max);
        let computing = self.stages as f64 * self.nanoseconds;
        moving.max(computing) + moving.min(computing) / self.stages as f64
    }

    /// The parameters for every rank's part or, in time that follows its own parcels, for `only` one's.
    pub fn instance(&self, hosts: &Hosts, only: Option<usize>) -> Instance {
        let ranks = hosts.num_ranks();
        let (mut sent, mut received, mut arrivals) = (vec![0; ranks], vec![0; ranks], Vec::new());
        let [mut counts, mut owners, mut stages, mut fanouts, mut readers] = [(); 5].map(|()| Vec::<i64>::new());
        for Parcel { owner, stage, bytes, readers: own, .. } in &self.parcels {
            let mut own =
                Vec::from_iter(own.iter().filter(|&&reader| only.is_none_or(|rank| rank == *owner || rank == reader)));
            if own.is_empty() {
                continue;
            }
            own.sort_unstable_by_key(|&&reader| distance(*owner, reader, ranks));
            for &reader in own.iter().copied().filter(|&&reader| only.is_none_or(|rank| rank == reader)) {
                arrivals.push((reader, *stage, distance(*owner, reader, ranks), counts.len() as i64));
                received[reader] += 1;
            }
            sent[*owner] += 1;
            counts.push(*bytes as i64);
            owners.push(*owner as i64);
            stages.push((stage - self.first_stage) as i64);
            fanouts.push(own.len() as i64);
            readers.extend(own.into_iter().map(|&reader| reader as i64));
        }
        arrivals.sort_unstable();
        let lists = [
            ("sent", sent),
            ("received", received),
            ("counts", counts),
            ("owners", owners),
            ("stages", stages),
            ("fanouts", fanouts),
            ("readers", readers),
            ("arrivals", arrivals.into_iter().map(|arrival| arrival.3).collect()),
        ];
        let instance = Instance::new().hosts(hosts.clone()).max_operations(1 << 26);
        let instance = lists.into_iter().fold(instance, |instance, (name, list)| instance.offer(name, list));
        let instance = instance.offer("num_stages", self.stages).offer("cost", self.nanoseconds as i64);
        only.into_iter().fold(instance, Instance::only_rank)
    }
}
