//! Runs a short executable step by step in a fixed order, without the scheduler's queues and counts.
//!
//! A small collective within a host takes about as long as that bookkeeping. But a fixed order can wait for one message
//! while a peer needs another. So a step that does not finish soon is left to the scheduler, with all later ones.

use super::executable::{Executable, Message, Queue, Work};
use super::run::Run;
use super::traffic::Traffic;
use crate::transport::channel::SMALLEST_FRAGMENT;

/// The most steps of an executable that gets an order. With more, the messages are likely to come in another one.
const MAX_STEPS: usize = 32;

/// The order for an executable that has only a few small messages and tasks: first what peers may be waiting for, and
/// last what waits for them.
pub fn order_for(executable: &Executable) -> Option<Box<[u32]>> {
    let Executable { steps, successors, .. } = executable;
    let is_small = |work: &Work| match work {
        Work::Send(message) | Work::Receive(message, _) => {
            message.bytes <= SMALLEST_FRAGMENT && message.location.pattern.is_none()
        }
        &Work::LargeTask(task) => executable.tasks[task as usize].bytes <= SMALLEST_FRAGMENT,
        other => matches!(other, Work::SmallTasks(_)),
    };
    if steps.len() > MAX_STEPS || executable.is_on_gpu || !steps.iter().all(|step| is_small(&step.work)) {
        return None;
    }
    let precedence = |queue| [Queue::Send, Queue::Local, Queue::Receive].iter().position(|&own| own == queue);
    let (mut unmet, mut ready) = (executable.dependency_counts.clone(), executable.initial_steps.clone());
    let mut order = Vec::new();
    while let Some(next) = (0..ready.len()).min_by_key(|&at| (precedence(ready[at].1), ready[at].0)) {
        let (step, queue) = ready.swap_remove(next);
        let own = steps[step as usize].successors;
        // What waits only for a receive to start must not wait for its message.
        if queue == Queue::Receive && own.of_start < own.of_finish {
            return None;
        }
        for &(later, queue) in &successors[own.of_start as usize..own.end as usize] {
            unmet[later as usize] -= 1;
            ready.extend((unmet[later as usize] == 0).then_some((later, queue)));
        }
        order.push(step);
    }
    Some(order.into())
}

/// Does steps of the order until one cannot finish, and returns how many have. A receive looks so many times for its
/// message. The run must have its ids, and no other may be live.
#[inline(always)]
pub fn run(traffic: &mut Traffic, run: &Run, order: &[u32], polls: u32) -> usize {
    let Run { executable, bindings, first_ids, .. } = run;
    let id_of = |message: &Message| first_ids[message.lane as usize].wrapping_add(message.number);
    let mut done = 0;
    while let Some(&step) = order.get(done) {
        match &executable.steps[step as usize].work {
            Work::Send(message) => {
                let Some(channel) = traffic.channel(message.peer) else { break };
                if !channel.send_at_once(id_of(message), bindings.span(message.location, message.bytes), polls) {
                    break;
                }
            }
            Work::Receive(message, fused) => {
                let Some(channel) = traffic.channel(message.peer) else { break };
                let fused = fused.as_deref().filter(|fused| order.get(done + 1) == Some(&fused.step));
                let span = |location| bindings.span(location, message.bytes);
                let take = |data| match fused {
                    None => span(message.location).copy_from(data),
                    Some(fused) if fused.arrives_on_left => {
                        fused.reduction.apply(data, span(fused.other_operand), span(fused.into))
                    }
                    Some(fused) => fused.reduction.apply(span(fused.other_operand), data, span(fused.into)),
                };
                if !channel.receive_at_once(id_of(message), message.bytes, polls, take) {
                    break;
                }
                done += usize::from(fused.is_some());
            }
            Work::SmallTasks(tasks) => {
                executable.tasks(tasks).iter().for_each(|task| bindings.perform(task, 0, task.bytes))
            }
            &Work::LargeTask(task) => {
                let task = &executable.tasks[task as usize];
                bindings.perform(task, 0, task.bytes);
            }
            _ => unreachable!("an order has no other steps"),
        }
        done += 1;
    }
    done
}
