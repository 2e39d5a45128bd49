//! Puts each GPU's steps in a program order, from which data flow gives back the dependencies that matter.
//!
//! Two steps of one GPU may be ordered only through messages to another, so all GPUs are played together.

use std::collections::VecDeque;
use std::sync::Arc;

use goalc_base::Result;
use goalc_base::diagnostic::Source;
use hashbrown::HashMap;

use super::read::{Algorithm, Block, Step, error};

/// What a thread block can wait for.
#[derive(PartialEq, Eq, Hash)]
enum Signal {
    /// A rank, the position of one of its blocks, and a step.
    Done(usize, usize, usize),
    /// A sender, a receiver and a channel.
    Sent(u32, u32, u32),
}

/// For each rank, its steps in an order in which they can run when sends are buffered.
pub fn steps<'a>(source: &Arc<Source>, algorithm: &'a Algorithm) -> Result<Vec<Vec<(&'a Block, &'a Step)>>> {
    let gpus = &algorithm.gpus;
    let all = || gpus.iter().enumerate().flat_map(|(rank, gpu)| (0..gpu.blocks.len()).map(move |block| (rank, block)));
    let mut next: Vec<_> = gpus.iter().map(|gpu| vec![0; gpu.blocks.len()]).collect();
    let mut ordered = vec![Vec::new(); gpus.len()];
    let mut runnable: VecDeque<_> = all().collect();
    let mut waiting = HashMap::<Signal, Vec<(usize, usize)>>::new();
    let mut buffered = HashMap::<Signal, usize>::new();
    while let Some((rank, position)) = runnable.pop_front() {
        let (gpu, number) = (&gpus[rank], next[rank][position]);
        let block = &gpu.blocks[position];
        let Some(step) = block.steps.get(number) else { continue };
        if let Some((id, earlier)) = step.after {
            let other =
                gpu.positions.get(&id).copied().filter(|&other| (earlier as usize) < gpu.blocks[other].steps.len());
            let other =
                other.ok_or_else(|| error(source, step.span.clone(), format!("`tb` {id} has no step {earlier}")))?;
            if next[rank][other] <= earlier as usize {
                waiting.entry(Signal::Done(rank, other, earlier as usize)).or_default().push((rank, position));
                continue;
            }
        }
        if let Some(peer) = block.recv.filter(|_| step.receives) {
            let signal = Signal::Sent(peer, rank as u32, block.channel);
            let Some(count) = buffered.get_mut(&signal).filter(|count| **count > 0) else {
                waiting.entry(signal).or_default().push((rank, position));
                continue;
            };
            *count -= 1;
        }
        if let Some(peer) = block.send.filter(|_| step.sends) {
            let signal = Signal::Sent(rank as u32, peer, block.channel);
            runnable.extend(waiting.get_mut(&signal).and_then(Vec::pop));
            *buffered.entry(signal).or_default() += 1;
        }
        ordered[rank].push((block, step));
        next[rank][position] += 1;
        runnable.extend(waiting.remove(&Signal::Done(rank, position, number)).unwrap_or_default());
        runnable.push_back((rank, position));
    }
    match all().find_map(|(rank, position)| gpus[rank].blocks[position].steps.get(next[rank][position])) {
        Some(stuck) => Err(error(source, stuck.span.clone(), "this step never runs: what it waits for never happens")),
        None => Ok(ordered),
    }
}
