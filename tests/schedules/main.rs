//! Schedules and collectives as their users meet them: through the command and the public API.

mod allocation;
mod collectives;
mod command;
#[cfg(all(target_os = "linux", feature = "tensor"))]
mod faults;
#[cfg(all(feature = "cuda", feature = "tensor"))]
mod gpu;
#[cfg(feature = "tensor")]
mod help;
mod launcher;
#[cfg(feature = "tensor")]
mod manual;
mod recording;
mod serialized;
mod sparse;
mod symmetry;
mod topologies;

use std::time::Duration;

use goalc::model::Machine;
use goalc::runtime::Options;

/// Threads that take themselves to be on hosts of `per_host` ranks. A fault must fail a test, and not hang it.
fn on_hosts_of(per_host: usize) -> Options {
    let mut options = Options::default();
    options.machine.insert(Machine::default()).hosts = vec![0; per_host];
    options.timeout = Some(Duration::from_secs(120));
    options
}
