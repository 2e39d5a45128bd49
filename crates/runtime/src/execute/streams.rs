//! The steps of a run that a GPU carries out: queued when they are ready, and finished when their event is seen.
#![allow(unsafe_code)]

use goalc_base::Result;

use super::executable::{Class, Operator, Place, Program, Task, Work};
use super::run::{Loans, Progress};
use crate::memory::Span;

pub use goalc_device::Gpu;
use goalc_device::compile::{Module, module};
use goalc_device::launch::Grid;
use goalc_device::stream::Stream;
use goalc_device::{DeviceArray, Pinned};
use goalc_schedule::ir::{ElementType, ReduceOp};

const REDUCE: Module = module!("reduce");
/// In the order of their numbers in `reduce.cu`.
const OPS: [ReduceOp; 7] =
    [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max, ReduceOp::And, ReduceOp::Or, ReduceOp::Xor];

const COMPUTE: usize = 0;
const UPLOAD: usize = 1;
const DOWNLOAD: usize = 2;

pub struct Streams {
    gpu: Gpu,
    /// Copies in the two directions use different engines, so each has a stream of its own.
    streams: [Stream; 3],
    pinned: Pinned,
    scratch: DeviceArray<u8>,
}

/// `None` for a reduction of the host's.
pub fn operator(op: &ReduceOp, element: ElementType) -> Option<Operator> {
    OPS.iter().position(|known| known == op).map(|number| Operator::Device(number as u8, element))
}

impl Streams {
    pub fn new(gpu: &Gpu, program: &Program) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            gpu: gpu.clone(),
            streams: [Stream::of(gpu), Stream::beside(gpu)?, Stream::beside(gpu)?],
            pinned: Pinned::new(gpu, program.own_bytes)?,
            scratch: gpu.allocate(program.device_bytes as usize)?,
        }))
    }

    /// The run's own memory on the host, and on the GPU. The second is only ever used as an address.
    pub fn spans(&self, program: &Program) -> [Span; 2] {
        // SAFETY: the run that holds the spans owns both.
        unsafe {
            let on_host = Span::new(self.pinned.address as *const u8, program.own_bytes as usize);
            [on_host, Span::new(self.scratch.as_ptr(), self.scratch.len())]
        }
    }

    /// Orders the run after what the host has queued, which may be filling its buffers.
    pub fn begin(&mut self) -> Result<()> {
        self.streams[UPLOAD..].iter_mut().try_for_each(Stream::catch_up)
    }

    /// Queues a task, and returns the stream that has it.
    pub fn queue(&self, loans: &Loans, task: &Task) -> Result<usize> {
        let [left, right, into] =
            [task.left, task.right, task.into].map(|place| loans.span(place, task.bytes).as_ptr());
        if let Operator::Device(op, element) = task.operator {
            let (count, [left, right, into]) =
                (task.bytes / element.size(), [left, right, into].map(|start| start as u64));
            let (module, op) = (REDUCE.of(element.name()), u64::from(op));
            return self
                .gpu
                .launch(module, "reduce", Grid::each(count), &[&op, &left, &right, &into, &count])
                .map(|()| COMPUTE);
        }
        let is_on_host = |place: Place| place.buffer == 0;
        let stream = match (is_on_host(task.left), is_on_host(task.into)) {
            (true, _) => UPLOAD,
            (_, true) => DOWNLOAD,
            _ => COMPUTE,
        };
        if left != into {
            // SAFETY: the loans last until every step has finished, or a failure has drained the streams.
            unsafe { self.streams[stream].copy(left, into, task.bytes) }?;
        }
        Ok(stream)
    }

    /// A kernel's step finishes when what it has queued does.
    pub fn follow_kernel(&mut self, step: u32) -> Result<()> {
        self.streams[COMPUTE].label(step)
    }

    /// Finishes the steps that the GPU has done, queues those that are ready, and says whether there were any.
    pub fn advance(&mut self, program: &Program, progress: &mut Progress, loans: &Loans) -> Result<bool> {
        let mut has_moved = false;
        for stream in &mut self.streams {
            while let Some(step) = stream.finished()? {
                progress.finish(program, step);
                has_moved = true;
            }
        }
        while let Some(step) = progress.ready[Class::Device as usize].pop() {
            let Work::Queued(task) = program.steps[step as usize].work else {
                unreachable!("other steps are of other classes")
            };
            progress.start(program, step);
            let stream = self.queue(loans, &program.tasks[task as usize])?;
            self.streams[stream].label(step)?;
            has_moved = true;
        }
        Ok(has_moved)
    }

    pub fn drain(&self) {
        self.streams.iter().for_each(Stream::drain);
    }
}

#[test]
fn reductions_compile() {
    goalc_device::compile::assert_compiles(["u8", "i64", "f32", "c128"].map(|element| REDUCE.of(element)));
}
