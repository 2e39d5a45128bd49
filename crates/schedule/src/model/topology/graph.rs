//! A topology as its links state it, and as the directed graph on which routes and flows are found.

use std::fmt;
use std::sync::Arc;

use goalc_base::{Error, Result};
use hashbrown::HashMap;
use serde::{Deserialize, Deserializer, Serialize};

/// The most ranks and switches in a topology. Finding one rank's routes takes time in proportion to the graph.
pub const MAX_VERTICES: usize = 1 << 16;
/// The most links in a topology: as many as fit in a machine file.
pub const MAX_LINKS: usize = 1 << 18;
/// Nanoseconds on a link that states no latency.
pub(super) const DEFAULT_LATENCY: f64 = 1000.0;
/// GB/s, from a byte a second up. Within this range, sums of rates keep enough digits for the bounds.
const RATES: std::ops::RangeInclusive<f64> = 1e-9..=1e9;

/// An end of a link.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "an end is a rank's number, from 0, or a switch's name in quotes")]
pub enum Vertex {
    /// A rank. It also forwards other ranks' messages.
    Rank(usize),
    /// A switch, which only forwards. Names that differ only in case are one switch.
    Switch(String),
}

impl fmt::Display for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "{rank}"),
            Self::Switch(name) => write!(f, "{}", name.escape_debug()),
        }
    }
}

impl From<usize> for Vertex {
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

/// A number is a rank, and any other text is a switch.
impl From<&str> for Vertex {
    fn from(name: &str) -> Self {
        name.parse().map_or_else(|_| Self::Switch(name.to_owned()), Self::Rank)
    }
}

impl Vertex {
    /// The spelling by which vertices are compared.
    fn canonical(&self) -> Self {
        match self {
            Self::Rank(rank) => Self::Rank(*rank),
            Self::Switch(name) => Self::Switch(name.to_lowercase()),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Rank(rank) => format!("rank {rank}"),
            Self::Switch(name) => format!("switch {name:?}"),
        }
    }
}

/// A link of a topology.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Link {
    /// What it joins.
    #[serde(deserialize_with = "two_ends")]
    pub ends: [Vertex; 2],
    /// GB/s in each direction, which is bytes a nanosecond.
    pub rate: f64,
    /// Nanoseconds.
    #[serde(default = "default_latency")]
    pub latency: f64,
    /// Whether it leads only from its first end to its second.
    #[serde(default)]
    pub one_way: bool,
}

fn two_ends<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[Vertex; 2], D::Error> {
    let ends = Vec::deserialize(deserializer)?;
    ends.try_into().map_err(|ends: Vec<_>| serde::de::Error::custom(format!("a link has 2 ends, not {}", ends.len())))
}

fn default_latency() -> f64 {
    DEFAULT_LATENCY
}

impl Link {
    /// A link in both directions, with a latency of 1 µs.
    pub fn new(first: impl Into<Vertex>, second: impl Into<Vertex>, rate: f64) -> Self {
        Self { ends: [first.into(), second.into()], rate, latency: DEFAULT_LATENCY, one_way: false }
    }

    /// Whether the vertex is one of its ends.
    pub fn touches(&self, vertex: &Vertex) -> bool {
        self.ends.iter().any(|end| end.canonical() == vertex.canonical())
    }

    fn validate(&self) -> Result<(), String> {
        for end in &self.ends {
            match end {
                Vertex::Rank(rank) if *rank >= MAX_VERTICES => {
                    return Err(format!("rank {rank} is past the limit of {MAX_VERTICES} ranks and switches"));
                }
                Vertex::Switch(name) if name.trim().bytes().all(|byte| byte.is_ascii_digit()) => {
                    return Err(format!("{name:?} cannot name a switch; a rank's number has no quotes"));
                }
                _ => {}
            }
        }
        if self.ends[0].canonical() == self.ends[1].canonical() {
            Err(format!("this link joins {} to itself", self.ends[0].describe()))
        } else if !RATES.contains(&self.rate) {
            Err(format!("a rate must be positive, from 1e-9 to 1e9 GB/s, and this is {}", self.rate))
        } else if !(0.0..=1e15).contains(&self.latency) {
            Err(format!("a latency is from 0 to 1e15 nanoseconds, and this is {}", self.latency))
        } else {
            Ok(())
        }
    }
}

