//! One rank's part of a schedule as flat arrays, in the form that the scheduler runs.
//!
//! `load::lower` makes it, and nothing changes it afterwards, so any number of runs can share one. A step is one
//! operation of the schedule, or several small copies and reductions that are not worth scheduling one by one.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use goalc_base::Error;
use goalc_schedule::ir::{Access, ElementType, Schedule};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::memory::{BuiltInReduction, Pattern};
use crate::transport::Direction;

#[derive(Debug)]
pub struct Executable {
    /// The most urgent first.
    pub steps: Vec<Step>,
    /// The steps that wait for each step, with the queues that they join.
    pub successors: Vec<(u32, Queue)>,
    /// How many steps each waits for.
    pub dependency_counts: Vec<u32>,
    /// The steps that wait for none.
    pub initial_steps: Vec<(u32, Queue)>,
    /// All steps, if they are few and small enough to be tried [in order](super::in_order).
    pub order: Option<Box<[u32]>>,
    pub tasks: Vec<Task>,
    pub patterns: Arc<[Pattern]>,
    /// Room for a chunk of each operand of a task whose regions are strided.
    pub chunks: [Location; 2],
    pub lanes: Vec<Lane>,
    /// The most messages in one lane.
    pub longest_lane: u32,
    pub bound_buffers: Vec<BoundBuffer>,
    /// The names of the kernels that the host must bind.
    pub kernels: Vec<SmolStr>,
    /// That of them which is `gemm`, if the built-in one can stand in for the host's.
    pub built_in_gemm: Option<u32>,
    /// The reductions that it must bind.
    pub reductions: Vec<(SmolStr, ElementType)>,
    pub host_scratch_bytes: u64,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub gpu_scratch_bytes: u64,
    /// The part of the host's scratch that holds tickets for other ranks' memory on a GPU.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub tickets: Range<usize>,
    /// Whether the bound buffers lie on a GPU.
    pub is_on_gpu: bool,
    /// What it was made from, to name operations in errors.
    pub part: Schedule,
}

impl Executable {
    pub fn tasks(&self, range: &Range<u32>) -> &[Task] {
        &self.tasks[range.start as usize..range.end as usize]
    }

    /// Adds the source line of a step to an error.
    pub fn blame(&self, error: Error, step: usize, remark: &str) -> Error {
        let rank = &self.part.ranks[0];
        error.with(|diagnostic| self.part.blame(diagnostic, rank.id, rank.op(self.steps[step].first_op), remark))
    }
}

#[derive(Debug, Clone)]
pub struct Step {
    pub work: Work,
    pub successors: Successors,
    /// The index of its first operation in the part.
    pub first_op: u32,
}

/// Positions in [`Executable::successors`]: first come the steps that wait for a start, then those that wait for a finish.
#[derive(Debug, Clone, Copy, Default)]
pub struct Successors {
    pub of_start: u32,
    pub of_finish: u32,
    pub end: u32,
}

#[derive(Debug, Clone)]
pub enum Work {
    Send(Message),
    Receive(Message, Option<Box<FusedReduction>>),
    /// Tasks that run back to back.
    SmallTasks(Range<u32>),
    /// A task that runs in slices, with messages polled between them.
    LargeTask(u32),
    /// A task that is queued on a GPU.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    GpuTask(u32),
    Kernel(Box<KernelCall>),
    /// Keeps the processor busy for so many nanoseconds.
    Calc(u64),
}

/// Where a step waits once it is ready. Each queue is served in its own way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    Send,
    Receive,
    Local,
    Kernel,
    Gpu,
}

impl Queue {
    pub const COUNT: usize = Self::Gpu as usize + 1;
}

impl Work {
    pub fn queue(&self) -> Queue {
        match self {
            Self::Send(_) => Queue::Send,
            Self::Receive(..) => Queue::Receive,
            Self::Kernel(_) => Queue::Kernel,
            Self::GpuTask(_) => Queue::Gpu,
            Self::SmallTasks(_) | Self::LargeTask(_) | Self::Calc(_) => Queue::Local,
        }
    }

