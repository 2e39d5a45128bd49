//! The event queue.
//!
//! Postponing one by one the events that wait for a resource takes quadratic time. Here they form a line, which has
//! one time for all its members and is represented in the queue by its lowest ticket. The order of events is the
//! same, because nothing can change a clock before the time that it shows, except to raise it.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};
use std::num::NonZeroU32;

use hashbrown::HashMap;

use crate::ir::OpId;

const LOOK_AHEAD: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Compute,
    Send,
    Arrive,
}

/// The clocks that an event waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Resource {
    pub rank: u32,
    pub step: Step,
    pub cpu: u8,
    pub nic: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub time: u64,
    pub ticket: u64,
    pub op: OpId,
    pub is_arrival: bool,
    /// The line that it represents, counted from 1.
    pub line: Option<NonZeroU32>,
}

impl Ord for Event {
    fn cmp(&self, other: &Self) -> Ordering {
        // One comparison without branches, which a heap could not predict.
        let key = |event: &Self| u128::from(event.time) << 64 | u128::from(event.ticket);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Event {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A ticket and its operation.
type Member = (u64, OpId);

#[derive(Default)]
struct Line {
    time: u64,
    /// Most join in the order of their tickets.
    in_order: VecDeque<Member>,
    latecomers: BinaryHeap<Reverse<Member>>,
}

impl Line {
    fn first(&self) -> Option<Member> {
        self.in_order.front().into_iter().chain(self.latecomers.peek().map(|late| &late.0)).min().copied()
    }

    fn head(&self) -> Option<(u64, u64)> {
        self.first().map(|(ticket, _)| (self.time, ticket))
    }

    fn join(&mut self, member: Member) {
        match self.in_order.back().is_none_or(|last| *last < member) {
            true => self.in_order.push_back(member),
            false => self.latecomers.push(Reverse(member)),
        }
    }

    fn leave(&mut self) {
        match self.in_order.front().copied() == self.first() {
            true => _ = self.in_order.pop_front(),
            false => _ = self.latecomers.pop(),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    events: BinaryHeap<Reverse<Event>>,
    /// Taken from the heap early, in order. Later events may still overtake them.
    upcoming: VecDeque<Event>,
    lines: Vec<Line>,
    line_of: HashMap<Resource, NonZeroU32>,
}

impl Queue {
    pub fn push(&mut self, event: Event) {
        self.events.push(Reverse(event));
    }

    /// Once those that it showed last have been popped, shows some events that are likely to come next.
    pub fn look_ahead(&mut self) -> &[Event] {
        if !self.upcoming.is_empty() || self.events.len() < 8 * LOOK_AHEAD {
            return &[];
        }
        self.upcoming.extend(std::iter::from_fn(|| self.events.pop()).take(LOOK_AHEAD).map(|event| event.0));
        self.upcoming.make_contiguous()
    }

    /// The first event, which must then be admitted or postponed if it represents a line.
    pub fn pop(&mut self) -> Option<Event> {
        loop {
            let event = match (self.upcoming.front(), self.events.peek()) {
                (Some(early), later) if later.is_none_or(|later| *early <= later.0) => self.upcoming.pop_front()?,
                _ => self.events.pop()?.0,
            };
            if event.line.is_none_or(|line| self.line(line).head() == Some((event.time, event.ticket))) {
                return Some(event);
            }
        }
    }

    pub fn admit(&mut self, event: Event, resource: Resource) {
        if let Some(line) = event.line {
            self.line(line).leave();
            self.represent(line, resource);
        }
    }

    pub fn postpone(&mut self, event: Event, resource: Resource, until: u64) {
        let number = event.line.unwrap_or_else(|| {
            *self.line_of.entry(resource).or_insert_with(|| {
                self.lines.push(Line::default());
                NonZeroU32::MIN.saturating_add(self.lines.len() as u32 - 1)
            })
        });
        let line = self.line(number);
        let head = line.head();
        if head.is_some_and(|(time, _)| time > until) {
            // An empty message has set a clock back, and those in line keep their later time.
            return self.push(Event { time: until, ..event });
        }
        line.time = until;
        if event.line.is_none() {
            line.join((event.ticket, event.op));
        }
        if line.head() != head {
            self.represent(number, resource);
        }
    }

    fn line(&mut self, number: NonZeroU32) -> &mut Line {
        &mut self.lines[number.get() as usize - 1]
    }

    fn represent(&mut self, number: NonZeroU32, resource: Resource) {
        let line = self.line(number);
        if let Some((ticket, op)) = line.first() {
            let time = line.time;
            self.push(Event { time, ticket, op, is_arrival: resource.step == Step::Arrive, line: Some(number) });
        }
    }
}
