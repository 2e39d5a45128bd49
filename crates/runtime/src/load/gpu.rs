//! Plans whose buffers lie on a GPU. Such a plan is the same part, staged through the host and lowered again.
#![allow(unsafe_code)]

use goalc_base::{Error, Result};
use goalc_device::{DeviceArray, Gpu};
use goalc_schedule::ir::{Element, ElementType};

use super::gpu_packing::pack_messages_and_kernels;
use super::gpu_staging::staged;
use super::lower::{Hints, lower};
use crate::communicator::Communicator;
use crate::execute::bind::{Bind, Binding};
use crate::memory::Span;
use crate::plan::Plan;

impl Communicator {
    /// This rank's GPU. The ranks of a host take those that they can see in turn.
    pub fn gpu(&self) -> Result<Gpu> {
        let hosts = self.hosts();
        let local_rank = (0..self.rank()).filter(|&rank| hosts.host(rank) == hosts.host(self.rank())).count();
        Gpu::open(local_rank % Gpu::count()?)
    }
}

impl Plan {
    /// The same plan for buffers on a GPU, which are bound by [`Bind::device`]. All ranks must call this.
    ///
    /// Copies and reductions run on streams, and messages pass through pinned memory in overlapping pieces. A kernel gets
    /// device pointers from [`Arguments::raw`](crate::Arguments::raw) and queues its work on [`Gpu::stream`]; its
    /// operation finishes when that work does. A run starts after what has been queued on that stream.
    pub fn on_gpu(&self, gpu: &Gpu) -> Result<Self> {
        self.communicator().agree(self.lower_for_gpu(gpu))
    }

    fn lower_for_gpu(&self, gpu: &Gpu) -> Result<Self> {
        let executable = self.executable();
        if executable.is_on_gpu {
            return Err(Error::usage("the plan is for a GPU already"));
        } else if let Some((name, _)) = executable.reductions.first() {
            return Err(Error::rejected(format!("the host's reduction `{name}` cannot run on a GPU")));
        }
        let mut part = executable.part.clone();
        pack_messages_and_kernels(&mut part)?;
        let hints = Hints {
            buffers_signals: self.analysis().buffers_signals,
            gpu_buffers: Some(part.buffers.len()),
            ..Hints::default()
        };
        let executable = lower(staged(part)?, &hints)?;
        Self::new(self.communicator(), executable, self.analysis().clone(), Some(gpu.clone()))
    }
}

impl<'a> Bind<'a> {
    /// A buffer of a plan [for a GPU](Plan::on_gpu). The arrays of one run must not overlap.
    pub fn device<T: Element>(name: &'a str, array: &'a DeviceArray<T>) -> Self {
        Self::device_as(name, array, T::TYPE)
    }

    pub(crate) fn device_as<T>(name: &'a str, array: &'a DeviceArray<T>, element: ElementType) -> Self {
        // SAFETY: the array is borrowed for `'a`, and only a plan for a GPU accepts it, which gives its address to CUDA.
        let data = unsafe { Span::new(array.as_ptr().cast(), array.bytes()) };
        Self::new(name, Binding::Buffer { data, element, is_mutable: true, is_on_gpu: true })
    }
}
