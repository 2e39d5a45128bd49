//! The order of a forest's messages, by list scheduling (Graham, 1966).
//!
//! Each piece is cut into segments, and each edge of its trees carries each segment. A pair of ranks sends one message
//! at a time, at a share of its route that is in proportion to its load. Of the messages that are ready, it takes the one
//! that is most behind: all pieces should advance at one pace, and a message with far to go needs a head start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::forest::{Forest, Piece};
use super::pairs::{Direction, Pair, PairId, Pairs};

/// The periods that a message is expected to wait at each step, behind those of other pieces.
const WAITING_PERIODS: f64 = 0.5;
/// Where pairs share links, real times stray from the plan's. In a plan without slack each delay would pass on to all that
/// follows, and a link that is always busy never catches up. So arrivals are then planned this many periods late.
const SLACK_PERIODS: f64 = 1.0;

/// One segment of a piece on one edge of its trees.
#[derive(Debug, Clone, Copy)]
pub(super) struct Transfer {
    pub piece: u32,
    pub segment: u32,
    pub pair: PairId,
    pub direction: Direction,
    /// Planned nanoseconds: when the sender has the data, when it starts to send, and when it should have sent all.
    pub ready: f64,
    pub start: f64,
    pub finish: f64,
}

/// An edge of a piece's trees. All pieces' steps are in one list.
struct Step {
    piece: u32,
    pair: PairId,
    direction: Direction,
    /// The junctions at its sender and its receiver.
    before: u32,
    after: u32,
    /// Nanoseconds from the start of a segment here until it has reached all that it must.
    time_to_go: f64,
}

/// A rank's place in a tree: once a segment has come over all steps into it, the steps out of it are ready.
#[derive(Clone, Default)]
struct Junction {
    steps_in: u32,
    steps_out: smallvec::SmallVec<[u32; 4]>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrive {
        junction: u32,
        segment: u32,
    },
    /// It comes after the arrivals of the same time, so that the pair chooses among them too.
    Free(PairId),
}

#[derive(Clone, Default)]
struct Sender {
    is_busy: bool,
    /// The bits of a deadline, a step and a segment, and the bits of the time at which they became ready.
    ready: BinaryHeap<Reverse<(u64, u32, u32, u64)>>,
}

/// All transfers in the order of their starts. `segment_bytes` is the size of each.
pub(super) fn plan(forest: &Forest, segments: u32, segment_bytes: f64) -> Vec<Transfer> {
    let pairs = &*forest.pairs;
    let edge_times = forest.edge_times();
    let duration = |(pair, load): (&Pair, u32)| {
        let busiest = pair.route.shares.iter().map(|&(edge, _)| edge_times[edge as usize]).fold(0.0, f64::max);
        segment_bytes * busiest / f64::from(load.max(1))
    };
    let period = segment_bytes * edge_times.iter().copied().fold(0.0, f64::max);
    let mut timetable = Timetable {
        pairs,
        durations: pairs.all.iter().zip(forest.pair_loads()).map(duration).collect(),
        period,
        slack: if forest.shares_links() { SLACK_PERIODS * period } else { 0.0 },
        steps: Vec::new(),
        junctions: Vec::new(),
        longest_time_to_go: 0.0,
        senders: vec![Sender::default(); pairs.all.len()],
        events: BinaryHeap::new(),
    };
    let mut junction_of_rank = vec![0; pairs.num_ranks()];
    for (piece, number) in forest.pieces.iter().zip(0..) {
        timetable.add_piece(piece, number, &mut junction_of_rank);
    }
    timetable.run(segments)
}

struct Timetable<'a> {
    pairs: &'a Pairs,
    /// The nanoseconds that each pair takes to send a segment.
    durations: Vec<f64>,
    /// The nanoseconds that the busiest link takes for one segment of every piece.
    period: f64,
    /// Nanoseconds that are added to each arrival.
    slack: f64,
    steps: Vec<Step>,
    junctions: Vec<Junction>,
    longest_time_to_go: f64,
    senders: Vec<Sender>,
    /// By the bits of their times.
    events: BinaryHeap<Reverse<(u64, Event)>>,
}

