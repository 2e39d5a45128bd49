//! Whatever ends a job does so with a message, and leaves no process, no temporary file and no broken output behind.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Engine, Program, Ranks, Tensor};

use crate::command::GOALC;

const EARLIER: &str = "an earlier result";
const OUTPUTS: [&str; 2] = ["out/c.npy", "out/c.tns"];
/// Writes 8 MB.
const PRODUCT: &str = "contract i,j->ij x.npy x.npy -o out/c.tns";
/// It saves its plan once all ranks are at work.
const ENDLESS: &str = "contract i,j->ij x.npy x.npy -o out/c.tns --save-plan started --repeat 10000000";

/// A job in a folder of its own, which holds earlier outputs.
struct Job {
    folder: tempfile::TempDir,
    process: Child,
}

/// Polls without a pause at first, as some states last only milliseconds.
fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "the job hangs");
        std::thread::sleep(started.elapsed() / 1000);
    }
}

fn signal(process: u32, name: &str) {
    Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).status().unwrap();
}

/// The command, after a shell has prepared its process.
fn after(preparation: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{preparation}; exec \"$0\" \"$@\""), GOALC]);
    shell
}

impl Job {
    fn start(mut command: Command, arguments: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir(path("out")).unwrap();
        OUTPUTS.iter().for_each(|name| fs::write(path(name), EARLIER).unwrap());
        Tensor::from_dense(&[550], Vec::from_iter((1..=550).map(|at| f64::from(at).sqrt())))
            .unwrap()
            .write(path("x.npy"))
            .unwrap();
        fs::write(path("once.ein"), "y[i] = x[i]").and(fs::write(path("twice.ein"), "y[i] = 2 * x[i]")).unwrap();
        command.args(arguments.split(' ')).current_dir(&folder).stdin(Stdio::null());
        Self { process: command.stderr(fs::File::create(path("messages")).unwrap()).spawn().unwrap(), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn wait_for(&mut self, file: &str) {
        wait_until(|| self.path(file).exists() || self.process.try_wait().unwrap().is_some());
    }

    fn outputs(&self) -> usize {
        self.path("out").read_dir().unwrap().count()
    }

    fn has_kept_its_outputs(&self) -> bool {
        OUTPUTS.iter().all(|name| fs::read(self.path(name)).unwrap() == EARLIER.as_bytes())
    }

    fn end(&mut self) -> (ExitStatus, String) {
        wait_until(|| self.process.try_wait().unwrap().is_some());
        let messages = fs::read_to_string(self.path("messages")).unwrap();
        assert_eq!(self.outputs(), OUTPUTS.len(), "a temporary file is left: {messages}");
        (self.process.wait().unwrap(), messages)
    }

    #[track_caller]
    fn fails_with(mut self, cause: &str) -> ExitStatus {
        let (status, messages) = self.end();
        assert!(!status.success() && messages.matches(cause).count() == 1, "{status}: {messages}");
        assert!(self.has_kept_its_outputs());
        status
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            signal(self.process.id(), "TERM");
        }
    }
}

#[test]
fn signals_end_the_command_unless_its_caller_ignores_them() {
    let mut job = Job::start(after("trap '' HUP"), ENDLESS);
    job.wait_for("started");
    ["HUP", "TERM"].iter().for_each(|name| signal(job.process.id(), name));
    assert_eq!(job.fails_with("error: stopped by SIGTERM").signal(), Some(15));

    // A shell starts its background jobs, as this test may be, with SIGINT ignored.
    let mut interruptible = Command::new("env");
    interruptible.args(["--default-signal=INT", GOALC]);
    let mut job = Job::start(interruptible, &format!("{ENDLESS} --ranks 2"));
    job.wait_for("started");
    signal(job.process.id(), "INT");
    assert_eq!(job.fails_with("error: stopped by SIGINT").signal(), Some(2));
}

/// Tries until a signal comes while `is_writing` holds, rather than just after.
fn interrupt_writing(arguments: &str, name: &str, is_writing: impl Fn(&Job) -> bool) {
    let is_in_time = |_| {
        let mut job = Job::start(Command::new(GOALC), arguments);
        let mut killer = Command::new("sh");
        killer.args(["-c", &format!("read go; kill -s {name} {}", job.process.id())]).stdin(Stdio::piped());
        let mut killer = killer.spawn().unwrap();
        wait_until(|| is_writing(&job) || fs::metadata(job.path("out/c.tns")).unwrap().len() > 100);
        // Waiting closes its input, upon which it goes on.
        killer.wait().unwrap();
        job.end();
        job.has_kept_its_outputs()
    };
    assert!((0..50).any(is_in_time));
}

#[test]
fn a_file_that_is_being_written_vanishes_with_the_process() {
    interrupt_writing(&format!("{PRODUCT} --ranks 2"), "TERM", |job| job.outputs() > OUTPUTS.len());
    interrupt_writing(PRODUCT, "KILL", |job| {
        let files = fs::read_dir(format!("/proc/{}/fd", job.process.id())).into_iter().flatten().flatten();
        let is_output = |file: &PathBuf| file.read_link().is_ok_and(|target| target.starts_with(job.path("out")));
        files.map(|file| file.path()).filter(is_output).any(|file| file.metadata().is_ok_and(|file| file.len() > 0))
    });
}

#[test]
fn a_write_that_fails_keeps_the_earlier_file() {
    let run = "run allreduce/ring --ranks 2 -D n=100000 --output dst=out/c.npy";
    for arguments in [run, PRODUCT, &format!("{PRODUCT} --ranks 3")] {
        assert_eq!(Job::start(after("ulimit -f 100"), arguments).fails_with("File too large").code(), Some(1));
    }
    Job::start(after("exec > /dev/full"), "check allreduce/ring --ranks 2").fails_with("No space left");
    let too_late = "run allreduce/ring --ranks 2 -D n=10000000 --repeat 10000000 --output dst=nowhere/c.npy";
    Job::start(Command::new(GOALC), too_late).fails_with("cannot write nowhere/c.npy");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let commands = [
        "run allreduce/ring --ranks 2",
        "optimize allreduce/ring --ranks 3 -o /dev/stdout",
        "contract i->i x.npy --ranks 2",
        "completions bash",
        "--help",
    ];
    for arguments in commands {
        let ((_, unread), mut command) = (std::io::pipe().unwrap(), Command::new(GOALC));
        command.stdout(unread);
        let mut job = Job::start(command, arguments);
        assert_eq!(job.end(), (ExitStatus::default(), String::new()), "{arguments}");
    }
}

#[test]
fn an_engine_refuses_ranks_that_differ() {
    let plan = |texts: [&str; 2], engines: [Engine; 2]| {
        let planned = Communicator::threads(2, &Options::default(), |world| {
            let (mut ranks, program) = (Ranks::new(world), Program::parse(texts[world.rank()])?);
            let inputs = [("x".to_owned(), ranks.share_out(Tensor::filled(&[4], 1.0))?)];
            engines[world.rank()].on(&mut ranks).plan(&program, &inputs).map(drop)
        });
        planned.unwrap_err().to_string()
    };
    assert!(plan(["y = x[i]", "y = 2 * x[i]"], Default::default()).ends_with("different programs"));
    assert!(plan(["y = x[i]"; 2], [Engine::new(), Engine::new().drop_below(1.0)]).contains("different options"));
}

#[cfg(feature = "mpi")]
mod on_mpi {
    use super::*;

