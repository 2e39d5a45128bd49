//! Turns one rank's dependency graph into a program.

use std::cmp::Reverse;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use goalc_schedule::check::{Event, Flow};
use goalc_schedule::ir::{
    Access, Action, Ancestors, Exec, Message, Operand, Order, PerOp, Rank, Region, Role, Schedule,
};
use goalc_schedule::passes;
use hashbrown::HashMap;
use smol_str::SmolStr;

use crate::execute::executable::*;
use crate::memory::{Arena, Fold};

/// Larger messages are cut, so that every count fits MPI's `int`.
const LARGEST_MESSAGE: u64 = 1 << 30;
/// Tasks up to this size may share a step.
const SMALL_TASK: u64 = 2 << 10;
const LONGEST_BATCH: usize = 256;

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
}

impl Hints {
    fn keeps_steps_apart(&self) -> bool {
        self.is_traced || self.gpu_buffers.is_some()
    }
}

/// A rough duration in microseconds. Being coarse, it leaves near ties to program order.
fn weight(schedule: &Schedule, action: &Action) -> u64 {
    match action {
        Action::Send(message) | Action::Recv(message) => 4 + (schedule.message_bytes(message) >> 13),
        Action::Exec(exec) => exec.cost.map_or(1, |cost| cost >> 10),
        Action::Calc { nanoseconds, .. } => nanoseconds >> 10,
        Action::Copy { .. } | Action::Reduce(_) => action.writes().map(|region| schedule.bytes(region) >> 14).sum(),
    }
}

/// The critical path from each operation on, across ranks.
pub fn urgencies(schedule: &Schedule, flow: &Flow) -> PerOp<u64> {
    let mut paths = PerOp::from_fn(schedule, |_| [0_u64; 2]);
    for &event in flow.events.iter().rev() {
        let through = |later: Event| {
            paths[later.op][later.side()].saturating_add(if later.is_finish {
                weight(schedule, &schedule.op(later.op).action)
            } else {
                0
            })
        };
        paths[event.op][event.side()] = flow.after(schedule, event).map(through).max().unwrap_or(0);
    }
    PerOp::from_fn(schedule, |id| paths[id][0])
}

/// The part must have passed the local checks.
pub fn lower(mut part: Schedule, hints: &Hints) -> Result<Program> {
    if part
        .ops()
        .any(|(_, op)| op.action.message().is_some_and(|message| part.message_bytes(message) > LARGEST_MESSAGE))
    {
        passes::cut(&mut part, LARGEST_MESSAGE)?;
    }
    let mut lowering = Lowering::new(&part, hints.gpu_buffers)?;
    let rank = &part.ranks[0];
    let sorted = rank.sorted();
    if sorted.len() < rank.len() as usize {
        return Err(Diagnostic::new(format!("the dependencies of rank {} form a cycle", rank.id)).into());
    }
    let fused: HashMap<_, _> = sorted
        .iter()
        .filter(|_| !hints.keeps_steps_apart())
        .filter_map(|&index| Some((index, sole_reducer(&part, index)?)))
        .collect();
    let mut groups = group(&part, &sorted, hints, &fused);
    sort_by_urgency(&part, &mut groups, hints);

    let mut step_of = vec![0; sorted.len()];
    groups.iter().zip(0..).for_each(|(group, step)| group.ops.iter().for_each(|&op| step_of[op as usize] = step));
    let posts = lowering.number_messages()?;
    let mut work = |group: &Group| {
        let fusion = fused.get(&group.ops[0]).map(|&reducer| (reducer, step_of[reducer as usize]));
        let fusion = fusion.filter(|&(_, step)| groups[step as usize].awaited.contains(&(group.ops[0], true)));
        lowering.work(&group.ops, posts.get(&group.ops[0]).copied(), fusion)
    };
    let mut steps: Vec<_> =
        groups.iter().map(|group| Step { work: work(group), successors: [0; 3], op: group.ops[0] }).collect();

    let edges = groups
        .iter()
        .zip(0..)
        .flat_map(|(group, later)| group.awaited.iter().map(move |&(op, finish)| (op, finish, later)));
    let mut edges: Vec<(u32, bool, u32)> =
        edges.map(|(op, finish, later)| (step_of[op as usize], finish, later)).collect();
    edges.sort_unstable();
    let classed = |step: u32| (step, steps[step as usize].work.class());
    let successors = edges.iter().map(|edge| classed(edge.2)).collect();
    let unmet: Vec<_> = groups.iter().map(|group| group.awaited.len() as u32).collect();
    let sources = (0..steps.len() as u32).filter(|&step| unmet[step as usize] == 0).map(classed).collect();
    for (step, number) in steps.iter_mut().zip(0..) {
        step.successors = [(number, false), (number, true), (number + 1, false)]
            .map(|key| edges.partition_point(|edge| (edge.0, edge.1) < key) as u32);
    }
    let Lowering { tasks, lanes, slots, kernels, reductions, own_bytes, device_bytes, .. } = lowering;
    let longest_lane = lanes.iter().map(|lane| lane.messages).max().unwrap_or(0);
    Ok(Program {
        steps,
        successors,
        unmet,
        sources,
        tasks,
        lanes,
        longest_lane,
        slots,
        kernels,
        reductions,
        own_bytes,
        device_bytes,
        is_on_gpu: hints.gpu_buffers.is_some(),
        part,
    })
}

