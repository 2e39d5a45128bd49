//! Runs the copies, reductions and `calc`s of a run, a slice at a time so that messages keep moving beside them.

use std::time::{Duration, Instant};

use goalc_base::Result;

use super::executable::{Queue, Work};
use super::run::Run;

/// Bytes of local work between two polls of the messages. That is a few microseconds, beside which a poll is cheap.
const SLICE_BYTES: usize = 64 << 10;
/// The same for `calc`.
const SLICE_TIME: Duration = Duration::from_micros(20);
/// The fixed cost of a task, as the bytes that could be copied meanwhile. It makes a slice of tiny tasks end too.
const TASK_OVERHEAD_BYTES: usize = 64;

/// Does the most urgent local steps, until a slice is used up or a message is ready to start.
///
/// A large task is cut into slices only if something needs the scheduler meanwhile, as `needs_polling` tells.
#[inline]
pub fn run_slice(run: &mut Run, needs_polling: bool) -> Result<()> {
    let Run { executable, steps, bindings, done_so_far, .. } = run;
    let mut spent_bytes = 0;
    while let Some(step) = steps.pop_ready(Queue::Local) {
        let done = &mut done_so_far[step as usize];
        if *done == 0 {
            steps.start(executable, step);
        }
        let is_finished = match &executable.steps[step as usize].work {
            Work::SmallTasks(tasks) => {
                for task in executable.tasks(tasks) {
                    bindings.perform(task, 0, task.bytes);
                    spent_bytes += task.bytes + TASK_OVERHEAD_BYTES;
                }
                true
            }
            Work::LargeTask(task) => {
                let task = &executable.tasks[*task as usize];
                let remaining = task.bytes - *done as usize;
                let is_sliced = needs_polling || steps.has_ready_messages();
                let slice = if task.is_strided() {
                    SLICE_BYTES.next_multiple_of(bindings.chunk_bytes(task))
                } else {
                    SLICE_BYTES
                };
                let bytes = if is_sliced { remaining.min(slice) } else { remaining };
                bindings.perform(task, *done as usize, bytes);
                *done += bytes as u64;
                spent_bytes += bytes;
                bytes == remaining
            }
            Work::Calc(0) => true,
            Work::Calc(nanoseconds) => {
                *done += spin(Duration::from_nanos(nanoseconds - *done).min(SLICE_TIME));
                spent_bytes = SLICE_BYTES;
                *done >= *nanoseconds
            }
            _ => unreachable!("other steps join other queues"),
        };
        if !is_finished {
            steps.push_ready(Queue::Local, step);
            return run.check_deadline();
        }
        *done = 0;
        steps.finish(executable, step);
        if spent_bytes >= SLICE_BYTES || steps.has_ready_messages() {
            break;
        }
    }
    Ok(())
}

/// Keeps the processor busy for at least that long, and returns the nanoseconds that it took.
fn spin(duration: Duration) -> u64 {
    let started = Instant::now();
    while started.elapsed() < duration {
        std::hint::spin_loop();
    }
    started.elapsed().as_nanos() as u64
}
