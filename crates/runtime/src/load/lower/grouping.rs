//! Decides which operations run as one step.
//!
//! A step costs the scheduler some tens of nanoseconds, which is more than a small copy or reduction takes, so those are
//! batched. And a reduction that is the only reader of a receive is paired with it, to save a copy.

use goalc_schedule::ir::{Action, Ancestors, Order, Role, Schedule};
use hashbrown::{HashMap, HashSet};

/// Copies and reductions up to this many bytes may share a step. They take about as long as scheduling one.
pub const SMALL_TASK_BYTES: u64 = 2 << 10;
/// The most tasks in one step. It bounds how long messages go unpolled, and how long the first task's successors wait.
const MAX_BATCH_TASKS: usize = 256;

/// The operations of one step.
pub struct Group {
    pub ops: Vec<u32>,
    pub dependencies: Vec<Dependency>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dependency {
    /// The first operation of the group that is waited for.
    pub op: u32,
    /// Otherwise only its start is waited for.
    pub awaits_finish: bool,
}

/// For each receive that has one, the built-in reduction that is the only use of its data.
pub fn sole_reducers(part: &Schedule) -> HashMap<u32, u32> {
    (0..part.ranks[0].len()).filter_map(|receive| Some((receive, sole_reducer(part, receive)?))).collect()
}

fn sole_reducer(part: &Schedule, receive: u32) -> Option<u32> {
    let rank = &part.ranks[0];
    let Action::Recv(message) = &rank.op(receive).action else { return None };
    let region = message.region()?;
    let reads_it = |&op: &u32| rank.op(op).action.reads().any(|read| part.layouts.overlap(read, region));
    let mut readers = rank.successors(receive).map(|(later, _)| later).filter(reads_it);
    let (Some(reader), None) = (readers.next(), readers.next()) else { return None };
    let Action::Reduce(reduce) = &rank.op(reader).action else { return None };

    let other_operand = if reduce.left == region { reduce.right } else { reduce.left };
    let is_one_operand = [reduce.left, reduce.right].contains(&region) && !part.layouts.overlap(other_operand, region);
    // The received data is never stored, so nothing may be able to see that.
    let is_dead_afterwards = reduce.into == region || part.buffer(region.buffer).role == Role::Scratch;
    let is_contiguous = [reduce.left, reduce.right, reduce.into].iter().all(|region| region.is_contiguous());
    let has_stated_order = rank.has_stated_order(receive) || rank.has_stated_order(reader);
    (reduce.op.is_built_in() && is_contiguous && is_one_operand && is_dead_afterwards && !has_stated_order)
        .then_some(reader)
}

pub struct Grouping<'a> {
    pub may_batch: bool,
    /// As in `Hints`.
    pub buffers_signals: bool,
    /// From [`sole_reducers`]. These reductions need steps of their own.
    pub reducers: &'a HashMap<u32, u32>,
}

impl Grouping<'_> {
    /// Small tasks share a step if they wait for the same steps, or only for each other, so batching delays no start.
    ///
    /// `sorted` has the operations in a topological order, and the groups come in one too.
    pub fn group(&self, part: &Schedule, sorted: &[u32]) -> Vec<Group> {
        let rank = &part.ranks[0];
        let reducers: HashSet<_> = self.reducers.values().collect();
        let is_batchable = |op: u32| {
            let action = &rank.op(op).action;
            self.may_batch
                && matches!(action, Action::Copy { .. } | Action::Reduce(_))
                && action.writes().all(|region| part.bytes(region) <= SMALL_TASK_BYTES)
                && !reducers.contains(&op)
        };
        let is_buffered = |action: &Action| self.buffers_signals && action.is_send() && action.is_effect();

        let mut groups: Vec<Group> = Vec::new();
        let mut group_of_op = vec![0; sorted.len()];
        let mut batch_by_dependencies: HashMap<Vec<Dependency>, usize> = HashMap::new();
        let mut ancestors = Ancestors::new(rank);
        for &op in sorted {
            let dependency = |(earlier, order): (u32, Order)| Dependency {
                op: groups[group_of_op[earlier as usize]].ops[0],
                awaits_finish: order != Order::IRequires && !is_buffered(&rank.op(earlier).action),
            };
            let mut dependencies: Vec<_> =
                ancestors.irredundant_dependencies(rank, op).into_iter().map(dependency).collect();
            dependencies.sort_unstable();
            dependencies.dedup();

            let batch = match dependencies[..] {
                _ if !is_batchable(op) => None,
                [only] if only.awaits_finish && is_batchable(only.op) => Some(group_of_op[only.op as usize]),
                _ => batch_by_dependencies.get(&dependencies).copied(),
            };
            let group = match batch {
                Some(batch) if groups[batch].ops.len() < MAX_BATCH_TASKS => batch,
                _ => {
                    if is_batchable(op) {
                        batch_by_dependencies.insert(dependencies.clone(), groups.len());
                    }
                    groups.push(Group { ops: Vec::new(), dependencies });
                    groups.len() - 1
                }
            };
            groups[group].ops.push(op);
            group_of_op[op as usize] = group;
        }
        groups
    }
}