/// The built-in reduction that is the only use of a receive's data, if there is one.
fn sole_reducer(part: &Schedule, index: u32) -> Option<u32> {
    let rank = &part.ranks[0];
    let Action::Recv(message) = &rank.op(index).action else { return None };
    let region = message.region()?;
    let mut readers = rank
        .successors(index)
        .map(|edge| edge.0)
        .filter(|&later| rank.op(later).action.reads().any(|read| read.overlaps(region)));
    let reader = readers.next().filter(|_| readers.next().is_none())?;
    let Action::Reduce(reduce) = &rank.op(reader).action else { return None };
    let other = if reduce.left == region { reduce.right } else { reduce.left };
    let is_sole = [reduce.left, reduce.right].contains(&region) && !other.overlaps(region) && reduce.op.is_built_in();
    let dies = reduce.into == region || part.buffer(region.buffer).role == Role::Scratch;
    (is_sole && dies && !rank.has_stated_order(index) && !rank.has_stated_order(reader)).then_some(reader)
}

/// The operations of one step.
struct Group {
    ops: Vec<u32>,
    /// The first operations of other groups, each with whether its finish is awaited or only its start.
    awaited: Vec<(u32, bool)>,
}

/// Small tasks share a step if they wait for the same steps, or only for each other. Groups follow those that they await.
fn group(part: &Schedule, sorted: &[u32], hints: &Hints, fused: &HashMap<u32, u32>) -> Vec<Group> {
    let rank = &part.ranks[0];
    let reducers: hashbrown::HashSet<_> = fused.values().collect();
    let is_small = |index: u32| {
        let action = &rank.op(index).action;
        matches!(action, Action::Copy { .. } | Action::Reduce(_))
            && action.writes().all(|region| part.bytes(region) <= SMALL_TASK)
            && !(hints.keeps_steps_apart() || reducers.contains(&index))
    };
    let is_buffered = |action: &Action| hints.buffers_signals && action.is_send() && action.is_effect();
    let (mut groups, mut group_of) = (Vec::<Group>::new(), vec![0; sorted.len()]);
    let mut batches: HashMap<Vec<(u32, bool)>, usize> = HashMap::new();
    let mut ancestors = Ancestors::new(rank);
    for &index in sorted {
        let awaited = ancestors.irredundant_dependencies(rank, index).into_iter().map(|(earlier, order)| {
            (
                groups[group_of[earlier as usize]].ops[0],
                order != Order::IRequires && !is_buffered(&rank.op(earlier).action),
            )
        });
        let mut awaited: Vec<_> = awaited.collect();
        awaited.sort_unstable();
        awaited.dedup();
        let batch = match awaited[..] {
            _ if !is_small(index) => None,
            [(first, true)] if is_small(first) => Some(group_of[first as usize]),
            _ => batches.get(&awaited).copied(),
        };
        group_of[index as usize] =
            batch.filter(|&batch| groups[batch].ops.len() < LONGEST_BATCH).unwrap_or_else(|| {
                if is_small(index) {
                    batches.insert(awaited.clone(), groups.len());
                }
                groups.push(Group { ops: Vec::new(), awaited });
                groups.len() - 1
            });
        groups[group_of[index as usize]].ops.push(index);
    }
    groups
}

