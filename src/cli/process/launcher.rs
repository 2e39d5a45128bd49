//! Whether this process is a rank of a job that `mpirun` or `srun` started.
//!
//! A launcher names the rank in environment variables, but every descendant of a rank inherits them: the commands of a
//! task farm's script, and those typed into an interactive job's shell. Such a command must act as if it ran alone. So
//! the variables are weighed against the command line and the parent process, once, before the subcommand starts.

use std::io::IsTerminal;
use std::sync::OnceLock;

use goalc::{Error, ErrorKind, Result};

/// The programs with which Open MPI, MPICH and Slurm start a rank, as Linux names them.
const LAUNCHERS: [&str; 9] =
    ["mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "prte", "hydra_pmi_proxy", "slurmstepd"];

/// How a subcommand uses ranks.
#[derive(Clone, Copy)]
pub enum Work {
    /// It needs no other process, such as `check`.
    Serial,
    /// It runs on ranks, such as `run`. `ranks` is the value of `--ranks`.
    Parallel { ranks: Option<usize> },
}

/// What the launcher's variables and this process's surroundings say.
struct Launch {
    rank: usize,
    size: Option<usize>,
    /// Whether there is a process manager (PMI or PMIx), through which MPI could find the other ranks.
    has_process_manager: bool,
    /// Whether the launcher started this very process, and not a script or a shell that runs it.
    is_direct: bool,
    /// Whether it was typed into the shell of an interactive Slurm job.
    is_interactive: bool,
    /// Whether the launcher is known to have given all ranks this command line.
    is_same_on_all_ranks: bool,
}

/// What [`decide`] found: this process's rank and work, if it is part of a launcher's job.
static MEMBERSHIP: OnceLock<Option<(usize, Work)>> = OnceLock::new();

/// The first of these environment variables that holds a number.
fn variable(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// How many commands, separated by `:`, Open MPI's launcher was given.
fn commands_in_job() -> Option<usize> {
    variable(&["OMPI_NUM_APP_CTX"])
}

#[cfg(unix)]
fn parent_is_launcher() -> bool {
    let name = std::fs::read_to_string(format!("/proc/{}/comm", std::os::unix::process::parent_id()));
    // Debian adds the MPI's name, as in `mpirun.openmpi`.
    name.is_ok_and(|name| name.trim().split('.').next().is_some_and(|name| LAUNCHERS.contains(&name)))
}

#[cfg(not(unix))]
fn parent_is_launcher() -> bool {
    false
}

impl Launch {
    /// `None` if no launcher's variables are set. `arguments` are those of the command line, after the program's name.
    fn observe(arguments: &[String]) -> Option<Self> {
        let managed_rank = variable(&["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]);
        // A Slurm step with one task has no other ranks to join.
        let has_other_tasks = variable(&["SLURM_STEP_NUM_TASKS"]).is_some_and(|tasks| tasks > 1);
        let rank = managed_rank.or(variable(&["SLURM_PROCID"]).filter(|_| has_other_tasks))?;
        let is_direct = parent_is_launcher();
        // `srun` gives a task a terminal only for `--pty`. Under `mpirun`, a terminal is more likely a debugger's.
        let is_under_mpirun = variable(&["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"]).is_some();
        let launched_arguments = std::env::var("OMPI_ARGV");
        Some(Self {
            rank,
            size: variable(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]),
            has_process_manager: managed_rank.is_some(),
            is_direct,
            is_interactive: !is_direct && !is_under_mpirun && std::io::stdin().is_terminal(),
            is_same_on_all_ranks: commands_in_job() == Some(1) && launched_arguments == Ok(arguments.join(" ")),
        })
    }

    /// Whether the work is the whole job's, and not this process's own.
    fn is_shared(&self, work: Work) -> bool {
        match work {
            Work::Serial => self.is_same_on_all_ranks,
            Work::Parallel { .. } if self.is_direct || self.is_same_on_all_ranks => true,
            Work::Parallel { .. } if self.is_interactive => false,
            // A script between the launcher and goalc may be a mere wrapper. Only `--ranks` can show that it is not.
            Work::Parallel { ranks: None } => true,
            Work::Parallel { ranks: Some(ranks) } => {
                self.has_process_manager && self.size.is_none_or(|size| size == ranks)
            }
        }
    }
}

/// Decides, for the rest of the process, whether it does its work as a rank of a launcher's job.
pub fn decide(work: Work, arguments: &[String]) {
    let launch = Launch::observe(arguments).filter(|launch| launch.is_shared(work));
    MEMBERSHIP.get_or_init(|| launch.map(|launch| (launch.rank, work)));
}

/// This process's rank, if it works as part of a launcher's job.
pub fn rank() -> Option<usize> {
    MEMBERSHIP.get().copied().flatten().map(|(rank, _)| rank)
}

/// How many processes a launcher says that it started, whether or not this one works with them.
pub fn size() -> Option<usize> {
    Launch::observe(&[])?.size
}

/// Whether rank 0 does the very same serial work, so that it alone need print the result.
pub fn repeats_rank_zero() -> bool {
    matches!(MEMBERSHIP.get(), Some(&Some((rank, Work::Serial))) if rank > 0)
}

/// Refuses serial work as one of several commands of `mpirun A : B`. The others could wait for this rank for ever.
pub fn refuse_mixed_commands(work: Work) -> Result<()> {
    let is_mixed = commands_in_job().is_some_and(|commands| commands > 1);
    if matches!(work, Work::Serial) && is_mixed && parent_is_launcher() {
        let cause = "this subcommand joins no MPI job, so the ranks of its job cannot be given different commands";
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_A_SCRIPT: Launch = Launch {
        rank: 0,
        size: Some(4),
        has_process_manager: true,
        is_direct: false,
        is_interactive: false,
        is_same_on_all_ranks: false,
    };

    #[test]
    fn a_wrapper_script_joins_the_job_and_an_interactive_shell_does_not() {
        let joins = |launch: Launch| [None, Some(4), Some(2)].map(|ranks| launch.is_shared(Work::Parallel { ranks }));
        assert_eq!(joins(BY_A_SCRIPT), [true, true, false]);
        assert_eq!(joins(Launch { has_process_manager: false, ..BY_A_SCRIPT }), [true, false, false]);
        assert_eq!(joins(Launch { is_interactive: true, ..BY_A_SCRIPT }), [false; 3]);
        assert_eq!(joins(Launch { is_direct: true, ..BY_A_SCRIPT }), [true; 3]);
    }
}
