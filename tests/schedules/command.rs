//! `goalc check`, `optimize`, `run`, `bench` and `tune`.

use std::path::Path;
use std::process::{Command, Output};

use npyz::WriterBuilder;
use serde_json::Value;

pub const GOALC: &str = env!("CARGO_BIN_EXE_goalc");
const EXAMPLES: [&str; 3] = ["chain_bcast", "halo", "ring_allreduce"];

fn output(mut command: Command, arguments: &str) -> Output {
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments.split(' ')).output().unwrap()
}

fn goalc(arguments: &str) -> Output {
    output(Command::new(GOALC), arguments)
}

#[cfg(feature = "mpi")]
pub fn launcher() -> Command {
    let mut mpirun = Command::new(std::env::var_os("GOALC_MPIRUN").unwrap_or("mpirun".into()));
    mpirun.envs(
        ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"]
            .map(|name| (name, "1")),
    );
    // Probing for fabrics that are not there takes most of a short job's time.
    mpirun.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,vader")]);
    mpirun
}

#[cfg(feature = "mpi")]
fn mpirun(ranks: usize, arguments: &str) -> Output {
    let mut mpirun = launcher();
    mpirun.args(["-n", &ranks.to_string(), GOALC]);
    output(mpirun, arguments)
}

#[track_caller]
fn json(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
pub fn refusal(output: Output, status: i32) -> String {
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(status), 0), "{message}");
    message
}

fn write_npy(path: &Path, shape: &[u64], order: npyz::Order, values: impl IntoIterator<Item = f64>) {
    let file = std::io::BufWriter::new(std::fs::File::create(path).unwrap());
    let mut writer =
        npyz::WriteOptions::new().default_dtype().shape(shape).order(order).writer(file).begin_nd().unwrap();
    writer.extend(values).and_then(|()| writer.finish()).unwrap();
}