/// Its ends, with `->` between them if it leads one way and `--` otherwise, and its rate.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = &self.ends;
        write!(f, "{first} {} {second} at {} GB/s", if self.one_way { "->" } else { "--" }, self.rate)
    }
}

/// One direction of a link. Vertices are numbered with the ranks first.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub from: u32,
    pub to: u32,
    pub rate: f64,
    pub latency: f64,
    /// Its position in [`Topology::links`].
    pub link: u32,
}

/// Why some links are no topology, and the position of the link to blame.
pub(in crate::model) struct Fault {
    pub link: usize,
    pub cause: String,
}

/// A network in which every rank and switch can reach every other. Clones share their memory.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Links", into = "Links")]
pub struct Topology(Arc<Graph>);

struct Graph {
    links: Vec<Link>,
    num_ranks: usize,
    vertices: Vec<Vertex>,
    edges: Vec<Edge>,
    /// For each vertex, positions in `edges`.
    outgoing: Vec<Vec<u32>>,
    incoming: Vec<Vec<u32>>,
}

/// What `serde` sees of a topology.
#[derive(Serialize, Deserialize)]
struct Links {
    links: Vec<Link>,
}

impl From<Topology> for Links {
    fn from(topology: Topology) -> Self {
        Self { links: topology.links().to_vec() }
    }
}

impl TryFrom<Links> for Topology {
    type Error = Error;

    fn try_from(Links { links }: Links) -> Result<Self> {
        Self::new(links)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topology").field(&self.links()).finish()
    }
}

impl PartialEq for Topology {
    fn eq(&self, other: &Self) -> bool {
        self.links() == other.links()
    }
}

impl Topology {
    /// Refuses links that leave out a rank, that are not connected, or whose rates are not positive.
    pub fn new(links: Vec<Link>) -> Result<Self> {
        Self::from_links(links).map_err(|fault| Error::usage(fault.cause))
    }

    pub(in crate::model) fn from_links(links: Vec<Link>) -> Result<Self, Fault> {
        if links.len() > MAX_LINKS {
            return Err(Fault { link: MAX_LINKS, cause: format!("a topology has at most {MAX_LINKS} links") });
        }
        for (position, link) in links.iter().enumerate() {
            link.validate().map_err(|cause| Fault { link: position, cause })?;
        }
        let num_ranks = count_ranks(&links)?;
        let mut vertices = Vec::from_iter((0..num_ranks).map(Vertex::Rank));
        let mut numbers: HashMap<Vertex, u32> = vertices.iter().cloned().zip(0..).collect();
        let mut edges = Vec::new();
        for (link, position) in links.iter().zip(0..) {
            let [from, to] = link.ends.each_ref().map(|end| {
                *numbers.entry(end.canonical()).or_insert_with(|| {
                    vertices.push(end.clone());
                    vertices.len() as u32 - 1
                })
            });
            if vertices.len() > MAX_VERTICES {
                let cause = format!("a topology has at most {MAX_VERTICES} ranks and switches");
                return Err(Fault { link: position as usize, cause });
            }
            let edge = Edge { from, to, rate: link.rate, latency: link.latency, link: position };
            edges.push(edge);
            edges.extend((!link.one_way).then_some(Edge { from: to, to: from, ..edge }));
        }
        let mut outgoing = vec![Vec::new(); vertices.len()];
        let mut incoming = outgoing.clone();
        for (edge, position) in edges.iter().zip(0..) {
            outgoing[edge.from as usize].push(position);
            incoming[edge.to as usize].push(position);
        }
        let graph = Graph { links, num_ranks, vertices, edges, outgoing, incoming };
        graph.ensure_connected()?;
        Ok(Self(Arc::new(graph)))
    }

    /// The links, as they were given.
    pub fn links(&self) -> &[Link] {
        &self.0.links
    }

    /// How many ranks it has.
    pub fn num_ranks(&self) -> usize {
        self.0.num_ranks
    }

    /// The ranks in their order, and then the switches.
    pub fn vertices(&self) -> &[Vertex] {
        &self.0.vertices
    }