fn sort_by_urgency(part: &Schedule, groups: &mut [Group], hints: &Hints) {
    let rank = &part.ranks[0];
    let known = |op: u32| if hints.urgency.len() == rank.len() as usize { hints.urgency[op as usize] } else { 0 };
    let mut urgency = vec![0_u64; rank.len() as usize];
    for Group { ops, awaited } in groups.iter().rev() {
        let local = urgency[ops[0] as usize].saturating_add(weight(part, &rank.op(ops[0]).action));
        let path = ops.iter().map(|&op| known(op)).fold(local, u64::max);
        urgency[ops[0] as usize] = path;
        awaited.iter().for_each(|&(op, _)| urgency[op as usize] = urgency[op as usize].max(path));
    }
    groups.sort_by_key(|group| (Reverse(urgency[group.ops[0] as usize]), group.ops[0]));
}

struct Lowering<'a> {
    part: &'a Schedule,
    rank: &'a Rank,
    /// Where each of the schedule's buffers starts.
    starts: Vec<Place>,
    tasks: Vec<Task>,
    lanes: Vec<Lane>,
    slots: Vec<Slot>,
    kernels: Vec<SmolStr>,
    reductions: Vec<(SmolStr, goalc_schedule::ir::ElementType)>,
    own_bytes: u64,
    device_bytes: u64,
    is_on_gpu: bool,
}

fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> u32 {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    }) as u32
}

impl<'a> Lowering<'a> {
    fn new(part: &'a Schedule, gpu_buffers: Option<usize>) -> Result<Self> {
        let rank = &part.ranks[0];
        let (starts, tasks, lanes, slots, kernels, reductions, own_bytes, device_bytes) = Default::default();
        let is_on_gpu = gpu_buffers.is_some();
        let mut lowering =
            Self { part, rank, starts, tasks, lanes, slots, kernels, reductions, own_bytes, device_bytes, is_on_gpu };
        for id in part.buffer_ids() {
            let (buffer, bytes) = (part.buffer(id), part.bytes(id.region(0..rank.length(id))));
            let start = if buffer.role == Role::Scratch {
                lowering.allocate(bytes, id.index() < gpu_buffers.unwrap_or(0))
            } else {
                let (name, bytes) = (buffer.name.as_str().into(), bytes as usize);
                lowering.slots.push(Slot { name, element: buffer.element, bytes, is_written: buffer.role.is_output() });
                Place { buffer: lowering.slots.len() as u32, offset: 0 }
            };
            lowering.starts.push(start);
        }
        Ok(lowering)
    }

    fn allocate(&mut self, bytes: u64, on_gpu: bool) -> Place {
        let last = || 1 + self.part.buffers.iter().filter(|buffer| buffer.role != Role::Scratch).count() as u32;
        let (buffer, end) = if on_gpu { (last(), &mut self.device_bytes) } else { (0, &mut self.own_bytes) };
        let place = Place { buffer, offset: *end as usize };
        *end = end.saturating_add(bytes.next_multiple_of(Arena::LINE as u64));
        place
    }

    fn place(&self, region: Region) -> Place {
        let Place { buffer, offset } = self.starts[region.buffer.index()];
        Place { buffer, offset: offset.saturating_add(self.part.bytes(region.buffer.region(0..region.start)) as usize) }
    }

    /// Numbers each lane's messages in the order in which matching pairs them, which the other end sees too.
    fn number_messages(&mut self) -> Result<HashMap<u32, Post>> {
        let way = |action: &Action| if action.is_send() { Way::Send } else { Way::Receive };
        let messages =
            self.rank.ops().zip(0..).filter_map(|(op, index)| Some((way(&op.action), op.action.message()?, index)));
        let mut messages: Vec<(Way, &Message, u32)> = messages.collect();
        messages.sort_by_key(|&(way, message, _)| (way, message.peer, message.region().is_none(), message.tag));
        // Messages without data send whatever is in a dummy, and arrive in another.
        let signals = messages.iter().filter(|entry| entry.1.region().is_none());
        let dummy = signals.map(|entry| self.part.message_bytes(entry.1).min(LARGEST_MESSAGE)).max().unwrap_or(0);
        let dummies = [self.allocate(dummy, false), self.allocate(dummy, false)];
        let mut posts = HashMap::new();
        for lane in messages.chunk_by(|a, b| (a.0, a.1.peer) == (b.0, b.1.peer)) {
            for (&(way, message, index), number) in lane.iter().zip(0..) {
                let bytes = self.part.message_bytes(message);
                let refuse = |cause: &str| {
                    Err(self.part.blame(Diagnostic::new(cause), self.rank.id, self.rank.op(index), "").into())
                };
                if message.has_wildcard() {
                    return refuse("a wildcard can run only in a schedule that is small enough to be checked whole");
                } else if bytes > LARGEST_MESSAGE {
                    return refuse("a message without data can be simulated at any size, but run only up to 1 GiB");
                }
                let place = message.region().map_or(dummies[way as usize], |region| self.place(region));
                posts.insert(
                    index,
                    Post { place, bytes: bytes as usize, peer: message.peer, lane: self.lanes.len() as u32, number },
                );
            }
            self.lanes.push(Lane { way: lane[0].0, peer: lane[0].1.peer, messages: lane.len() as u32 });
        }
        Ok(posts)
    }

