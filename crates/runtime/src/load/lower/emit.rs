//! Makes the work of each step: regions become offsets into a run's memory, and messages get their numbers.

use std::num::NonZeroU32;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use goalc_schedule::ir::{
    self, Access, Action, ElementType, Exec, Layout, Operand, Rank, ReduceOp, Region, Role, Schedule,
};
use hashbrown::HashMap;
use smol_str::SmolStr;

use super::grouping::SMALL_TASK_BYTES;
use crate::execute::executable::{
    BoundBuffer, FusedReduction, KernelCall, Lane, Location, Message, Operator, Parameter, RegionParameter, Task, Work,
};
use crate::memory::{Arena, BuiltInReduction, Pattern};
use crate::transport::Direction;

/// Larger messages must have been cut, so that every count fits MPI's `int`.
pub const LARGEST_MESSAGE_BYTES: u64 = 1 << 30;

/// The reduction that a receive may do on arrival.
#[derive(Clone, Copy)]
pub struct Reducer {
    pub op: u32,
    pub step: u32,
}

/// The public fields become the executable's.
pub struct Emitter<'a> {
    part: &'a Schedule,
    rank: &'a Rank,
    is_on_gpu: bool,
    /// Where each of the schedule's buffers starts.
    buffer_starts: Vec<Location>,
    /// By the operation that sends or receives.
    messages: HashMap<u32, Message>,
    pub tasks: Vec<Task>,
    pub patterns: Vec<Pattern>,
    pub lanes: Vec<Lane>,
    pub bound_buffers: Vec<BoundBuffer>,
    pub kernels: Vec<SmolStr>,
    pub reductions: Vec<(SmolStr, ElementType)>,
    pub host_scratch_bytes: u64,
    pub gpu_scratch_bytes: u64,
}

impl<'a> Emitter<'a> {
    /// `gpu_buffers` is as in `Hints`.
    pub fn new(part: &'a Schedule, gpu_buffers: Option<usize>) -> Result<Self> {
        let mut emitter = Self {
            part,
            rank: &part.ranks[0],
            is_on_gpu: gpu_buffers.is_some(),
            buffer_starts: Vec::new(),
            messages: HashMap::new(),
            tasks: Vec::new(),
            patterns: Vec::new(),
            lanes: Vec::new(),
            bound_buffers: Vec::new(),
            kernels: Vec::new(),
            reductions: Vec::new(),
            host_scratch_bytes: 0,
            gpu_scratch_bytes: 0,
        };
        emitter.lay_out_buffers(gpu_buffers.unwrap_or(0));
        emitter.number_messages()?;
        Ok(emitter)
    }

    fn lay_out_buffers(&mut self, gpu_buffers: usize) {
        for id in self.part.buffer_ids() {
            let buffer = self.part.buffer(id);
            let bytes = self.part.bytes(id.region(0..self.rank.length(id)));
            let start = if buffer.role == Role::Scratch {
                self.allocate_scratch(bytes, id.index() < gpu_buffers)
            } else {
                let start = Location::new(Location::FIRST_BOUND + self.bound_buffers.len() as u32, 0);
                self.bound_buffers.push(BoundBuffer {
                    name: buffer.name.as_str().into(),
                    element: buffer.element,
                    bytes: bytes as usize,
                    is_written: buffer.role.is_output(),
                });
                start
            };
            self.buffer_starts.push(start);
        }
    }

    /// Where a buffer lies in its scratch memory.
    pub fn offsets_of(&self, buffer: usize) -> std::ops::Range<usize> {
        let (start, id) = (self.buffer_starts[buffer].offset, self.part.buffer_ids().nth(buffer));
        start..start + id.map_or(0, |id| self.part.bytes(id.region(0..self.rank.length(id))) as usize)
    }

    fn allocate_scratch(&mut self, bytes: u64, on_gpu: bool) -> Location {
        let (buffer, used) = if on_gpu {
            let bound = self.part.buffers.iter().filter(|buffer| buffer.role != Role::Scratch).count();
            (Location::FIRST_BOUND + bound as u32, &mut self.gpu_scratch_bytes)
        } else {
            (Location::HOST_SCRATCH, &mut self.host_scratch_bytes)
        };
        let location = Location::new(buffer, *used as usize);
        *used = used.saturating_add(bytes.next_multiple_of(Arena::LINE as u64));
        location
    }

