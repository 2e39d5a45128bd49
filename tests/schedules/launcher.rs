//! Commands that have merely inherited a launcher's variables, as in a task farm or an interactive job's shell.

use std::process::{Command, Output};

use crate::command::{GOALC, refusal};

/// Rank 1 of 3, as Slurm, Slurm with PMIx, Open MPI and MPICH say it.
const INHERITED: [&str; 4] = [
    "SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=1",
    "SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=1 PMIX_RANK=1",
    "OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=1 OMPI_NUM_APP_CTX=1 OMPI_ARGV=farm.sh",
    "PMI_SIZE=3 PMI_RANK=1",
];

fn goalc(variables: &str, arguments: &str) -> Output {
    let variables = variables.split(' ').filter_map(|variable| variable.split_once('='));
    Command::new(GOALC).envs(variables).args(arguments.split(' ')).output().unwrap()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn serial_subcommands_act_as_if_they_ran_alone() {
    for variables in INHERITED {
        // The file fixes 2 ranks.
        let message = refusal(goalc(variables, "check tests/schedules/rejected/deadlock.goal"), 1);
        assert!(message.starts_with("error: deadlock"), "{message}");
        for arguments in ["simulate bcast/chain --ranks 4", "draw bcast/chain --ranks 2", "--version"] {
            assert_eq!(printed(goalc(variables, arguments)), printed(goalc("", arguments)), "{variables}");
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fast.goal");
        printed(goalc(variables, &format!("optimize bcast/chain --ranks 4 -o {}", path.display())));
        assert!(std::fs::read_to_string(path).unwrap().starts_with("num_ranks 4"));
    }
}

#[test]
fn another_rank_count_than_the_launchers_runs_on_threads() {
    for variables in INHERITED {
        assert!(printed(goalc(variables, "run bcast/chain --ranks 2")).contains("on 2 ranks; the data is right"));
    }
    assert!(printed(goalc(INHERITED[0], "run bcast/chain --ranks 3")).contains("on 3 ranks"));
    assert!(printed(goalc(INHERITED[2], "bench bcast --ranks 2 --sizes 8 --time 0")).contains("bcast"));
}

#[cfg(feature = "mpi")]
#[test]
fn under_mpirun_a_script_is_a_task_farm_or_a_wrapper() {
    let script = |line: &str| {
        let mut mpirun = crate::command::launcher();
        // The last command keeps the shell from replacing itself with goalc.
        printed(mpirun.args(["-n", "2", "sh", "-c", &format!("{GOALC} {line} && true")]).output().unwrap())
    };
    assert_eq!(script("check bcast/chain --ranks 5").matches("proved").count(), 2);
    assert_eq!(script("run bcast/chain --ranks 3").matches("on 3 ranks").count(), 2);
    assert_eq!(script("run bcast/chain").matches("on 2 ranks").count(), 1);
}