    fn work(&mut self, ops: &[u32], post: Option<Post>, reducer: Option<(u32, u32)>) -> Work {
        match (&self.rank.op(ops[0]).action, post) {
            (Action::Recv(message), Some(post)) => {
                Work::Receive(post, reducer.and_then(|reducer| self.fusion(message, reducer)))
            }
            (_, Some(post)) => Work::Send(post),
            (Action::Exec(exec), _) => Work::Call(Box::new(self.call(exec))),
            (Action::Calc { nanoseconds, .. }, _) => Work::Calc(*nanoseconds),
            _ => {
                let first = self.tasks.len() as u32;
                ops.iter().for_each(|&op| self.add_task(&self.rank.op(op).action));
                match self.tasks[first as usize..] {
                    [task] if self.is_on_gpu && task.bytes > 0 => Work::Queued(first),
                    _ if self.is_on_gpu => Work::Calc(0),
                    [task] if task.bytes as u64 > SMALL_TASK => Work::Task(first),
                    _ => Work::Batch(first..self.tasks.len() as u32),
                }
            }
        }
    }

    fn fusion(&self, message: &Message, (reducer, step): (u32, u32)) -> Option<Box<Fusion>> {
        let Action::Reduce(reduce) = &self.rank.op(reducer).action else { return None };
        let fold = Fold::new(&reduce.op, self.part.buffer(reduce.into.buffer).element)?;
        let arrives_on_left = message.region() == Some(reduce.left);
        let other = self.place(if arrives_on_left { reduce.right } else { reduce.left });
        Some(Box::new(Fusion { step, fold, other, into: self.place(reduce.into), arrives_on_left }))
    }

    fn add_task(&mut self, action: &Action) {
        let (operator, left, right, into) = match action {
            &Action::Copy { from, to } => (Operator::Copy, from, from, to),
            Action::Reduce(reduce) => {
                let element = self.part.buffer(reduce.into.buffer).element;
                let built_in = match self.is_on_gpu {
                    #[cfg(feature = "cuda")]
                    true => crate::execute::streams::operator(&reduce.op, element),
                    _ => Fold::new(&reduce.op, element).map(Operator::BuiltIn),
                };
                let host = || Operator::Host(position_in(&mut self.reductions, (reduce.op.name().into(), element)));
                (built_in.unwrap_or_else(host), reduce.left, reduce.right, reduce.into)
            }
            _ => unreachable!("only copies and reductions are tasks"),
        };
        let bytes = self.part.bytes(into) as usize;
        self.tasks.push(Task {
            operator,
            left: self.place(left),
            right: self.place(right),
            into: self.place(into),
            bytes,
        });
    }

    fn call(&mut self, exec: &Exec) -> Call {
        let first = self.tasks.len() as u32;
        let is_written = |region: Region| {
            exec.operands.iter().any(
                |other| matches!(*other, Operand::Region(access, other) if access.writes() && other.overlaps(region)),
            )
        };
        let parameter = |operand: &Operand| match *operand {
            Operand::Integer(value) => Parameter::Integer(value),
            Operand::Region(access, region) => {
                let (mut place, bytes) = (self.place(region), self.part.bytes(region) as usize);
                if access == Access::Read && is_written(region) {
                    let into = self.allocate(bytes as u64, self.is_on_gpu);
                    self.tasks.push(Task { operator: Operator::Copy, left: place, right: place, into, bytes });
                    place = into;
                }
                Parameter::Region { access, element: self.part.buffer(region.buffer).element, place, bytes }
            }
        };
        let parameters = exec.operands.iter().map(parameter).collect();
        Call {
            kernel: position_in(&mut self.kernels, exec.kernel.clone()),
            parameters,
            snapshots: first..self.tasks.len() as u32,
        }
    }
}
