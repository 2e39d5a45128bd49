//! Messages on their way through a topology: the part of the simulation that shares links.
//!
//! As on TCP or InfiniBand, the messages from one rank to another form a connection and go one after another.
//! Connections share each link max-min fairly, with rates found by progressive filling (Bertsekas and Gallager, "Data
//! Networks", 1992, section 6.5). When a connection starts or stops, only those that share links with it, directly or
//! through others, get new rates.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use hashbrown::HashMap;

use super::topology::{Route, Router, Topology};

/// Changes this close together are simultaneous but for rounding, and get new rates together: nanoseconds, and a
/// fraction of the time so far.
const SIMULTANEOUS: (f64, f64) = (1e-4, 1e-13);
/// Exact sharing takes time quadratic in the connections that affect each other. With more than this many, rates are
/// kept for a while.
const MAX_EXACT_CONNECTIONS: usize = 256;
/// That while, as a fraction of the time that the median connection's message still needs. It bounds the error.
const KEPT_FRACTION: f64 = 1.0 / 64.0;

struct Connection<T> {
    route: Route,
    /// Each message with its bytes. The first is under way.
    queue: VecDeque<(T, f64)>,
    /// Bytes a nanosecond. It is 0 until the connection has been given a share.
    rate: f64,
    /// Bytes that the first message still had at the time `since`.
    remaining: f64,
    since: f64,
    /// Whether the edges of its route list it as a user.
    is_listed: bool,
    /// Counts changes of its finishing time, so that outdated ones are recognised.
    version: u32,
    /// Set while it waits for its new rate.
    is_rising: bool,
}

#[derive(Clone, Default)]
struct SharedEdge {
    users: Vec<u32>,
    is_affected: bool,
    /// During progressive filling: the rate not yet given away, and the sum and number of the rising users' shares.
    spare: f64,
    demand: f64,
    rising: u32,
}

impl SharedEdge {
    /// The rate of its rising users at which it is full. It is not negative, so its bits sort as it does.
    fn level(&self) -> u64 {
        (self.spare.max(f64::MIN_POSITIVE) / self.demand.max(f64::MIN_POSITIVE)).to_bits()
    }
}

/// The messages under way, each known by a `T`.
pub(super) struct Traffic<'a, T> {
    topology: &'a Topology,
    router: Router<'a>,
    connections: Vec<Connection<T>>,
    by_ends: HashMap<(u32, u32), u32>,
    edges: Vec<SharedEdge>,
    /// The bits of the time at which a connection's first message is through, the connection, and its version.
    finishes: BinaryHeap<Reverse<(u64, u32, u32)>>,
    /// Connections that have started or stopped since rates were last found.
    changed: Vec<u32>,
    /// When rates are next found, if anything has changed.
    sharing_time: f64,
    /// Memory that each sharing reuses: the affected edges and connections, and the edges by level.
    affected_edges: Vec<u32>,
    affected_connections: Vec<u32>,
    levels: BinaryHeap<Reverse<(u64, u32)>>,
}

impl<'a, T> Traffic<'a, T> {
    pub fn new(topology: &'a Topology) -> Self {
        Self {
            topology,
            router: Router::new(topology),
            connections: Vec::new(),
            by_ends: HashMap::new(),
            edges: vec![SharedEdge::default(); topology.edges().len()],
            finishes: BinaryHeap::new(),
            changed: Vec::new(),
            sharing_time: 0.0,
            affected_edges: Vec::new(),
            affected_connections: Vec::new(),
            levels: BinaryHeap::new(),
        }
    }

    fn connection(&mut self, from: u32, to: u32) -> u32 {
        *self.by_ends.entry((from, to)).or_insert_with(|| {
            let route = self.router.route(from, to);
            // A rank's messages to itself use no link, and take no time.
            let rate = if from == to { f64::MAX } else { 0.0 };
            self.connections.push(Connection {
                route,
                queue: VecDeque::new(),
                rate,
                remaining: 0.0,
                since: 0.0,
                is_listed: false,
                version: 0,
                is_rising: false,
            });
            self.connections.len() as u32 - 1
        })
    }

    /// Nanoseconds on the links from one rank to another.
    pub fn latency(&mut self, from: u32, to: u32) -> f64 {
        let id = self.connection(from, to);
        self.connections[id as usize].route.latency
    }

    pub fn send(&mut self, now: f64, from: u32, to: u32, message: T, bytes: f64) {
        let id = self.connection(from, to);
        let queue = &mut self.connections[id as usize].queue;
        queue.push_back((message, bytes));
        if queue.len() == 1 {
            self.begin_message(now, id, bytes);
            self.note_change(now, id);
        }
    }

    /// When [`Traffic::advance`] next has something to do.
    pub fn next_time(&mut self) -> Option<f64> {
        while let Some(&Reverse((_, id, version))) = self.finishes.peek()
            && self.connections[id as usize].version != version
        {
            self.finishes.pop();
        }
        let finish = self.finishes.peek().map(|&Reverse((time, ..))| f64::from_bits(time));
        match self.changed.is_empty() {
            true => finish,
            false => Some(finish.map_or(self.sharing_time, |finish| finish.min(self.sharing_time))),
        }
    }

