//! Makes communicators whose ranks are threads of this process.

use std::thread;

use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;

use super::Communicator;
use crate::execute::panics::catch_panic;
use crate::options::Options;
use crate::transport::Transport;
use crate::transport::threads::{Job, Threads};

/// The most ranks that run as threads. The memory of their rings grows as the square of this.
const MAX_THREADS: usize = 1024;
/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

impl Communicator {
    /// Runs `body` on that many threads, and returns each rank's result or the first error.
    pub fn threads<T: Send>(
        ranks: usize,
        options: &Options,
        body: impl Fn(&Self) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        Self::threads_through(ranks, options, |transport, _| Box::new(transport), body)
    }

    /// The same, with each rank's transport passed through `wrap`, which tests use to reorder messages.
    pub(crate) fn threads_through<T: Send>(
        ranks: usize,
        options: &Options,
        wrap: impl Fn(Threads, usize) -> Box<dyn Transport> + Sync,
        body: impl Fn(&Self) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if !(1..=MAX_THREADS).contains(&ranks) {
            return Err(Error::usage(format!("1 to {MAX_THREADS} ranks can run as threads, not {ranks}")));
        }
        options.machine.iter().try_for_each(|machine| machine.ensure_ranks(ranks))?;
        let job = Job::new(ranks, options.shared_memory && !options.synchronous)?;
        let hosts = match &options.machine {
            Some(machine) => machine.placement(ranks),
            None => Hosts::blocks(ranks, ranks),
        };
        let fail = |error| drop(job.fail(error, &|error| error));
        let rank_main = |rank| {
            let transport = wrap(Threads::new(job.clone(), rank), rank);
            let result = catch_panic(|| body(&Self::new(rank, hosts.clone(), transport, options)?)).map_err(fail);
            job.mark_exited(rank);
            result.ok()
        };
        let results = thread::scope(|scope| {
            let mut threads = Vec::new();
            for rank in 0..ranks {
                let builder = thread::Builder::new().name(format!("rank {rank}")).stack_size(STACK_BYTES);
                match builder.spawn_scoped(scope, move || rank_main(rank)) {
                    Ok(thread) => threads.push(thread),
                    Err(cause) => {
                        fail(Error::failed(format!("cannot start a thread for rank {rank}: {cause}")));
                        break;
                    }
                }
            }
            threads.into_iter().filter_map(|thread| thread.join().ok().flatten()).collect()
        });
        job.failure().map_or(Ok(results), Err)
    }
}
