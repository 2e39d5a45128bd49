//! Plans whose buffers lie on a GPU. Such a plan is the same part, rewritten and lowered again. Its messages within a
//! host go through mapped device memory where that works, and the others through pinned memory.
#![allow(unsafe_code)]

use goalc_base::{Error, Result};
use goalc_device::ipc::{Exported, Ticket};
use goalc_device::{DeviceArray, Gpu};
use goalc_schedule::ir::{Element, ElementType, Schedule};
use goalc_schedule::passes;

use super::gpu_mapping::{map_messages, slots_fit};
use super::gpu_packing::pack_messages_and_kernels;
use super::gpu_staging::{SEGMENT_BYTES, staged};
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

    fn is_near(&self, peer: usize) -> bool {
        self.hosts().host(peer) == self.hosts().host(self.rank())
    }

    fn holds_on_all(&self, own: Result<bool>) -> Result<bool> {
        self.decide_on_root(own, |all: Vec<bool>| Ok(vec![!all.contains(&false); all.len()]))
    }

    /// Whether every rank can read the GPU memory of all others of its host. The first call tries it, on all ranks.
    #[doc(hidden)]
    pub fn probe_gpu_mapping(&self, gpu: &Gpu) -> Result<bool> {
        if let Some(known) = self.maps_gpus().get() {
            return Ok(known);
        }
        let mark = |rank: usize| (rank as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let offered = Exported::new(gpu, size_of::<u64>() as u64).and_then(|block| {
            let array = block.array(size_of::<u64>());
            gpu.write(&[mark(self.rank())], &array.cast()).and_then(|()| gpu.synchronize())?;
            Ok((bytemuck::bytes_of(&block.ticket(array.as_ptr())).to_vec(), block))
        });
        let ticket = offered.as_ref().map_or(Vec::new(), |(ticket, _)| ticket.clone());
        let near = (0..self.size()).filter(|&peer| self.is_near(peer));
        let reads = |(peer, bytes): &(usize, Vec<u8>)| {
            let start =
                bytemuck::try_pod_read_unaligned::<Ticket>(bytes).ok().and_then(|ticket| gpu.redeem(&ticket).ok());
            // SAFETY: the peer's block is mapped, and is never freed.
            let array = start.map(|start| unsafe { DeviceArray::<u64>::from_raw(start.cast(), 1) });
            array.is_some_and(|array| gpu.download(&array).is_ok_and(|found| found == [mark(*peer)]))
        };
        let works =
            self.holds_on_all(Ok(self.discover(near.map(|peer| (peer, ticket.clone())).collect())?.iter().all(reads)))?;
        if !works && self.rank() == 0 {
            tracing::warn!("the ranks of a host cannot map each other's GPU memory, so messages pass through the host");
        }
        self.maps_gpus().set(Some(works));
        Ok(works)
    }
}

impl Plan {
    /// The same plan for buffers on a GPU, which are bound by [`Bind::device`]. All ranks must call this.
    ///
    /// Copies and reductions run on streams. Within a host, messages go from GPU to GPU. Between hosts, or without
    /// [shared memory](crate::Options::shared_memory), they pass through pinned memory in overlapping pieces.
    ///
    /// A kernel gets device pointers from [`Arguments::raw`](crate::Arguments::raw) and queues its work on [`Gpu::stream`]; its
    /// operation finishes when that work does. A run starts after what has been queued on that stream.
    pub fn on_gpu(&self, gpu: &Gpu) -> Result<Self> {
        let (world, part) = (self.communicator(), self.packed_for_gpu());
        let fits =
            part.as_ref().map(|part| slots_fit(part, &|peer| world.is_near(peer as usize))).map_err(Error::clone);
        let maps = world.holds_on_all(fits)? && world.probe_gpu_mapping(gpu)?;
        world.agree(self.lower_for_gpu(part?, gpu, maps))
    }

    /// The same without talking, for a schedule that some ranks take no part in. All must have probed the mapping.
    #[doc(hidden)]
    pub fn on_gpu_alone(&self, gpu: &Gpu) -> Result<Self> {
        self.lower_for_gpu(self.packed_for_gpu()?, gpu, self.communicator().maps_gpus().get() == Some(true))
    }

    fn packed_for_gpu(&self) -> Result<Schedule> {
        let executable = self.executable();
        if executable.is_on_gpu {
            return Err(Error::usage("the plan is for a GPU already"));
        } else if let Some((name, _)) = executable.reductions.first() {
            return Err(Error::rejected(format!("the host's reduction `{name}` cannot run on a GPU")));
        }
        let mut part = executable.part.clone();
        pack_messages_and_kernels(&mut part).map(|()| part)
    }

    fn lower_for_gpu(&self, mut part: Schedule, gpu: &Gpu, maps: bool) -> Result<Self> {
        let world = self.communicator();
        if !maps || world.hosts().num_hosts() > 1 {
            passes::cut(&mut part, SEGMENT_BYTES)?;
        }
        let tickets = maps.then(|| map_messages(&mut part, &|peer| world.is_near(peer as usize))).transpose()?;
        let hints = Hints {
            buffers_signals: self.analysis().buffers_signals,
            gpu_buffers: Some(tickets.map_or(part.buffers.len(), |tickets| tickets.index())),
            has_tickets: maps,
            ..Hints::default()
        };
        let executable = lower(staged(part, tickets)?, &hints)?;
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