    /// Two ranks, each after its own preparation, which note their process ids. MPI keeps its files in the second folder.
    fn start([first, second]: [(&str, &str); 2]) -> (Job, tempfile::TempDir) {
        let (mut mpirun, files) = (crate::command::launcher(), tempfile::tempdir().unwrap());
        mpirun.envs(
            ["TMPDIR", "OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_osc_sm_backing_directory"]
                .map(|name| (name, files.path())),
        );
        // It would pause for a second before it ends the other ranks.
        mpirun.env("OMPI_MCA_odls_base_sigkill_timeout", "0");
        let rank = |preparation| after(&format!("echo $$ > rank$OMPI_COMM_WORLD_RANK; {preparation}"));
        mpirun.args(["-n", "1", "sh"]).args(rank(first.0).get_args()).args(first.1.split(' '));
        mpirun.args([":", "-n", "1", "sh"]).args(rank(second.0).get_args());
        (Job::start(mpirun, second.1), files)
    }

    fn process_of(job: &Job, rank: usize) -> u32 {
        fs::read_to_string(job.path(&format!("rank{rank}"))).unwrap().trim().parse().unwrap()
    }

    #[test]
    fn a_rank_that_is_killed_or_stalls_ends_the_job() {
        for (name, option, cause) in [("KILL", "", "signal 9"), ("STOP", " --timeout 2", "error: rank 0 timed out")] {
            let (mut job, files) = start([(":", &format!("{ENDLESS}{option}")); 2]);
            job.wait_for("started");
            let ranks = [0, 1].map(|rank| process_of(&job, rank));
            signal(ranks[1], name);
            job.fails_with(cause);
            let has_ended =
                |rank| fs::read_to_string(format!("/proc/{rank}/stat")).map_or(true, |state| state.contains(") Z "));
            wait_until(|| ranks.iter().all(has_ended));
            assert_eq!(files.path().read_dir().unwrap().count(), 0, "shared memory is left");
        }
    }

    #[test]
    fn one_rank_whose_disk_is_full_ends_the_job() {
        // The limit leaves room for MPI's own files.
        let product = "contract i,j,k->ijk x.npy x.npy small.tns -o out/c.npy";
        let prepare = "echo '7 1' > small.tns";
        start([(prepare, product), ("ulimit -f 10000", product)]).0.fails_with("File too large (os error 27) (rank 1)");
    }

    #[test]
    fn ranks_that_were_given_different_things_do_not_start() {
        let (run, eval) = ("run allreduce/ring", "eval once.ein x=x.npy");
        let cases = [
            (run, "run allreduce/ring -D n=3", "different schedules or parameters"),
            (run, "run allreduce/ring --repeat 3", "different values for --repeat"),
            (run, "run allreduce/ring --no-shared-memory", "different choices about shared memory"),
            (run, eval, "different subcommands"),
            (eval, "eval twice.ein x=x.npy", "different programs"),
            ("run absent.goal", "run absent.goal", "cannot read absent.goal"),
            ("run --absent", "run --absent", "unexpected argument"),
            (run, "check allreduce/ring", "cannot be given different commands"),
        ];
        for (first, second, cause) in cases {
            start([(":", first), (":", second)]).0.fails_with(cause);
        }
        let elsewhere = "mkdir own; cd own; cp ../once.ein .; echo '1 1' > x.tns";
        let eval = "eval once.ein x=x.tns";
        start([("echo '1 10' > x.tns", eval), (elsewhere, eval)]).0.fails_with("different files for x.tns");
    }
}