    /// The other end, if this is a send or a receive.
    pub fn peer(&self) -> Option<u32> {
        match self {
            Self::Send(message) | Self::Receive(message, _) => Some(message.peer),
            _ => None,
        }
    }
}

/// An offset in bytes into one of a run's buffers.
#[derive(Debug, Clone, Copy)]
pub struct Location {
    /// The run's scratch memory on the host comes first, then the bound buffers, and last its scratch memory on a GPU.
    pub buffer: u32,
    /// For a region that is not contiguous, one of [`Executable::patterns`], counted from 1. It starts at the offset.
    pub pattern: Option<NonZeroU32>,
    pub offset: usize,
}

impl Location {
    pub const HOST_SCRATCH: u32 = 0;
    pub const FIRST_BOUND: u32 = 1;

    pub fn new(buffer: u32, offset: usize) -> Self {
        Self { buffer, pattern: None, offset }
    }
}

/// A buffer that the host must bind.
#[derive(Debug, Clone)]
pub struct BoundBuffer {
    pub name: SmolStr,
    pub element: ElementType,
    pub bytes: usize,
    pub is_written: bool,
}

/// The messages in one direction between this rank and another. Both ends number them alike, which replaces matching.
#[derive(Debug, Clone, Copy)]
pub struct Lane {
    pub direction: Direction,
    pub peer: u32,
    pub messages: u32,
}

/// This rank's end of a message.
#[derive(Debug, Clone, Copy)]
pub struct Message {
    pub location: Location,
    /// For a strided region, the offset in the host's scratch of room for all its bytes. Pages that are never used cost
    /// nothing, and through shared memory at most a chunk is.
    pub packed_offset: usize,
    pub bytes: usize,
    pub peer: u32,
    pub lane: u32,
    /// Its position in the lane.
    pub number: u32,
}

/// A reduction that is the only reader of a receive, and so can take its operand straight from shared memory.
#[derive(Debug, Clone, Copy)]
pub struct FusedReduction {
    /// The reduction's own step, which runs as usual when the receive cannot do its work.
    pub step: u32,
    pub reduction: BuiltInReduction,
    pub other_operand: Location,
    pub into: Location,
    pub arrives_on_left: bool,
}

/// A copy of `left`, or a reduction.
#[derive(Debug, Clone, Copy)]
pub struct Task {
    pub operator: Operator,
    pub left: Location,
    pub right: Location,
    pub into: Location,
    pub bytes: usize,
}

impl Task {
    #[inline]
    pub fn is_strided(&self) -> bool {
        self.left.pattern.is_some() | self.right.pattern.is_some() | self.into.pattern.is_some()
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Operator {
    Copy,
    BuiltIn(BuiltInReduction),
    /// One of [`Executable::reductions`].
    Host(u32),
    /// A built-in reduction on a GPU, by its number in `reduce.cu`.
    #[cfg(feature = "cuda")]
    Gpu(u8, ElementType),
}

#[derive(Debug, Clone)]
pub struct KernelCall {
    /// One of [`Executable::kernels`].
    pub kernel: u32,
    pub parameters: Vec<Parameter>,
    /// Tasks that first copy each input which the kernel also writes, since Rust cannot borrow one slice both ways.
    pub input_copies: Range<u32>,
    /// The nanoseconds that the schedule states.
    pub cost: Option<u64>,
}

#[derive(Debug, Clone)]
pub enum Parameter {
    Region(RegionParameter),
    Integer(i64),
    Real(f64),
}

#[derive(Debug, Clone)]
pub struct RegionParameter {
    pub access: Access,
    pub element: ElementType,
    pub location: Location,
    /// Where its elements are consecutive: for a strided region, room to pack it if the kernel asks for a slice.
    pub packed: Location,
    pub bytes: usize,
    pub shape: SmallVec<[usize; 2]>,
    /// The address of its first element and its strides, both in elements, if it is strided and has those in that shape.
    pub in_place: Option<(usize, SmallVec<[usize; 2]>)>,
}
