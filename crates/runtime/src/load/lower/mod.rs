//! Lowering: turns one rank's dependency graph into the executable that the scheduler runs.
//!
//! 1. `grouping` decides which operations share a step, and which reductions a receive can do on arrival.
//! 2. `priority` orders the steps, so that those on the critical path go first.
//! 3. `emit` lays the buffers out, numbers the messages, and makes each step's work.
//! 4. This module then links the steps by their dependencies.

mod emit;
mod grouping;
pub mod priority;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use goalc_schedule::ir::{Gemm, Schedule};
use goalc_schedule::passes;
use hashbrown::HashMap;

use crate::execute::executable::{Executable, Step, Successors};
use crate::execute::in_order;
use crate::execute::kernels::{GEMM, misfit_for_gemm};
use emit::{Emitter, LARGEST_MESSAGE_BYTES, Reducer};
#[cfg(feature = "cuda")]
pub(super) use grouping::sole_reducers;
use grouping::{Dependency, Group, Grouping};

/// What lowering cannot tell from one rank's part.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Hints {
    /// For each operation, the longest path from its start through the whole schedule. Empty if that is not known.
    pub urgency: Vec<u64>,
    /// Whether what waits for a send without data may go on once it has started.
    pub buffers_signals: bool,
    /// Whether each operation needs a step of its own, to be timed.
    pub is_traced: bool,
    /// How many of the buffers, from the first on, lie on a GPU, if the plan is for one.
    pub gpu_buffers: Option<usize>,
    /// Whether the buffer after those holds the tickets of `gpu_mapping`.
    pub has_tickets: bool,
}

/// The part must have passed the local checks.
pub fn lower(mut part: Schedule, hints: &Hints) -> Result<Executable> {
    part.keep_ensures_of_results()?;
    let largest = part.ops().filter_map(|(_, op)| op.action.message()).map(|message| part.message_bytes(message)).max();
    if largest > Some(LARGEST_MESSAGE_BYTES) {
        passes::cut(&mut part, LARGEST_MESSAGE_BYTES)?;
    }
    let rank = &part.ranks[0];
    let sorted = rank.sorted();
    if sorted.len() < rank.len() as usize {
        return Err(Diagnostic::new(format!("the dependencies of rank {} form a cycle", rank.id)).into());
    }

    let may_combine = !hints.is_traced && hints.gpu_buffers.is_none();
    let reducers = if may_combine { grouping::sole_reducers(&part) } else { HashMap::new() };
    let grouping = Grouping { may_batch: may_combine, buffers_signals: hints.buffers_signals, reducers: &reducers };
    let mut groups = grouping.group(&part, &sorted);
    priority::sort_by_urgency(&part, &mut groups, &hints.urgency);
    let mut step_of_op = vec![0; sorted.len()];
    for (group, step) in groups.iter().zip(0..) {
        group.ops.iter().for_each(|&op| step_of_op[op as usize] = step);
    }

    let mut emitter = Emitter::new(&part, hints.gpu_buffers)?;
    let mut steps = Vec::with_capacity(groups.len());
    for group in &groups {
        let first_op = group.ops[0];
        // Only a reduction that waits for the receive directly can tell from its count that it waits for nothing else.
        let on_receive = Dependency { op: first_op, awaits_finish: true };
        let reducer = (reducers.get(&first_op))
            .map(|&op| Reducer { op, step: step_of_op[op as usize] })
            .filter(|reducer| groups[reducer.step as usize].dependencies.contains(&on_receive));
        steps.push(Step { work: emitter.work(&group.ops, reducer), successors: Successors::default(), first_op });
    }

    let successors = link(&mut steps, &groups, &step_of_op);
    let with_queue = |step: u32| (step, steps[step as usize].work.queue());
    let initial_steps = (0..steps.len() as u32).filter(|&step| groups[step as usize].dependencies.is_empty());
    let chunks = emitter.allocate_chunks();
    let tickets = hints.gpu_buffers.filter(|_| hints.has_tickets).map_or(0..0, |buffer| emitter.offsets_of(buffer));
    let Emitter {
        tasks,
        patterns,
        lanes,
        bound_buffers,
        kernels,
        reductions,
        host_scratch_bytes,
        gpu_scratch_bytes,
        ..
    } = emitter;
    let gemm = kernels.iter().position(|name| name == Gemm::NAME).map(|position| position as u32);
    let executable = Executable {
        successors: successors.into_iter().map(with_queue).collect(),
        dependency_counts: groups.iter().map(|group| group.dependencies.len() as u32).collect(),
        initial_steps: initial_steps.map(with_queue).collect(),
        steps,
        order: None,
        tasks,
        patterns: patterns.into(),
        chunks,
        longest_lane: lanes.iter().map(|lane| lane.messages).max().unwrap_or(0),
        lanes,
        bound_buffers,
        kernels,
        built_in_gemm: gemm.filter(|_| GEMM.is_some() && misfit_for_gemm(&part).is_none()),
        reductions,
        host_scratch_bytes,
        gpu_scratch_bytes,
        tickets,
        is_on_gpu: hints.gpu_buffers.is_some(),
        part,
    };
    Ok(Executable { order: in_order::order_for(&executable).filter(|_| may_combine), ..executable })
}

/// Lists the successors of all steps one after the other, and tells each step where its own are.
fn link(steps: &mut [Step], groups: &[Group], step_of_op: &[u32]) -> Vec<u32> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Edge {
        earlier: u32,
        awaits_finish: bool,
        later: u32,
    }

    let mut edges = Vec::new();
    for (group, later) in groups.iter().zip(0..) {
        for &Dependency { op, awaits_finish } in &group.dependencies {
            edges.push(Edge { earlier: step_of_op[op as usize], awaits_finish, later });
        }
    }
    edges.sort_unstable();
    let first_of = |step: u32, awaits_finish: bool| {
        edges.partition_point(|edge| (edge.earlier, edge.awaits_finish) < (step, awaits_finish)) as u32
    };
    for (step, number) in steps.iter_mut().zip(0..) {
        step.successors = Successors {
            of_start: first_of(number, false),
            of_finish: first_of(number, true),
            end: first_of(number + 1, false),
        };
    }
    edges.iter().map(|edge| edge.later).collect()
}