fn read_npy(path: &Path) -> (Vec<u64>, Vec<f64>) {
    let file = npyz::NpyFile::new(std::io::BufReader::new(std::fs::File::open(path).unwrap())).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

/// Runs an example on known numbers, and compares what it writes with what its collective is defined to give.
fn run_example(name: &str, ranks: usize, n: usize, flags: &str, launch: impl Fn(&str) -> Output) {
    let (fields, folder) = (if n > 5 { 3 } else { 64 }, tempfile::tempdir().unwrap());
    let (input, result, length, defined) = match name {
        "chain_bcast" => ("data", "data", n, format!("root={}", ranks / 2)),
        "halo" => ("edge", "halo", fields * n, format!("fields={fields}")),
        _ => ("src", "dst", n, "op=sum".to_owned()),
    };
    let given = |rank: usize, at: usize| (rank * rank * 1_000_000 + at) as f64;
    let wanted = |rank: usize, at: usize| match name {
        "chain_bcast" => given(ranks / 2, at),
        "halo" => given((rank + ranks - 1) % ranks, (fields - 1 - at / n) * n + at % n),
        _ => (0..ranks).map(|from| given(from, at)).sum(),
    };
    let (places, shape) =
        (|| (0..ranks).flat_map(|rank| (0..length).map(move |at| (rank, at))), [ranks as u64, length as u64]);
    let [from, to] = ["in.npy", "out.npy"].map(|file| folder.path().join(file));
    write_npy(&from, &shape, npyz::Order::C, places().map(|(rank, at)| given(rank, at)));
    let files = format!("--input {input}={} --output {result}={}", from.display(), to.display());
    assert!(
        json(launch(&format!(
            "run examples/schedules/{name}.goal -D n={n} -D {defined} {files} --repeat 2 --json{flags}"
        )))["seconds"]
            .is_f64()
    );
    assert!(
        read_npy(&to) == (shape.to_vec(), places().map(|(rank, at)| wanted(rank, at)).collect()),
        "{name} on {ranks} ranks, n = {n}{flags}"
    );
}

fn example_runs() -> impl Iterator<Item = (&'static str, usize, usize, &'static str)> {
    let sizes = || (1..=9).flat_map(|ranks| [0, 1, 5, 100_003].map(|n| (ranks, n)));
    EXAMPLES.into_iter().flat_map(move |name| {
        sizes().flat_map(move |(ranks, n)| ["", " --no-optimize"].map(|flags| (name, ranks, n, flags)))
    })
}

#[test]
fn the_examples_give_the_right_data_on_threads() {
    for (name, ranks, n, flags) in example_runs() {
        run_example(name, ranks, n, flags, |arguments| goalc(&format!("{arguments} --ranks {ranks}")));
    }
}

/// Starting a job takes a while, so this takes every seventh case unless `GOALC_THOROUGH` is set.
#[cfg(feature = "mpi")]
#[test]
fn the_examples_give_the_right_data_on_mpi() {
    let stride = if std::env::var_os("GOALC_THOROUGH").is_some() { 1 } else { 7 };
    for ((name, ranks, n, flags), case) in example_runs().step_by(stride).zip(0..) {
        let transport = ["", " --no-shared-memory", " --synchronous --in-flight 1"][case % 3];
        run_example(name, ranks, n, &format!("{flags}{transport}"), |arguments| mpirun(ranks, arguments));
    }
}

#[cfg(feature = "mpi")]
#[test]
fn ranks_need_neither_a_window_nor_shared_memory() {
    let folder = tempfile::tempdir().unwrap();
    let refusing_library = folder.path().join("no_segments.so");
    let mut compiler = Command::new("cc");
    compiler.arg("-o").arg(&refusing_library);
    assert!(output(compiler, "-shared -fPIC tools/mpi/tests/libraries/no_segments.c").status.success());

    for refuses_segments in [false, true] {
        run_example("ring_allreduce", 2, 100_003, "", |arguments| {
            let mut mpirun = launcher();
            // Only this component of Open MPI can make a shared window.
            mpirun.env("OMPI_MCA_osc", "^sm").args(["-n", "2", GOALC]);
            mpirun.envs(refuses_segments.then_some(("LD_PRELOAD", &refusing_library)));
            let output = output(mpirun, arguments);
            assert_eq!(String::from_utf8_lossy(&output.stderr).contains("a segment was refused"), refuses_segments);
            output
        });
    }
}

#[test]
fn run_verifies_every_type_and_reduction() {
    let pairs = [
        ("u8", "prod"),
        ("i32", "min"),
        ("i64", "and"),
        ("u32", "xor"),
        ("u64", "or"),
        ("f16", "sum"),
        ("f16", "min"),
        ("bf16", "sum"),
        ("bf16", "prod"),
        ("f32", "sum"),
        ("f64", "max"),
        ("c64", "prod"),
        ("c128", "sum"),
    ];
    for (element, op) in pairs {
        assert_eq!(
            json(goalc(&format!("run allreduce/ring --ranks 5 -D n=9001 -D T={element} -D op={op} --json")))["verified"],
            true
        );
    }
}

#[test]
fn wrong_schedules_are_refused_with_line_and_cause() {
    for name in ["deadlock", "out_of_bounds", "size_mismatch", "unmatched", "unwritten", "wrong_meaning"] {
        let message = refusal(goalc(&format!("check tests/schedules/rejected/{name}.goal")), 1);
        insta::assert_snapshot!(name, message);
        assert_eq!(refusal(goalc(&format!("run tests/schedules/rejected/{name}.goal")), 1), message);
    }
}

#[test]
fn run_finds_a_deadlock_in_a_schedule_that_is_too_large_to_gather() {
    let message = refusal(goalc("run tests/schedules/rejected/large_deadlock.goal --ranks 2"), 1);
    assert!(message.starts_with("error: deadlock: 4 operations") && message.contains("large_deadlock.goal:6"));
}

#[test]
fn what_optimize_writes_is_checked_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fast.goal").display().to_string();
    let report = json(goalc(&format!(
        "optimize examples/schedules/chain_bcast.goal --ranks 5 --passes merge,pipeline -o {path} --json"
    )));
    assert_eq!((&report["before"]["messages"], &report["after"]["bytes"]), (&4.into(), &(4 << 22).into()));
    let checked = json(goalc(&format!("check {path} --json")));
    assert!(["ranks", "operations", "messages", "bytes"].iter().all(|field| checked[field] == report["after"][field]));
    assert!(checked["messages"].as_u64() > Some(100));
    assert_eq!(json(goalc(&format!("run {path} --json")))["verified"], true);
}

