//! Finds an order in which the steps of all GPUs can run, and what each step waits for.
//!
//! The method is to run the thread blocks in turn, each until it must wait. Sends are buffered, as they are in MSCCL.
//! Two steps of one GPU may be ordered only through messages to another, so all GPUs run together.

use std::collections::VecDeque;
use std::sync::Arc;

use goalc_base::Result;
use goalc_base::diagnostic::Source;
use hashbrown::HashMap;

use super::read::{Algorithm, Block, Step, error};

/// A thread block: its GPU, and its position among that GPU's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockId {
    pub rank: usize,
    pub position: usize,
}

/// A step that has run. Its time is its index in [`Execution::steps`].
pub struct Executed<'a> {
    pub block_id: BlockId,
    pub block: &'a Block,
    pub step: &'a Step,
    /// The times of the step before it in its block, and of the one that its `depid` names.
    pub local_predecessors: [Option<usize>; 2],
    /// The time of the step whose message it receives.
    pub sender: Option<usize>,
}

pub struct Execution<'a> {
    /// Every step, after all that it waits for.
    pub steps: Vec<Executed<'a>>,
    /// For each GPU, the times of its steps in ascending order.
    pub times_by_rank: Vec<Vec<usize>>,
}

/// Messages arrive in order within one of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Connection {
    from: usize,
    to: usize,
    channel: u32,
}

/// What a thread block can wait for.
#[derive(PartialEq, Eq, Hash)]
enum Awaited {
    Step(BlockId, usize),
    Message(Connection),
}

/// Refuses a schedule in which some step can never run.
pub fn execute<'a>(source: &Arc<Source>, algorithm: &'a Algorithm) -> Result<Execution<'a>> {
    let gpus = &algorithm.gpus;
    let blocks_of = |rank: usize| (0..gpus[rank].blocks.len()).map(move |position| BlockId { rank, position });
    let all_blocks = || (0..gpus.len()).flat_map(blocks_of);
    let mut execution = Execution { steps: Vec::new(), times_by_rank: vec![Vec::new(); gpus.len()] };
    // For each rank and block, the times of the steps that have run.
    let mut times: Vec<Vec<Vec<usize>>> = gpus.iter().map(|gpu| vec![Vec::new(); gpu.blocks.len()]).collect();
    let mut runnable: VecDeque<BlockId> = all_blocks().collect();
    let mut waiting = HashMap::<Awaited, Vec<BlockId>>::new();
    // The times of the sends that have not been received yet.
    let mut in_flight = HashMap::<Connection, VecDeque<usize>>::new();

    while let Some(block_id @ BlockId { rank, position }) = runnable.pop_front() {
        let gpu = &gpus[rank];
        let block = &gpu.blocks[position];
        let number = times[rank][position].len();
        let Some(step) = block.steps.get(number) else { continue };

        let mut dependency = None;
        if let Some((id, earlier)) = step.after {
            let other = gpu.positions.get(&id).copied().filter(|&other| earlier < gpu.blocks[other].steps.len());
            let other =
                other.ok_or_else(|| error(source, step.span.clone(), format!("`tb` {id} has no step {earlier}")))?;
            dependency = times[rank][other].get(earlier).copied();
            if dependency.is_none() {
                waiting.entry(Awaited::Step(BlockId { rank, position: other }, earlier)).or_default().push(block_id);
                continue;
            }
        }
        let mut sender = None;
        if let Some(peer) = block.source_of(step) {
            let connection = Connection { from: peer as usize, to: rank, channel: block.channel };
            sender = in_flight.get_mut(&connection).and_then(VecDeque::pop_front);
            if sender.is_none() {
                waiting.entry(Awaited::Message(connection)).or_default().push(block_id);
                continue;
            }
        }

        let time = execution.steps.len();
        if let Some(peer) = block.destination_of(step) {
            let connection = Connection { from: rank, to: peer as usize, channel: block.channel };
            in_flight.entry(connection).or_default().push_back(time);
            runnable.extend(waiting.get_mut(&Awaited::Message(connection)).and_then(Vec::pop));
        }
        let local_predecessors = [times[rank][position].last().copied(), dependency];
        execution.steps.push(Executed { block_id, block, step, local_predecessors, sender });
        execution.times_by_rank[rank].push(time);
        times[rank][position].push(time);
        runnable.extend(waiting.remove(&Awaited::Step(block_id, number)).unwrap_or_default());
        runnable.push_back(block_id);
    }

    let next_step = |BlockId { rank, position }| gpus[rank].blocks[position].steps.get(times[rank][position].len());
    match all_blocks().find_map(next_step) {
        Some(stuck) => Err(error(source, stuck.span.clone(), "this step never runs: what it waits for never happens")),
        None => Ok(execution),
    }
}
