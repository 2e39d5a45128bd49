//! The state of one execution of an executable.

use std::sync::Arc;
use std::time::Instant;

use goalc_base::{Error, Result};

use super::bindings::Bindings;
use super::executable::Executable;
use super::step_states::StepStates;
use super::streams::{Gpu, Streams};
use crate::memory::{Arena, Span};

/// Everything that an execution changes. A plan keeps its finished runs for reuse, so that later ones allocate nothing.
pub struct Run {
    pub executable: Arc<Executable>,
    pub steps: StepStates,
    pub bindings: Bindings,
    /// The id of each lane's first message.
    pub first_ids: Vec<u32>,
    /// The scheduler's count of ids when this run took its own.
    pub ids_before: u64,
    pub deadline: Option<Instant>,
    /// The bytes or nanoseconds done so far of each step that runs in slices.
    pub done_so_far: Vec<u64>,
    /// Only a run on a GPU has these.
    pub streams: Option<Box<Streams>>,
    /// The bindings point into it.
    _scratch: Arena,
}

impl Run {
    pub fn new(executable: &Arc<Executable>, gpu: Option<&Gpu>) -> Result<Box<Self>> {
        // On a GPU, the host's scratch is pinned memory that the streams own.
        let scratch = Arena::new(if executable.is_on_gpu { 0 } else { executable.host_scratch_bytes }, "scratch")?;
        let streams = gpu.map(|gpu| Streams::new(gpu, executable)).transpose()?;
        let [host_scratch, gpu_scratch] = match &streams {
            Some(streams) => streams.scratch(executable),
            None => [scratch.span(), Span::EMPTY],
        };
        Ok(Box::new(Self {
            executable: executable.clone(),
            steps: StepStates::new(executable.steps.len()),
            bindings: Bindings::new(executable, host_scratch, gpu_scratch),
            first_ids: vec![0; executable.lanes.len()],
            ids_before: 0,
            deadline: None,
            done_so_far: vec![0; executable.steps.len()],
            streams,
            _scratch: scratch,
        }))
    }

    #[inline]
    pub fn check_deadline(&self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(Error::failed(format!("rank {} timed out", self.executable.part.ranks[0].id)));
        }
        Ok(())
    }
}