#[test]
fn arrays_may_be_uneven_or_by_column_and_are_otherwise_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = ["in.npy", "out.npy"].map(|file| folder.path().join(file));
    let run = |schedule: &str| {
        goalc(&format!("run {schedule} --ranks 2 --input src={} --output dst={} --json", from.display(), to.display()))
    };
    write_npy(&from, &[2, 2], npyz::Order::Fortran, [1.0, 2.0, 3.0, 4.0]);
    json(run("gather/direct -D n=2"));
    assert_eq!(read_npy(&to), (vec![4], vec![1.0, 3.0, 2.0, 4.0]));
    assert!(refusal(run("gather/direct -D n=3"), 2).contains("its shape is [2, 2], and must be [2, 3]"));
    assert!(refusal(run("gather/direct -D n=2 -D T=i64"), 2).contains("of type '<f8'"));
    assert!(refusal(run("bcast/chain"), 2).contains("the schedule's buffers for it are: data"));
    write_npy(&from, &[3], npyz::Order::C, [5.0, 6.0, 7.0]);
    json(run("allgatherv/ring -D counts=1,2"));
    assert_eq!(read_npy(&to), (vec![2, 3], [5.0, 6.0, 7.0].repeat(2)));
}

#[test]
fn mistakes_in_use_are_explained() {
    assert!(refusal(goalc("check allreduce/ring"), 2).contains("--ranks"));
    assert!(refusal(goalc("check allreduce/ring --ranks 2 -D m=1"), 2).contains("no parameter `m`"));
    assert!(refusal(goalc("optimize allreduce/ring --ranks 2 --passes fold"), 2).contains("not a pass"));
    assert!(refusal(goalc("run allreduce/ring --ranks 2 -D op=mine"), 1).contains("the reduction `mine`"));
    assert!(refusal(goalc("run allreduce/ring --ranks 2 -D n=100000000000000"), 1).contains("cannot allocate"));
    assert!(refusal(goalc("run allreduce/ring --ranks 5000"), 2).contains("1 to 1024 ranks"));
}

#[test]
fn tune_writes_what_bench_reads() {
    let folder = tempfile::tempdir().unwrap();
    let [tuning, plot] = ["tuning.toml", "plot.svg"].map(|file| folder.path().join(file).display().to_string());
    let tuned = json(goalc(&format!("tune bcast --ranks 3 --sizes 64,4KiB --time 0.01 -o {tuning} --json")));
    let timed = json(goalc(&format!(
        "bench bcast --ranks 3 --sizes 64,4KiB --time 0.01 --tuning {tuning} --plot {plot} --json"
    )));
    assert!((0..2).all(|row| tuned["rows"][row]["algorithm"].is_string()
        && tuned["rows"][row]["algorithm"] == timed["rows"][row]["algorithm"]));
    assert!(std::fs::read_to_string(plot).unwrap().contains("bcast"));
}

#[cfg(feature = "mpi")]
#[test]
fn under_mpi_rank_zero_speaks_for_the_job() {
    let message = refusal(mpirun(2, "run tests/schedules/rejected/deadlock.goal"), 1);
    assert_eq!(message.matches("error: deadlock").count(), 1);
    assert!(refusal(mpirun(2, "run allreduce/ring --ranks 3"), 2).contains("the MPI job has 2 processes"));
    assert_eq!(json(mpirun(3, "check allreduce/ring --ranks 5 --json"))["ranks"], 5);
    assert!(json(mpirun(2, "bench allreduce --sizes 8 --time 0.01 --json"))["rows"][0]["seconds"]["blocking"].is_f64());
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_be_launched() {
    let mut launched = Command::new(GOALC);
    launched.env("OMPI_COMM_WORLD_RANK", "0");
    assert!(refusal(output(launched, "run allreduce/ring --ranks 2"), 2).contains("built without MPI"));
}
