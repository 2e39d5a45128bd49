//! The steps of a run that a GPU carries out: queued when they are ready, and finished when their event is seen.
//!
//! The scheduler polls these beside the messages, so copies, reductions and communication overlap.
#![allow(unsafe_code)]

use goalc_base::Result;
pub use goalc_device::Gpu;
use goalc_device::compile::{Module, module};
use goalc_device::ipc::{Exported, Ticket};
use goalc_device::launch::{Argument, Grid};
use goalc_device::stream::Stream;
use goalc_device::{DeviceArray, Pinned};
use goalc_schedule::ir::{Axis, ElementType, ReduceOp};

use super::bindings::Bindings;
use super::executable::{Executable, Location, Operator, Queue, Task, Work};
use super::step_states::StepStates;
use crate::memory::{Pattern, Span};

const REDUCE: Module = module!("reduce");
/// In the order of their numbers in `reduce.cu`.
const OPS: [ReduceOp; 7] =
    [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max, ReduceOp::And, ReduceOp::Or, ReduceOp::Xor];
/// The number after those, which makes `reduce_strided` copy.
const COPY: u64 = OPS.len() as u64;

// Positions in `Streams::streams`.
const COMPUTE: usize = 0;
const UPLOAD: usize = 1;
const DOWNLOAD: usize = 2;

/// The CUDA streams and the scratch memory of one run.
pub struct Streams {
    gpu: Gpu,
    /// Copies in the two directions use different DMA engines, so each has a stream of its own.
    streams: [Stream; 3],
    pinned: Pinned,
    scratch: DeviceArray<u8>,
    /// The memory of `scratch`, if other ranks read some of it.
    exported: Option<Exported>,
    tickets: std::ops::Range<usize>,
    /// The executable's patterns as `reduce.cu` reads them, and where each starts.
    patterns: DeviceArray<u64>,
    pattern_starts: Vec<usize>,
}

/// `None` for a reduction of the host's.
pub fn operator(op: &ReduceOp, element: ElementType) -> Option<Operator> {
    OPS.iter().position(|known| known == op).map(|number| Operator::Gpu(number as u8, element))
}

/// Appends a pattern in the form that `address` in `reduce.cu` describes, and returns where it starts.
fn encode(pattern: &Pattern, words: &mut Vec<u64>) -> usize {
    let (start, axes) = (words.len(), &pattern.layout.axes);
    words.extend([pattern.positions.start as u64, pattern.layout.start, axes.len() as u64]);
    for axis in axes.iter().rev() {
        match axis {
            &Axis::Strided { count, stride } => words.extend([count, 0, stride]),
            Axis::Listed(offsets) => words.extend([offsets.len() as u64, 1].iter().chain(offsets.iter())),
        }
    }
    start
}

fn is_ticket(tickets: &std::ops::Range<usize>, location: Location) -> bool {
    location.buffer == Location::HOST_SCRATCH && tickets.contains(&location.offset)
}

impl Streams {
    pub fn new(gpu: &Gpu, executable: &Executable) -> Result<Box<Self>> {
        let mut words = Vec::new();
        let pattern_starts = executable.patterns.iter().map(|pattern| encode(pattern, &mut words)).collect();
        let (tickets, bytes) = (executable.tickets.clone(), executable.gpu_scratch_bytes);
        let writes_tickets = executable.tasks.iter().any(|task| is_ticket(&tickets, task.into));
        let exported = writes_tickets.then(|| Exported::new(gpu, bytes)).transpose()?;
        Ok(Box::new(Self {
            gpu: gpu.clone(),
            patterns: if words.is_empty() { DeviceArray::null() } else { gpu.upload(&words)? },
            pattern_starts,
            streams: [Stream::of(gpu), Stream::beside(gpu)?, Stream::beside(gpu)?],
            pinned: Pinned::new(gpu, executable.host_scratch_bytes)?,
            scratch: exported
                .as_ref()
                .map_or_else(|| gpu.allocate(bytes as usize), |own| Ok(own.array(bytes as usize)))?,
            exported,
            tickets,
        }))
    }

    pub fn gpu(&self) -> Gpu {
        self.gpu.clone()
    }

    /// The run's scratch memory on the host, and on the GPU. The second is only ever used as an address.
    pub fn scratch(&self, executable: &Executable) -> [Span; 2] {
        // SAFETY: the run that holds the spans owns both.
        unsafe {
            let on_host = Span::new(self.pinned.address as *const u8, executable.host_scratch_bytes as usize);
            [on_host, Span::new(self.scratch.as_ptr(), self.scratch.len())]
        }
    }

    /// Orders the run after what the host has queued, which may be filling its buffers.
    pub fn begin(&mut self) -> Result<()> {
        self.streams[UPLOAD..].iter_mut().try_for_each(Stream::catch_up)
    }