    /// Moves on to the time that [`Traffic::next_time`] gave. Returns a message whose last byte has now left its sender,
    /// with the latency of its route.
    pub fn advance(&mut self, now: f64) -> Option<(T, f64)> {
        let Some(&Reverse((_, id, _))) = self.finishes.peek().filter(|next| next.0.0 <= now.to_bits()) else {
            self.share(now);
            return None;
        };
        self.finishes.pop();
        let connection = &mut self.connections[id as usize];
        let (message, _) = connection.queue.pop_front()?;
        let latency = connection.route.latency;
        match connection.queue.front() {
            Some(&(_, bytes)) => self.begin_message(now, id, bytes),
            None => self.note_change(now, id),
        }
        Some((message, latency))
    }

    fn begin_message(&mut self, now: f64, id: u32, bytes: f64) {
        let connection = &mut self.connections[id as usize];
        (connection.remaining, connection.since) = (bytes, now);
        if connection.rate > 0.0 {
            self.predict_finish(id);
        }
    }

    fn predict_finish(&mut self, id: u32) {
        let connection = &mut self.connections[id as usize];
        connection.version = connection.version.wrapping_add(1);
        let finish = connection.since + connection.remaining / connection.rate;
        self.finishes.push(Reverse((finish.to_bits(), id, connection.version)));
    }

    fn note_change(&mut self, now: f64, id: u32) {
        if self.connections[id as usize].route.shares.is_empty() {
            return;
        }
        if self.changed.is_empty() {
            self.sharing_time = self.sharing_time.max(now + SIMULTANEOUS.0 + SIMULTANEOUS.1 * now);
        }
        self.changed.push(id);
    }

    /// Gives new rates to all connections that the changes affect.
    fn share(&mut self, now: f64) {
        self.list_changes();
        self.find_affected();
        self.fill(now);
        if self.affected_connections.len() > MAX_EXACT_CONNECTIONS {
            let time_left = |&id: &u32| {
                let connection = &self.connections[id as usize];
                connection.since + connection.remaining / connection.rate - now
            };
            let mut times: Vec<f64> = self.affected_connections.iter().map(time_left).collect();
            let middle = times.len() / 2;
            self.sharing_time = now + KEPT_FRACTION * *times.select_nth_unstable_by(middle, f64::total_cmp).1;
        }
        self.affected_connections.clear();
        for edge in self.affected_edges.drain(..) {
            self.edges[edge as usize].is_affected = false;
        }
    }

    /// Brings the edges' lists of users up to date, and marks those that changed as affected.
    fn list_changes(&mut self) {
        for id in self.changed.drain(..) {
            let connection = &mut self.connections[id as usize];
            let is_active = !connection.queue.is_empty();
            if std::mem::replace(&mut connection.is_listed, is_active) == is_active {
                continue;
            }
            connection.rate = 0.0;
            for &(edge, _) in &connection.route.shares {
                let shared = &mut self.edges[edge as usize];
                shared.users.extend(is_active.then_some(id));
                if !std::mem::replace(&mut shared.is_affected, true) {
                    self.affected_edges.push(edge);
                }
            }
        }
        for &edge in &self.affected_edges {
            self.edges[edge as usize].users.retain(|&id| self.connections[id as usize].is_listed);
        }
    }

    /// Adds the users of the affected edges, the other edges of those users, and so on.
    fn find_affected(&mut self) {
        let mut next = 0;
        while let Some(&edge) = self.affected_edges.get(next) {
            next += 1;
            self.edges[edge as usize].spare = self.topology.edges()[edge as usize].rate;
            for position in 0..self.edges[edge as usize].users.len() {
                let id = self.edges[edge as usize].users[position];
                let connection = &mut self.connections[id as usize];
                if std::mem::replace(&mut connection.is_rising, true) {
                    continue;
                }
                self.affected_connections.push(id);
                for &(other, share) in &connection.route.shares {
                    let shared = &mut self.edges[other as usize];
                    shared.demand = if shared.rising == 0 { share } else { shared.demand + share };
                    shared.rising += 1;
                    if !std::mem::replace(&mut shared.is_affected, true) {
                        self.affected_edges.push(other);
                    }
                }
            }
        }
    }

    /// Raises the rates of all affected connections together. Whenever an edge is full, its users stop rising.
    fn fill(&mut self, now: f64) {
        let used = self.affected_edges.iter().filter(|&&edge| self.edges[edge as usize].rising > 0);
        self.levels.extend(used.map(|&edge| Reverse((self.edges[edge as usize].level(), edge))));
        while let Some(Reverse((level, edge))) = self.levels.pop() {
            let shared = &self.edges[edge as usize];
            if shared.rising == 0 {
                continue;
            }
            // An edge's level grows when some of its users stop rising elsewhere.
            if shared.level() > level {
                self.levels.push(Reverse((shared.level(), edge)));
                continue;
            }
            for position in 0..shared.users.len() {
                let id = self.edges[edge as usize].users[position];
                if std::mem::take(&mut self.connections[id as usize].is_rising) {
                    self.set_rate(now, id, f64::from_bits(level));
                }
            }
        }
    }

    fn set_rate(&mut self, now: f64, id: u32, rate: f64) {
        let connection = &mut self.connections[id as usize];
        for &(edge, share) in &connection.route.shares {
            let shared = &mut self.edges[edge as usize];
            shared.spare -= share * rate;
            shared.demand -= share;
            shared.rising -= 1;
        }
        if rate != connection.rate {
            connection.remaining = (connection.remaining - connection.rate * (now - connection.since)).max(0.0);
            (connection.rate, connection.since) = (rate, now);
            self.predict_finish(id);
        }
    }
}
