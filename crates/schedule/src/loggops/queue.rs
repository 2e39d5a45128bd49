//! The event queue.
//!
//! Postponing one by one the events that wait for a resource takes quadratic time. Here they form a wait list, which has
//! one time for all its members and is represented in the queue by its lowest ticket. The order of events is the
//! same, because nothing can change a clock before the time that it shows, except to raise it.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};
use std::num::NonZeroU32;

use hashbrown::HashMap;

use crate::ir::OpId;

/// Events whose memory is prefetched together: about as many cache misses as a core can have in flight.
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
    /// The wait list that it represents, counted from 1.
    pub wait_list: Option<NonZeroU32>,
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
struct WaitList {
    time: u64,
    /// Most join in the order of their tickets.
    in_order: VecDeque<Member>,
    out_of_order: BinaryHeap<Reverse<Member>>,
}

impl WaitList {
    fn first(&self) -> Option<Member> {
        self.in_order.front().into_iter().chain(self.out_of_order.peek().map(|late| &late.0)).min().copied()
    }

    fn head(&self) -> Option<(u64, u64)> {
        self.first().map(|(ticket, _)| (self.time, ticket))
    }

    fn join(&mut self, member: Member) {
        match self.in_order.back().is_none_or(|last| *last < member) {
            true => self.in_order.push_back(member),
            false => self.out_of_order.push(Reverse(member)),
        }
    }

    fn leave(&mut self) {
        match self.in_order.front().copied() == self.first() {
            true => _ = self.in_order.pop_front(),
            false => _ = self.out_of_order.pop(),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    events: BinaryHeap<Reverse<Event>>,
    /// Taken from the heap early, in order. Later events may still overtake them.
    upcoming: VecDeque<Event>,
    wait_lists: Vec<WaitList>,
    wait_list_of: HashMap<Resource, NonZeroU32>,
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

    /// The first event, which must then be admitted or postponed if it represents a wait list.
    pub fn pop(&mut self) -> Option<Event> {
        loop {
            let event = match (self.upcoming.front(), self.events.peek()) {
                (Some(early), later) if later.is_none_or(|later| *early <= later.0) => self.upcoming.pop_front()?,
                _ => self.events.pop()?.0,
            };
            if event
                .wait_list
                .is_none_or(|wait_list| self.wait_list(wait_list).head() == Some((event.time, event.ticket)))
            {
                return Some(event);
            }
        }
    }

    pub fn admit(&mut self, event: Event, resource: Resource) {
        if let Some(wait_list) = event.wait_list {
            self.wait_list(wait_list).leave();
            self.enqueue_head(wait_list, resource);
        }
    }

    pub fn postpone(&mut self, event: Event, resource: Resource, until: u64) {
        let number = event.wait_list.unwrap_or_else(|| {
            *self.wait_list_of.entry(resource).or_insert_with(|| {
                self.wait_lists.push(WaitList::default());
                NonZeroU32::MIN.saturating_add(self.wait_lists.len() as u32 - 1)
            })
        });
        let wait_list = self.wait_list(number);
        let head = wait_list.head();
        if head.is_some_and(|(time, _)| time > until) {
            // An empty message has set a clock back, and those in the wait list keep their later time.
            return self.push(Event { time: until, ..event });
        }
        wait_list.time = until;
        if event.wait_list.is_none() {
            wait_list.join((event.ticket, event.op));
        }
        if wait_list.head() != head {
            self.enqueue_head(number, resource);
        }
    }

    fn wait_list(&mut self, number: NonZeroU32) -> &mut WaitList {
        &mut self.wait_lists[number.get() as usize - 1]
    }

    fn enqueue_head(&mut self, number: NonZeroU32, resource: Resource) {
        let wait_list = self.wait_list(number);
        if let Some((ticket, op)) = wait_list.first() {
            let time = wait_list.time;
            self.push(Event { time, ticket, op, is_arrival: resource.step == Step::Arrive, wait_list: Some(number) });
        }
    }
}