impl Timetable<'_> {
    /// From the end of sending to the planned arrival.
    fn delay(&self, pair: PairId) -> f64 {
        self.pairs.get(pair).route.latency + self.slack
    }

    fn add_piece(&mut self, piece: &Piece, number: u32, junction_of_rank: &mut [u32]) {
        let root = self.junctions.len() as u32;
        self.junctions.push(Junction::default());
        let first = self.steps.len();
        for (direction, tree) in [(Direction::Inward, &piece.inward), (Direction::Outward, &piece.outward)] {
            junction_of_rank[piece.root as usize] = root;
            for &pair in tree {
                let (parent, child) = self.pairs.parent_and_child(pair, direction);
                junction_of_rank[child as usize] = self.junctions.len() as u32;
                self.junctions.push(Junction::default());
                let (before, after) =
                    direction.orient(junction_of_rank[parent as usize], junction_of_rank[child as usize]);
                self.junctions[before as usize].steps_out.push(self.steps.len() as u32);
                self.junctions[after as usize].steps_in += 1;
                self.steps.push(Step { piece: number, pair, direction, before, after, time_to_go: 0.0 });
            }
        }
        // Against the flow of the data: the outward tree from its leaves, and then the inward one from its root.
        let middle = first + piece.inward.len();
        for position in (middle..self.steps.len()).rev().chain(first..middle) {
            let Step { pair, after, .. } = self.steps[position];
            let following = self.junctions[after as usize].steps_out.iter();
            let rest = following.map(|&step| self.steps[step as usize].time_to_go).fold(0.0, f64::max);
            let time_to_go = WAITING_PERIODS * self.period + self.durations[pair as usize] + self.delay(pair) + rest;
            self.steps[position].time_to_go = time_to_go;
            self.longest_time_to_go = self.longest_time_to_go.max(time_to_go);
        }
    }

    fn run(&mut self, segments: u32) -> Vec<Transfer> {
        for step in 0..self.steps.len() as u32 {
            if self.junctions[self.steps[step as usize].before as usize].steps_in == 0 {
                (0..segments).for_each(|segment| self.make_ready(0.0, step, segment));
            }
        }
        let mut arrivals = vec![0; self.junctions.len() * segments as usize];
        let mut transfers = Vec::with_capacity(self.steps.len() * segments as usize);
        while let Some(Reverse((time, event))) = self.events.pop() {
            let now = f64::from_bits(time);
            match event {
                Event::Free(pair) => transfers.extend(self.send_next(now, pair)),
                Event::Arrive { junction, segment } => {
                    let arrived = &mut arrivals[junction as usize * segments as usize + segment as usize];
                    *arrived += 1;
                    if *arrived == self.junctions[junction as usize].steps_in {
                        for step in self.junctions[junction as usize].steps_out.clone() {
                            self.make_ready(now, step, segment);
                        }
                    }
                }
            }
        }
        transfers
    }

    fn make_ready(&mut self, now: f64, step: u32, segment: u32) {
        let Step { pair, time_to_go, .. } = self.steps[step as usize];
        let deadline = f64::from(segment) * self.period + (self.longest_time_to_go - time_to_go);
        let sender = &mut self.senders[pair as usize];
        sender.ready.push(Reverse((deadline.to_bits(), step, segment, now.to_bits())));
        if !std::mem::replace(&mut sender.is_busy, true) {
            self.events.push(Reverse((now.to_bits(), Event::Free(pair))));
        }
    }

    fn send_next(&mut self, now: f64, pair: PairId) -> Option<Transfer> {
        let sender = &mut self.senders[pair as usize];
        sender.is_busy = !sender.ready.is_empty();
        let Reverse((_, step, segment, ready)) = sender.ready.pop()?;
        let Step { piece, direction, after, .. } = self.steps[step as usize];
        let finish = now + self.durations[pair as usize];
        let arrival = finish + self.delay(pair);
        self.events.push(Reverse((finish.to_bits(), Event::Free(pair))));
        self.events.push(Reverse((arrival.to_bits(), Event::Arrive { junction: after, segment })));
        Some(Transfer {
            piece,
            segment,
            pair,
            direction,
            ready: f64::from_bits(ready),
            start: now,
            finish: finish + self.slack / 2.0,
        })
    }
}