    /// The network as a group of its ranks sees it: `members[i]` becomes rank `i`, and the other ranks only forward.
    pub fn among(&self, members: &[usize]) -> Result<Self> {
        let mut renumbered = vec![None; self.num_ranks()];
        for (rank, &member) in members.iter().enumerate() {
            match renumbered.get_mut(member) {
                Some(new @ None) => *new = Some(rank),
                Some(_) => return Err(Error::usage(format!("rank {member} is in the group twice"))),
                None => return Err(Error::usage(format!("the topology has no rank {member}"))),
            }
        }
        let mut prefix = "rank ".to_owned();
        while self.vertices().iter().any(|vertex| vertex.to_string().to_lowercase().starts_with(&prefix)) {
            prefix.insert(0, '_');
        }
        let mut links = self.links().to_vec();
        for end in links.iter_mut().flat_map(|link| &mut link.ends) {
            if let Vertex::Rank(old) = *end {
                *end = renumbered[old].map_or_else(|| Vertex::Switch(format!("{prefix}{old}")), Vertex::Rank);
            }
        }
        Self::new(links)
    }

    /// Refuses another rank count than its own.
    #[doc(hidden)]
    pub fn ensure_ranks(&self, ranks: usize) -> Result<()> {
        if ranks == self.num_ranks() {
            return Ok(());
        }
        Err(Error::usage(format!("the machine's topology has {} ranks, not {ranks}", self.num_ranks())))
    }

    pub(crate) fn is_rank(&self, vertex: u32) -> bool {
        (vertex as usize) < self.num_ranks()
    }

    pub(crate) fn edges(&self) -> &[Edge] {
        &self.0.edges
    }

    /// The edges that leave a vertex, each with its position in [`Topology::edges`].
    pub(crate) fn outgoing(&self, vertex: u32) -> impl Iterator<Item = (u32, &Edge)> {
        self.0.outgoing[vertex as usize].iter().map(|&id| (id, &self.0.edges[id as usize]))
    }

    /// The same for those that enter it.
    pub(crate) fn incoming(&self, vertex: u32) -> impl Iterator<Item = (u32, &Edge)> {
        self.0.incoming[vertex as usize].iter().map(|&id| (id, &self.0.edges[id as usize]))
    }

    /// An edge as a one-way link, for reports.
    pub(crate) fn link_of(&self, edge: &Edge) -> Link {
        let ends = [edge.from, edge.to].map(|vertex| self.vertices()[vertex as usize].clone());
        Link { ends, rate: edge.rate, latency: edge.latency, one_way: true }
    }
}

/// The ranks must be numbered from 0 without a gap.
fn count_ranks(links: &[Link]) -> Result<usize, Fault> {
    let mut ranks = Vec::new();
    for (position, link) in links.iter().enumerate() {
        for end in &link.ends {
            if let Vertex::Rank(rank) = *end {
                ranks.push((rank, position));
            }
        }
    }
    ranks.sort_unstable();
    ranks.dedup_by_key(|&mut (rank, _)| rank);
    if ranks.is_empty() {
        return Err(Fault { link: 0, cause: "no link has a rank at an end".to_owned() });
    }
    match ranks.iter().enumerate().find(|&(expected, &(rank, _))| rank != expected) {
        Some((missing, &(rank, link))) => {
            Err(Fault { link, cause: format!("there is a rank {rank}, but no link has rank {missing}") })
        }
        None => Ok(ranks.len()),
    }
}

impl Graph {
    /// Searches from rank 0 along the edges, and then against them.
    fn ensure_connected(&self) -> Result<(), Fault> {
        for is_forward in [true, false] {
            let mut is_reached = vec![false; self.vertices.len()];
            let mut pending = vec![0];
            while let Some(vertex) = pending.pop() {
                if !std::mem::replace(&mut is_reached[vertex], true) {
                    let adjacent = if is_forward { &self.outgoing[vertex] } else { &self.incoming[vertex] };
                    let edges = adjacent.iter().map(|&id| &self.edges[id as usize]);
                    pending.extend(edges.map(|edge| if is_forward { edge.to } else { edge.from } as usize));
                }
            }
            let Some(lost) = is_reached.iter().position(|&is_reached| !is_reached) else { continue };
            let first_edge = self.outgoing[lost].iter().chain(&self.incoming[lost]).min();
            let link = first_edge.map_or(0, |&id| self.edges[id as usize].link as usize);
            let lost = self.vertices[lost].describe();
            let (from, to) = if is_forward { ("rank 0", &*lost) } else { (&*lost, "rank 0") };
            return Err(Fault {
                link,
                cause: format!("the network is not connected: no route leads from {from} to {to}"),
            });
        }
        Ok(())
    }
}
