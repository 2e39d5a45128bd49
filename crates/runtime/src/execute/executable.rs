//! One rank's part of a schedule as flat arrays, in the form that the scheduler runs.

use std::ops::Range;

use goalc_schedule::ir::{Access, ElementType, Schedule};
use smol_str::SmolStr;

use crate::memory::Fold;

/// Bytes from an offset of a buffer. Buffer 0 is the run's own memory, the host's follow, and last is its own on a GPU.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub buffer: u32,
    pub offset: usize,
}

/// Indexes what differs between sending and receiving.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Send,
    Receive,
}

/// The messages in one direction between this rank and another. Both ends number them alike.
#[derive(Debug, Clone, Copy)]
pub struct Lane {
    pub way: Way,
    pub peer: u32,
    pub messages: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Post {
    pub place: Place,
    pub bytes: usize,
    pub peer: u32,
    pub lane: u32,
    pub number: u32,
}

/// The reduction that alone reads what a receive brings.
#[derive(Debug, Clone, Copy)]
pub struct Fusion {
    pub step: u32,
    pub fold: Fold,
    pub other: Place,
    pub into: Place,
    pub arrives_on_left: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Operator {
    Copy,
    BuiltIn(Fold),
    /// One of the program's `reductions`.
    Host(u32),
    /// A built-in reduction on a GPU, by its number there.
    #[cfg(feature = "cuda")]
    Device(u8, ElementType),
}

/// A copy of `left`, or a reduction.
#[derive(Debug, Clone, Copy)]
pub struct Task {
    pub operator: Operator,
    pub left: Place,
    pub right: Place,
    pub into: Place,
    pub bytes: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Parameter {
    Region { access: Access, element: ElementType, place: Place, bytes: usize },
    Integer(i64),
}

#[derive(Debug, Clone)]
pub struct Call {
    /// One of the program's `kernels`.
    pub kernel: u32,
    pub parameters: Vec<Parameter>,
    /// Copies of the inputs that the kernel also writes, since Rust cannot lend one slice both ways.
    pub snapshots: Range<u32>,
}

#[derive(Debug, Clone)]
pub enum Work {
    Send(Post),
    Receive(Post, Option<Box<Fusion>>),
    /// Small tasks, which run back to back.
    Batch(Range<u32>),
    /// A large task, which runs in slices with messages attended to between them.
    Task(u32),
    /// A task that a GPU carries out.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    Queued(u32),
    Call(Box<Call>),
    Calc(u64),
}

/// Which ready set a step joins. The first two are as in [`Way`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Send,
    Receive,
    Local,
    Kernel,
    Device,
}

impl Work {
    pub fn class(&self) -> Class {
        match self {
            Self::Send(_) => Class::Send,
            Self::Receive(..) => Class::Receive,
            Self::Call(_) => Class::Kernel,
            Self::Queued(_) => Class::Device,
            Self::Batch(_) | Self::Task(_) | Self::Calc(_) => Class::Local,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Step {
    pub work: Work,
    /// The program's `successors` up to the middle wait for this step's start, and the rest for its finish.
    pub successors: [u32; 3],
    /// Its first operation.
    pub op: u32,
}

/// A buffer that the host must bind.
#[derive(Debug, Clone)]
pub struct Slot {
    pub name: SmolStr,
    pub element: ElementType,
    pub bytes: usize,
    pub is_written: bool,
}

#[derive(Debug)]
pub struct Program {
    /// The most urgent first.
    pub steps: Vec<Step>,
    pub successors: Vec<(u32, Class)>,
    /// How many steps each waits for.
    pub unmet: Vec<u32>,
    /// Those that wait for none.
    pub sources: Vec<(u32, Class)>,
    pub tasks: Vec<Task>,
    pub lanes: Vec<Lane>,
    /// The most messages in one lane.
    pub longest_lane: u32,
    pub slots: Vec<Slot>,
    pub kernels: Vec<SmolStr>,
    pub reductions: Vec<(SmolStr, ElementType)>,
    pub own_bytes: u64,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub device_bytes: u64,
    /// Whether the buffers lie on a GPU.
    pub is_on_gpu: bool,
    /// What it was made from, to name operations in errors.
    pub part: Schedule,
}
