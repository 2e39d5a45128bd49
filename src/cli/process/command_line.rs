//! Makes sure that the processes of a job were given the same command line.

use std::sync::OnceLock;

use goalc::Result;
use goalc::runtime::Communicator;
use goalc_base::digest;

/// A description and a digest of each part of the command line that must be the same on all processes.
static COMMAND_LINE: OnceLock<Vec<(String, u64)>> = OnceLock::new();

/// Keeps digests of the parsed command line, for [`compare`].
pub fn record(command: &clap::Command, matches: &clap::ArgMatches) {
    /// The arguments that may differ between ranks, or whose contents are compared when they are loaded.
    const MAY_DIFFER: [&str; 7] = ["definitions", "json", "machine", "program", "ranks", "schedule", "threads"];

    let Some((name, matches)) = matches.subcommand() else { return };
    let arguments = command.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
    let arguments = arguments.filter(|argument| !MAY_DIFFER.contains(&argument.get_id().as_str())).map(|argument| {
        let values = matches.try_get_raw(argument.get_id().as_str()).ok().flatten().map(Vec::from_iter);
        (format!("values for {argument}"), digest(&values))
    });
    let start = [("versions of goalc", env!("CARGO_PKG_VERSION")), ("subcommands", name)];
    COMMAND_LINE.get_or_init(|| {
        start.map(|(what, value)| (what.into(), digest(&value))).into_iter().chain(arguments).collect()
    });
}

/// Fails on all ranks if their command lines differ. This is collective.
pub fn compare(world: &Communicator) -> Result<()> {
    world.ensure_same(COMMAND_LINE.get().map_or(&[], Vec::as_slice))
}