    /// Queues a task, and returns the stream that has it.
    pub fn queue(&self, bindings: &Bindings, task: &Task) -> Result<usize> {
        if task.is_strided() {
            return self.queue_strided(bindings, task).map(|()| COMPUTE);
        }
        let (left, into) = (self.operand(bindings, task.left)?, bindings.span(task.into, task.bytes).as_ptr());
        if let Some(exported) = self.exported.as_ref().filter(|_| is_ticket(&self.tickets, task.into)) {
            // SAFETY: the task's region is one ticket in pinned memory, which no other step uses meanwhile.
            unsafe { into.cast::<Ticket>().write_unaligned(exported.ticket(left)) };
            return Ok(COMPUTE);
        }
        if let Operator::Gpu(op, element) = task.operator {
            let (right, count) = (self.operand(bindings, task.right)?, task.bytes / element.size());
            let [left, right, into] = [left, right, into].map(|start| start as u64);
            let module = REDUCE.of(element.name());
            self.gpu.launch(module, "reduce", Grid::each(count), &[&u64::from(op), &left, &right, &into, &count])?;
            return Ok(COMPUTE);
        }
        let is_on_host =
            |location: Location| location.buffer == Location::HOST_SCRATCH && !is_ticket(&self.tickets, location);
        let stream = match (is_on_host(task.left), is_on_host(task.into)) {
            (true, _) => UPLOAD,
            (_, true) => DOWNLOAD,
            _ => COMPUTE,
        };
        if left != into {
            // SAFETY: the buffers are borrowed until every step has finished, or a failure has drained the streams.
            unsafe { self.streams[stream].copy(left, into, task.bytes) }?;
        }
        Ok(stream)
    }

    /// Where a task reads: at a location or, if that holds a ticket, in the memory of the rank that sent it.
    fn operand(&self, bindings: &Bindings, location: Location) -> Result<*mut u8> {
        if !is_ticket(&self.tickets, location) {
            return Ok(bindings.span(location, 0).as_ptr());
        }
        // SAFETY: the task waits for the receive of this ticket, and any bytes are valid for its type.
        let ticket = unsafe { bindings.span(location, size_of::<Ticket>()).as_ptr().cast::<Ticket>().read_unaligned() };
        self.gpu.redeem(&ticket)
    }

    /// All three regions of such a task lie on the GPU.
    fn queue_strided(&self, bindings: &Bindings, task: &Task) -> Result<()> {
        let locations = [task.left, task.right, task.into];
        let [left, right, into] = locations.map(|location| bindings.span(location, 0).as_ptr() as u64);
        let [left_pattern, right_pattern, into_pattern] = locations.map(|location| {
            let start = location.pattern.map(|number| self.pattern_starts[number.get() as usize - 1]);
            start.map_or(0, |start| self.patterns.as_ptr().wrapping_add(start) as u64)
        });
        let strided =
            locations.into_iter().find_map(|location| bindings.strided(location)).expect("the task is strided");
        let element = strided.pattern().element;
        let op = if let Operator::Gpu(op, _) = task.operator { u64::from(op) } else { COPY };
        let count = task.bytes / element.size();
        let arguments: [&dyn Argument; 8] =
            [&op, &left, &left_pattern, &right, &right_pattern, &into, &into_pattern, &count];
        self.gpu.launch(REDUCE.of(element.name()), "reduce_strided", Grid::each(count), &arguments)
    }

    /// A kernel's step finishes when what it has queued does.
    pub fn follow_kernel(&mut self, step: u32) -> Result<()> {
        self.streams[COMPUTE].label(step)
    }

    /// Finishes the steps that the GPU has done, queues those that are ready, and says whether there were any.
    pub fn advance(&mut self, executable: &Executable, steps: &mut StepStates, bindings: &Bindings) -> Result<bool> {
        let mut has_moved = false;
        for stream in &mut self.streams {
            while let Some(step) = stream.finished()? {
                steps.finish(executable, step);
                has_moved = true;
            }
        }
        while let Some(step) = steps.pop_ready(Queue::Gpu) {
            let Work::GpuTask(task) = executable.steps[step as usize].work else {
                unreachable!("other steps join other queues")
            };
            steps.start(executable, step);
            let stream = self.queue(bindings, &executable.tasks[task as usize])?;
            self.streams[stream].label(step)?;
            has_moved = true;
        }
        Ok(has_moved)
    }

    /// Waits for all that has been queued, so that the buffers can be given back after a failure.
    pub fn drain(&self) {
        self.streams.iter().for_each(Stream::drain);
    }
}

#[test]
#[ignore = "needs NVRTC, which tools/test installs"]
fn reductions_compile() {
    goalc_device::compile::assert_compiles(
        ["u8", "i64", "bf16", "f16", "f32", "c128"].map(|element| REDUCE.of(element)),
    );
}
