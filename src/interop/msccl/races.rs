//! The proof that an MSCCL schedule has no data race, so that one order of its steps can stand for all.
//!
//! Two steps of a GPU conflict if one writes a chunk that the other names, or if both use the same end of a connection,
//! since their order then decides which message each gets. Conflicting steps must be related by happens-before (Lamport,
//! CACM 1978), which here is the order within a thread block, `depid`, and the order of a send before its receive.
//!
//! Happens-before is transitive, so only each step's latest conflicts need a look. Those are the data dependencies that
//! the schedule compiler derives. Each is then sought by a backward search, which follows messages last.

use std::collections::VecDeque;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use goalc_schedule::ir::{Argument, Builder, ElementType, Role, Schedule};
use hashbrown::HashMap;

use super::layout::Layout;
use super::order::{BlockId, Executed, Execution};
use super::read::error;

/// Steps that all searches together may visit, which takes some seconds. The usual search visits a handful.
const MAX_VISITS: u64 = 1 << 29;

pub fn check(source: &Arc<Source>, layout: &Layout, execution: &Execution) -> Result<()> {
    let mut search = Search::new(&execution.steps);
    for times in &execution.times_by_rank {
        let conflicts = conflicts(layout, times.iter().map(|&time| &execution.steps[time]))?;
        for (index, &later) in (0..).zip(times) {
            let earlier = conflicts.ranks[0].predecessors(index).map(|(earlier, _)| times[earlier as usize]);
            if let Some(earlier) = search.find_unordered(earlier, later) {
                return Err(race(source, &execution.steps[earlier], &execution.steps[later]));
            }
            if search.visits > MAX_VISITS {
                let message = format!("looking for data races takes more than the limit of {MAX_VISITS} search steps");
                return Err(error(source, execution.steps[later].step.span.clone(), message));
            }
        }
    }
    Ok(())
}

/// A schedule of one rank with an operation for each step, whose dependencies are the steps' latest conflicts.
fn conflicts<'a>(layout: &Layout, steps: impl Iterator<Item = &'a Executed<'a>>) -> Result<Schedule> {
    let mut builder = Builder::new(1);
    // It is never run or checked, so the buffers need no lengths.
    let [input, output, scratch, connections] = ["input", "output", "scratch", "connections"]
        .map(|name| builder.buffer(name, Role::InOut, ElementType::U8, |_| 0));
    let mut connection_numbers = HashMap::new();
    for &Executed { block_id, block, step, .. } in steps {
        let region = |place| -> Result<_> {
            let chunks = layout.chunks(block_id.rank, step, place)?;
            Ok([input, output, scratch][chunks.buffer as usize].region(chunks.range))
        };
        let mut arguments = Vec::new();
        arguments.extend(step.source.map(region).transpose()?.map(Argument::In));
        arguments.extend(step.target.map(region).transpose()?.map(Argument::InOut));
        for (is_outgoing, peer) in [(false, block.source_of(step)), (true, block.destination_of(step))] {
            let Some(peer) = peer else { continue };
            let next = connection_numbers.len() as u64;
            let number = *connection_numbers.entry((is_outgoing, peer, block.channel)).or_insert(next);
            arguments.push(Argument::InOut(connections.region(number..number + 1)));
        }
        builder.exec(0, "step", &arguments, None);
    }
    builder.finish()
}

fn race(source: &Arc<Source>, earlier: &Executed, later: &Executed) -> Error {
    let share = |first: Option<u32>, second| first.is_some() && first == second;
    let share_connection = earlier.block.channel == later.block.channel
        && (share(earlier.block.source_of(earlier.step), later.block.source_of(later.step))
            || share(earlier.block.destination_of(earlier.step), later.block.destination_of(later.step)));
    let conflict = match share_connection {
        true => "use the same peer and channel",
        false => "name the same chunk, which one of them writes",
    };
    Diagnostic::new(format!("data race on GPU {}: nothing orders two steps that {conflict}", later.block_id.rank))
        .label(source, later.step.span.clone(), "this step does not wait")
        .label(source, earlier.step.span.clone(), "for this one")
        .note("give the step that must come second a `depid` and `deps` that name the other")
        .into()
}

/// Searches backwards along happens-before. Steps are named by their times.
struct Search<'a> {
    steps: &'a [Executed<'a>],
    /// For each step, the one from which it was last reached.
    reached_from: Vec<Option<usize>>,
    /// For two blocks of a GPU: the latest step of the second that is known to precede the first's remaining steps.
    known: HashMap<(BlockId, BlockId), usize>,
    visits: u64,
}

impl<'a> Search<'a> {
    fn new(steps: &'a [Executed<'a>]) -> Self {
        Self { steps, reached_from: vec![None; steps.len()], known: HashMap::new(), visits: 0 }
    }

    /// One of `earlier` that does not happen before `later`. A block's steps must be asked about in their order.
    fn find_unordered(&mut self, earlier: impl Iterator<Item = usize>, later: usize) -> Option<usize> {
        let own_block = self.steps[later].block_id;
        // For each other block, the latest of its steps that is sought. Its earlier ones precede that.
        let mut sought = HashMap::<BlockId, usize>::new();
        for time in earlier {
            let block = self.steps[time].block_id;
            if block != own_block && self.known.get(&(own_block, block)).is_none_or(|&known| known < time) {
                let latest = sought.entry(block).or_insert(time);
                *latest = time.max(*latest);
            }
        }
        let earliest = sought.values().copied().min()?;

        let mut pending = VecDeque::from([later]);
        while let Some(time) = pending.pop_front() {
            if time < earliest || self.reached_from[time].replace(later) == Some(later) {
                continue;
            }
            self.visits += 1;
            let Executed { block_id, local_predecessors, sender, .. } = self.steps[time];
            if sought.get(&block_id).is_some_and(|&wanted| wanted <= time) {
                self.known.insert((own_block, block_id), time);
                sought.remove(&block_id);
                if sought.is_empty() {
                    return None;
                }
            }
            local_predecessors.into_iter().flatten().for_each(|earlier| pending.push_front(earlier));
            pending.extend(sender);
        }
        sought.into_values().min()
    }
}
