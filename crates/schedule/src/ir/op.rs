//! Regions and operations.

use std::num::NonZeroU32;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use smol_str::SmolStr;

use super::{Origin, ReduceOp};

/// The wildcard source or tag of a message without data.
pub const ANY: u32 = u32::MAX;

/// A buffer of one schedule.
// The niche keeps operations small, and there may be millions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BufferId(NonZeroU32);

impl BufferId {
    #[doc(hidden)]
    pub fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// Some of this buffer's elements. A range whose end is not above its start is empty.
    pub fn region(self, elements: Range<u64>) -> Region {
        let Range { start, end } = if elements.is_empty() { 0..0 } else { elements };
        Region { buffer: self, start, end }
    }
}

/// Consecutive elements of a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Region {
    #[doc(hidden)]
    pub buffer: BufferId,
    #[doc(hidden)]
    pub start: u64,
    #[doc(hidden)]
    pub end: u64,
}

impl Region {
    #[doc(hidden)]
    pub fn len(self) -> u64 {
        self.end - self.start
    }

    #[doc(hidden)]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[doc(hidden)]
    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }

    /// The elements `within`, counted from this region's start.
    #[doc(hidden)]
    pub fn slice(self, within: Range<u64>) -> Self {
        self.buffer.region(self.start + within.start..self.start + within.end)
    }

    #[doc(hidden)]
    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.start < other.end && other.start < self.end
    }
}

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
    pub tag: u32,
    /// The simulators' processor and network port. The runtime ignores them.
    pub cpu: u8,
    pub nic: u8,
}

impl Message {
    pub fn new(payload: Payload, peer: u32, tag: u32) -> Self {
        Self { payload, peer, tag, cpu: 0, nic: 0 }
    }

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
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exec {
    pub kernel: SmolStr,
    pub operands: Vec<Operand>,
    /// Nanoseconds, for the cost model.
    pub cost: Option<u64>,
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
                    Operand::Integer(_) => None,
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

    /// Two regions that it may not name together, because it writes one and they share only some elements.
    pub fn partial_overlap(&self) -> Option<(Region, Region)> {
        let accesses = self.accesses();
        accesses.iter().enumerate().filter(|(_, (access, _))| access.writes()).find_map(|(position, &(_, written))| {
            let clashes = |&(other, &(access, region)): &(usize, &(Access, Region))| {
                other != position && region.overlaps(written) && (access.writes() || region != written)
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
