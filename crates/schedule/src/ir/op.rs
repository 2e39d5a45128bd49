//! Operations: the nodes of a rank's dependency graph, and the regions that each reads and writes.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use smol_str::SmolStr;

use super::{Layouts, Origin, ReduceOp, Region};

/// The peer of a receive without data that takes a message from any rank.
pub const ANY_SOURCE: u32 = u32::MAX;
/// The tag of a message without data that matches every tag.
pub const ANY_TAG: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Payload {
    Data(Region),
    /// A classic message: a size, but nothing to read or write.
    Bytes(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub payload: Payload,
    pub peer: u32,
    pub tag: u64,
    /// The simulators' processor and network port. The runtime ignores them.
    pub cpu: u8,
    pub nic: u8,
}

impl Message {
    pub fn new(payload: Payload, peer: u32, tag: u64) -> Self {
        Self { payload, peer, tag, cpu: 0, nic: 0 }
    }

    pub fn has_wildcard(&self) -> bool {
        self.peer == ANY_SOURCE || self.tag == ANY_TAG
    }

    /// The peer and the tag as GOAL writes them, with -1 for a wildcard.
    pub fn signed_peer_and_tag(&self) -> (i64, i64) {
        let peer = if self.peer == ANY_SOURCE { -1 } else { self.peer.into() };
        let tag = if self.tag == ANY_TAG { -1 } else { self.tag as i64 };
        (peer, tag)
    }

    /// The data that it carries. A classic message has none.
    pub fn region(&self) -> Option<Region> {
        match self.payload {
            Payload::Data(region) => Some(region),
            Payload::Bytes(_) => None,
        }
    }
}

/// `into = left op right`
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduce {
    pub op: ReduceOp,
    pub left: Region,
    pub right: Region,
    pub into: Region,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Update,
}

impl Access {
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operand {
    Region(Access, Region),
    Integer(i64),
    /// The bits of a finite `f64`.
    Real(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exec {
    pub kernel: SmolStr,
    pub operands: Vec<Operand>,
    /// Nanoseconds, for the cost model.
    pub cost: Option<u64>,
    /// The shape in which the kernel sees an operand, under its position, for those with more than one axis.
    #[serde(default)]
    pub shapes: Vec<(usize, Vec<u64>)>,
}

impl Exec {
    /// The shape of a region among the operands, unless it has one axis.
    pub fn shape(&self, position: usize) -> Option<&[u64]> {
        self.shapes.iter().find(|(shaped, _)| *shaped == position).map(|(_, shape)| &shape[..])
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    Send(Message),
    Recv(Message),
    Copy { from: Region, to: Region },
    Reduce(Box<Reduce>),
    Exec(Box<Exec>),
    Calc { nanoseconds: u64, cpu: u8 },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Op {
    pub action: Action,
    pub origin: Origin,
}

impl Action {
    pub fn message(&self) -> Option<&Message> {
        match self {
            Self::Send(message) | Self::Recv(message) => Some(message),
            _ => None,
        }
    }

    pub fn message_mut(&mut self) -> Option<&mut Message> {
        match self {
            Self::Send(message) | Self::Recv(message) => Some(message),
            _ => None,
        }
    }

    pub fn is_send(&self) -> bool {
        matches!(self, Self::Send(_))
    }

    /// Whether it matters beyond the data that it writes, so that passes must keep it and its order.
    pub fn is_effect(&self) -> bool {
        matches!(self, Self::Exec(_) | Self::Calc { .. }) || self.message().is_some_and(|m| m.region().is_none())
    }

    /// The simulators' processor and network port.
    pub fn units(&self) -> (u8, u8) {
        match self {
            Self::Send(message) | Self::Recv(message) => (message.cpu, message.nic),
            Self::Calc { cpu, .. } => (*cpu, 0),
            _ => (0, 0),
        }
    }

    /// Every region that it names, empty ones too.
    pub fn accesses(&self) -> SmallVec<[(Access, Region); 3]> {
        match self {
            Self::Send(message) => message.region().map(|region| (Access::Read, region)).into_iter().collect(),
            Self::Recv(message) => message.region().map(|region| (Access::Write, region)).into_iter().collect(),
            Self::Copy { from, to } => smallvec![(Access::Read, *from), (Access::Write, *to)],
            Self::Reduce(r) => smallvec![(Access::Read, r.left), (Access::Read, r.right), (Access::Write, r.into)],
            Self::Exec(exec) => (exec.operands.iter())
                .filter_map(|operand| match *operand {
                    Operand::Region(access, region) => Some((access, region)),
                    Operand::Integer(_) | Operand::Real(_) => None,
                })
                .collect(),
            Self::Calc { .. } => SmallVec::new(),
        }
    }

    /// The regions, not empty, that it reads.
    pub fn reads(&self) -> impl Iterator<Item = Region> + use<> {
        self.accesses().into_iter().filter(|(access, region)| access.reads() && !region.is_empty()).map(|pair| pair.1)
    }

    /// The regions, not empty, that it writes.
    pub fn writes(&self) -> impl Iterator<Item = Region> + use<> {
        self.accesses().into_iter().filter(|(access, region)| access.writes() && !region.is_empty()).map(|pair| pair.1)
    }

    /// Whether the two name an element that at least one of them writes.
    pub fn conflicts_with(&self, other: &Self, layouts: &Layouts) -> bool {
        let others = other.accesses();
        self.accesses().iter().any(|&(access, region)| {
            others.iter().any(|&(other_access, other_region)| {
                (access.writes() || other_access.writes()) && layouts.overlap(region, other_region)
            })
        })
    }

    /// Two regions that it may not name together, because it writes one and they share only some elements.
    pub fn partial_overlap(&self, layouts: &Layouts) -> Option<(Region, Region)> {
        let accesses = self.accesses();
        accesses.iter().enumerate().filter(|(_, (access, _))| access.writes()).find_map(|(position, &(_, written))| {
            let clashes = |&(other, &(access, region)): &(usize, &(Access, Region))| {
                other != position
                    && layouts.overlap(region, written)
                    && (access.writes() || !layouts.are_same(region, written))
            };
            accesses.iter().enumerate().find(clashes).map(|(_, &(_, region))| (written, region))
        })
    }

    pub fn map_regions(&mut self, mut map: impl FnMut(Access, Region) -> Region) {
        let mut apply = |access, region: &mut Region| *region = map(access, *region);
        match self {
            Self::Send(Message { payload: Payload::Data(region), .. }) => apply(Access::Read, region),
            Self::Recv(Message { payload: Payload::Data(region), .. }) => apply(Access::Write, region),
            Self::Copy { from, to } => {
                apply(Access::Read, from);
                apply(Access::Write, to);
            }
            Self::Reduce(reduce) => {
                apply(Access::Read, &mut reduce.left);
                apply(Access::Read, &mut reduce.right);
                apply(Access::Write, &mut reduce.into);
            }
            Self::Exec(exec) => {
                for operand in &mut exec.operands {
                    if let Operand::Region(access, region) = operand {
                        apply(*access, region);
                    }
                }
            }
            Self::Send(_) | Self::Recv(_) | Self::Calc { .. } => {}
        }
    }
}