    fn locate(&mut self, region: Region) -> Location {
        let start = self.buffer_starts[region.buffer.index()];
        let Some(layout) = self.part.layouts.get(region) else {
            let skipped = self.part.bytes(region.buffer.region(0..region.start));
            return Location::new(start.buffer, start.offset.saturating_add(skipped as usize));
        };
        self.patterns.push(Pattern::new(layout.clone(), region.range(), self.part.buffer(region.buffer).element));
        Location { pattern: NonZeroU32::new(self.patterns.len() as u32), ..start }
    }

    /// Makes room for a chunk of each operand of any task on the processor.
    pub fn allocate_chunks(&mut self) -> [Location; 2] {
        let largest = self.patterns.iter().filter(|_| !self.is_on_gpu).map(Pattern::chunk_bytes).max().unwrap_or(0);
        [(); 2].map(|()| self.allocate_scratch(largest as u64, false))
    }

    /// Numbers each lane's messages in the order in which matching pairs them, which the other end sees too.
    fn number_messages(&mut self) -> Result<()> {
        struct End<'m> {
            op: u32,
            direction: Direction,
            message: &'m ir::Message,
        }

        let mut ends = Vec::new();
        for (op, index) in self.rank.ops().zip(0..) {
            let direction = if op.action.is_send() { Direction::Send } else { Direction::Receive };
            ends.extend(op.action.message().map(|message| End { op: index, direction, message }));
        }
        // The sort is stable, so messages with the same tag stay in program order.
        ends.sort_by_key(|end| (end.direction, end.message.peer, end.message.region().is_none(), end.message.tag));

        // Messages without data send whatever is in one dummy buffer, and arrive in another.
        let signals = ends.iter().filter(|end| end.message.region().is_none());
        let largest_signal = signals.map(|end| self.part.message_bytes(end.message)).max().unwrap_or(0);
        let dummies = [(); 2].map(|()| self.allocate_scratch(largest_signal.min(LARGEST_MESSAGE_BYTES), false));

