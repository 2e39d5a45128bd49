//! The sizes of an MSCCL schedule's buffers, and where a step's chunks lie in them.
//!
//! In place, the input and the output are one memory. Both the race check and the translation must know that.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::diagnostic::Source;
use goalc_base::{Error, Result};
use goalc_schedule::ir::Collective;

use super::read::{Algorithm, Buffer, Place, Step, error};

/// Consecutive chunks. In place, those of the input and the output are all given as [`Buffer::Input`].
pub struct Chunks {
    pub buffer: Buffer,
    pub range: Range<u64>,
}

pub struct Layout<'a> {
    source: &'a Arc<Source>,
    /// What the file says that it computes, unless that is `custom`.
    pub collective: Option<Collective>,
    pub is_in_place: bool,
    /// Chunks in each [`Buffer`], on the GPU that has most.
    lengths: [u64; 3],
    /// Chunks in MPI's count.
    pub chunks_per_count: u64,
}

impl<'a> Layout<'a> {
    pub fn new(source: &'a Arc<Source>, algorithm: &Algorithm) -> Result<Self> {
        let collective = match algorithm.collective.to_lowercase().replace('_', "").as_str() {
            "allreduce" => Some(Collective::Allreduce),
            "allgather" => Some(Collective::Allgather),
            "alltoall" => Some(Collective::Alltoall),
            "reducescatter" => Some(Collective::ReduceScatter),
            "custom" => None,
            other => {
                let known = "allreduce, allgather, alltoall, reduce_scatter and custom";
                return Err(Error::rejected(format!("{} is for {other:?}; only {known} can be imported", source.name)));
            }
        };
        let stated =
            |buffer: Buffer| algorithm.gpus.iter().map(|gpu| u64::from(gpu.chunks[buffer as usize])).max().unwrap_or(0);
        let [input, output, scratch] = [Buffer::Input, Buffer::Output, Buffer::Scratch].map(stated);
        let ranks = algorithm.gpus.len() as u64;
        // In place, files state 0 for one of the two.
        let whole = input.max(output);
        let has_blocks = !matches!(collective, None | Some(Collective::Allreduce));
        if whole == 0 || has_blocks && whole % ranks != 0 {
            return Err(Error::rejected(format!("{}: {whole} chunks cannot be shared by {ranks} GPUs", source.name)));
        }
        let chunks_per_count = if has_blocks { whole / ranks } else { whole };
        let lengths = match collective {
            Some(Collective::Allgather) => [chunks_per_count, whole, scratch],
            Some(Collective::ReduceScatter) => [whole, chunks_per_count, scratch],
            None if !algorithm.is_in_place => [input, output, scratch],
            _ => [whole, whole, scratch],
        };
        Ok(Self { source, collective, is_in_place: algorithm.is_in_place, lengths, chunks_per_count })
    }

    /// In chunks.
    pub fn length(&self, buffer: Buffer) -> u64 {
        self.lengths[buffer as usize]
    }

    /// The chunks of the longer of the input and the output.
    pub fn whole_length(&self) -> u64 {
        self.length(Buffer::Input).max(self.length(Buffer::Output))
    }

    /// The chunks that a step of `rank` names from `place` on.
    pub fn chunks(&self, rank: usize, step: &Step, place: Place) -> Result<Chunks> {
        let length = self.length(place.buffer);
        let start = u64::from(place.offset);
        let end = start + u64::from(step.count);
        if end > length {
            let message = format!("chunks {start}..{end} are out of bounds: there are {length}");
            return Err(error(self.source, step.span.clone(), message));
        }
        if !self.is_in_place || place.buffer == Buffer::Scratch {
            return Ok(Chunks { buffer: place.buffer, range: start..end });
        }
        // The shorter of the two is the rank's own block of the longer.
        let shift = if length < self.whole_length() { rank as u64 * length } else { 0 };
        Ok(Chunks { buffer: Buffer::Input, range: shift + start..shift + end })
    }
}