        for lane in ends.chunk_by(|a, b| a.direction == b.direction && a.message.peer == b.message.peer) {
            let direction = lane[0].direction;
            let peer = lane[0].message.peer;
            for (&End { op, message, .. }, number) in lane.iter().zip(0..) {
                let bytes = self.checked_bytes(op, message)?;
                let location = message.region().map_or(dummies[direction as usize], |region| self.locate(region));
                let packed_offset = location.pattern.map_or(0, |_| self.allocate_scratch(bytes as u64, false).offset);
                self.messages.insert(
                    op,
                    Message { location, packed_offset, bytes, peer, lane: self.lanes.len() as u32, number },
                );
            }
            self.lanes.push(Lane { direction, peer, messages: lane.len() as u32 });
        }
        Ok(())
    }

    /// The size of a message, unless it is one that cannot run.
    fn checked_bytes(&self, op: u32, message: &ir::Message) -> Result<usize> {
        let bytes = self.part.message_bytes(message);
        let cause = if message.has_wildcard() {
            "a wildcard can run only in a schedule that is small enough to be checked whole"
        } else if bytes > LARGEST_MESSAGE_BYTES {
            "a message without data can be simulated at any size, but run only up to 1 GiB"
        } else {
            return Ok(bytes as usize);
        };
        Err(self.part.blame(Diagnostic::new(cause), self.rank.id, self.rank.op(op), "").into())
    }

    /// The work of the step that has these operations.
    pub fn work(&mut self, ops: &[u32], reducer: Option<Reducer>) -> Work {
        match &self.rank.op(ops[0]).action {
            Action::Send(_) => Work::Send(self.messages[&ops[0]]),
            Action::Recv(message) => {
                Work::Receive(self.messages[&ops[0]], reducer.and_then(|reducer| self.fuse(message, reducer)))
            }
            Action::Exec(exec) => Work::Kernel(Box::new(self.kernel_call(exec))),
            Action::Calc { nanoseconds, .. } => Work::Calc(*nanoseconds),
            Action::Copy { .. } | Action::Reduce(_) => {
                let first = self.tasks.len() as u32;
                for &op in ops {
                    self.add_task(&self.rank.op(op).action);
                }
                match self.tasks[first as usize..] {
                    [task] if self.is_on_gpu && task.bytes > 0 => Work::GpuTask(first),
                    _ if self.is_on_gpu => Work::Calc(0),
                    [task] if task.bytes as u64 > SMALL_TASK_BYTES => Work::LargeTask(first),
                    _ => Work::SmallTasks(first..self.tasks.len() as u32),
                }
            }
        }
    }

    fn fuse(&mut self, message: &ir::Message, reducer: Reducer) -> Option<Box<FusedReduction>> {
        let Action::Reduce(reduce) = &self.rank.op(reducer.op).action else { return None };
        let arrives_on_left = message.region() == Some(reduce.left);
        Some(Box::new(FusedReduction {
            step: reducer.step,
            reduction: BuiltInReduction::new(&reduce.op, self.part.buffer(reduce.into.buffer).element)?,
            other_operand: self.locate(if arrives_on_left { reduce.right } else { reduce.left }),
            into: self.locate(reduce.into),
            arrives_on_left,
        }))
    }

    fn add_task(&mut self, action: &Action) {
        let (operator, [left, right, into]) = match action {
            &Action::Copy { from, to } => (Operator::Copy, [from, from, to]),
            Action::Reduce(reduce) => {
                let element = self.part.buffer(reduce.into.buffer).element;
                (self.reduction(&reduce.op, element), [reduce.left, reduce.right, reduce.into])
            }
            _ => unreachable!("only copies and reductions are tasks"),
        };
        let bytes = self.part.bytes(into) as usize;
        let [left, right, into] = [left, right, into].map(|region| self.locate(region));
        self.tasks.push(Task { operator, left, right, into, bytes });
    }

    fn reduction(&mut self, op: &ReduceOp, element: ElementType) -> Operator {
        let built_in = match self.is_on_gpu {
            #[cfg(feature = "cuda")]
            true => crate::execute::streams::operator(op, element),
            _ => BuiltInReduction::new(op, element).map(Operator::BuiltIn),
        };
        built_in.unwrap_or_else(|| Operator::Host(intern(&mut self.reductions, (op.name().into(), element))))
    }

    fn kernel_call(&mut self, exec: &Exec) -> KernelCall {
        let first_copy = self.tasks.len() as u32;
        let parameters = (0..exec.operands.len()).map(|position| self.parameter(exec, position)).collect();
        KernelCall {
            kernel: intern(&mut self.kernels, exec.kernel.clone()),
            parameters,
            input_copies: first_copy..self.tasks.len() as u32,
            cost: exec.cost,
        }
    }

    /// Also adds a task that copies the operand, if it is an input that the kernel writes too.
    fn parameter(&mut self, exec: &Exec, position: usize) -> Parameter {
        let (access, region) = match exec.operands[position] {
            Operand::Integer(value) => return Parameter::Integer(value),
            Operand::Real(bits) => return Parameter::Real(f64::from_bits(bits)),
            Operand::Region(access, region) => (access, region),
        };
        let layouts = &self.part.layouts;
        let writes_it = |other: &Operand| matches!(*other, Operand::Region(access, other) if access.writes() && layouts.overlap(other, region));
        let bytes = self.part.bytes(region) as usize;
        let mut location = self.locate(region);
        if access == Access::Read && exec.operands.iter().any(writes_it) {
            let copy = self.allocate_scratch(bytes as u64, self.is_on_gpu);
            self.tasks.push(Task { operator: Operator::Copy, left: location, right: location, into: copy, bytes });
            location = copy;
        }
        let one_axis = [region.len()];
        let shape = exec.shape(position).unwrap_or(&one_axis);
        let in_place = |layout: &Layout| {
            let shaped = (layout.len() == region.len()).then(|| layout.reshaped(shape))??;
            Some((shaped.start as usize, shaped.strides()?.into_iter().map(|stride| stride as usize).collect()))
        };
        Parameter::Region(RegionParameter {
            access,
            element: self.part.buffer(region.buffer).element,
            location,
            packed: location.pattern.map_or(location, |_| self.allocate_scratch(bytes as u64, false)),
            bytes,
            shape: shape.iter().map(|&extent| extent as usize).collect(),
            in_place: location.pattern.and(layouts.get(region)).and_then(|layout| in_place(layout)),
        })
    }
}

/// The position of an item in a short list, to which it is added if it is new.
fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> u32 {
    let position = list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    });
    position as u32
}
