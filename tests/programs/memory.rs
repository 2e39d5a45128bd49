//! `--memory` as the operating system measures it, on operands whose entries do not lie at random.

use std::process::Command;

use goalc::ErrorKind;
use goalc::tensor::{Engine, Tensor};
use serde_json::Value;
use tempfile::TempDir;

const MIB: u64 = 1 << 20;
/// The least limit that is promised, which keeps the data small.
const LIMIT: u64 = 100 * MIB;

/// A square matrix of ones.
struct Pattern {
    size: u64,
    places: Vec<(u64, u64)>,
}

impl Pattern {
    /// A path, and one vertex that is joined both ways to every `spacing`th of `degree` others.
    fn hub(degree: u64, spacing: u64) -> Self {
        let size = 60_000;
        let spokes = (0..degree).map(|spoke| 10 + spoke * spacing).flat_map(|other| [(7, other), (other, 7)]);
        Self { size, places: (1..size).map(|vertex| (vertex - 1, vertex)).chain(spokes).collect() }
    }

    fn blocks(count: u64, side: u64) -> Self {
        let of_row = |row: u64| (0..side).map(move |column| (row, row / side * side + column));
        Self { size: count * side, places: (0..count * side).flat_map(of_row).collect() }
    }

    fn band(size: u64, width: u64) -> Self {
        let of_row = |row: u64| (0..width).map(move |offset| (row, (row + offset) % size));
        Self { size, places: (0..size).flat_map(of_row).collect() }
    }

    fn tensor(&self) -> Tensor {
        let (rows, columns): (Vec<u64>, Vec<u64>) = self.places.iter().copied().unzip();
        Tensor::from_coordinates(&[self.size; 2], &[&rows, &columns], vec![1.0; rows.len()]).unwrap()
    }

    /// The sum of the matrix's square: the walks of two steps.
    fn walks(&self) -> f64 {
        let mut leaving = vec![0.0; self.size as usize];
        self.places.iter().for_each(|&(row, _)| leaving[row as usize] += 1.0);
        self.places.iter().map(|&(_, column)| leaving[column as usize]).sum()
    }
}

/// A folder with a program `p.ein`, whose output is `R`, and its inputs.
struct Job(TempDir);

struct Outcome {
    peak: u64,
    status: i32,
    stdout: String,
    stderr: String,
}

impl Job {
    fn new(program: &str, inputs: &[(&str, Tensor)]) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("p.ein"), program).unwrap();
        inputs.iter().for_each(|(file, tensor)| tensor.write(folder.path().join(file)).unwrap());
        Self(folder)
    }

    /// Runs it from a shell, after the commands of `prelude`. GNU time measures the peak.
    fn run_after(&self, prelude: &str, options: &str) -> Outcome {
        let line = format!("{prelude} exec time --quiet -f %M -o peak \"$0\" eval p.ein --inputs . --json {options}");
        let run = Command::new("sh").args(["-c", &line, env!("CARGO_BIN_EXE_goalc")]).current_dir(&self.0).output();
        let run = run.unwrap();
        let [stdout, stderr] = [run.stdout, run.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let kibibytes = std::fs::read_to_string(self.0.path().join("peak")).unwrap_or_else(|_| panic!("{stderr}"));
        let peak = kibibytes.trim().parse::<u64>().unwrap() << 10;
        Outcome { peak, status: run.status.code().unwrap(), stdout, stderr }
    }

    /// Runs it under a limit for each rank, which it must keep whether or not it is refused.
    #[track_caller]
    fn run(&self, limit: u64, ranks: u64, options: &str) -> Outcome {
        let outcome = self.run_after("", &format!("--memory {limit} --ranks {ranks} {options}"));
        assert!(outcome.peak <= ranks * limit, "{options}: {} MiB on {ranks} ranks", outcome.peak / MIB);
        outcome
    }
}

impl Outcome {
    #[track_caller]
    fn sum(&self) -> f64 {
        assert_eq!(self.status, 0, "{}", self.stderr);
        serde_json::from_str::<Value>(&self.stdout).unwrap()["outputs"]["R"]["sum"].as_f64().unwrap()
    }

    #[track_caller]
    fn refusal(&self) -> &str {
        assert_eq!(self.status, 1, "{}", self.stderr);
        &self.stderr
    }
}

const SQUARE: &str = "R[i,k] = A[i,j] * A[j,k]";

#[test]
fn a_hub_stays_within_the_limit_on_any_threads_and_ranks() {
    // The square has 9 million entries, of 12 bytes each. With a spacing of 1 they all fall in one block of a loop.
    for (spacing, ranks, threads) in [(19, 1, 2), (1, 1, 16), (1, 2, 1)] {
        let hub = Pattern::hub(3000, spacing);
        let job = Job::new("P[i,k] = A[i,j] * A[j,k]\nR = abs(P[i,k])", &[("A.mtx", hub.tensor())]);
        assert_eq!(job.run(LIMIT, ranks, &format!("--threads {threads}")).sum(), hub.walks());
    }
}

#[test]
fn the_limit_that_a_refusal_advises_works_and_is_not_far_too_high() {
    for (pattern, threads) in [(Pattern::hub(3200, 17), "--threads 16"), (Pattern::hub(3200, 1), "--threads 1")] {
        let job = Job::new(SQUARE, &[("A.gtn", pattern.tensor())]);
        let refused = job.run(LIMIT, 1, threads);
        let advice = refused.refusal().split_once("a limit of ").unwrap().1.split_once(" would do").unwrap().0;
        let advised = advice.parse::<bytesize::ByteSize>().unwrap().as_u64();
        let outcome = job.run(advised, 1, threads);
        assert_eq!(outcome.sum(), pattern.walks());
        assert!(advised < 3 * outcome.peak, "{advice} for {} MiB", outcome.peak / MIB);
    }
}

#[test]
fn blocks_and_bands_are_not_refused_for_what_scattered_entries_would_take() {
    // Scattered entries would give the square 14 million entries, and not half a million.
    for pattern in [Pattern::blocks(250, 40), Pattern::band(10_000, 40)] {
        assert_eq!(Job::new(SQUARE, &[("A.npz", pattern.tensor())]).run(LIMIT, 1, "").sum(), pattern.walks());
    }
}

#[test]
fn a_banded_product_is_not_made_dense() {
    // A twentieth of each operand is filled, so that at random nearly all of the result's 128 MB would be.
    let band = |width: u64| {
        let of_row = |row: u64| (0..width).map(move |offset| (row, (row / 20 + offset) % 200));
        let (rows, columns): (Vec<u64>, Vec<u64>) = (0..4000).flat_map(of_row).unzip();
        Tensor::from_coordinates(&[4000, 200], &[&rows, &columns], vec![1.0; rows.len()]).unwrap()
    };
    for program in ["R[i,j] = A[i,k] * B[j,k]", "P[i,j] = A[i,k] * B[j,k]\nR[j,i] = abs(P[i,j])"] {
        let outcome = Job::new(program, &[("A.gtn", band(10)), ("B.gtn", band(12))]).run_after("", "--threads 1");
        assert_eq!(outcome.sum(), 200.0 * (20.0 * 10.0) * (20.0 * 12.0));
        assert!(outcome.peak < LIMIT, "{program}: {} MiB", outcome.peak / MIB);
    }
}

#[test]
fn writing_and_repeating_need_no_second_copy_of_the_result() {
    // The result takes 54 MB, and half of it is not zero.
    let x = Tensor::from_dense(&[2600], Vec::from_iter((0..2600).map(|i| f64::from(i % 10 < 7)))).unwrap();
    let job = Job::new("R[j,i] = x[i] * x[j]", &[("x.npy", x)]);
    let outputs = TempDir::new().unwrap();
    for ending in ["npy", "gtn", "mtx"] {
        let path = outputs.path().join("R").with_extension(ending);
        let outcome = job.run(LIMIT, 1, &format!("--threads 16 --repeat 1 --output R={}", path.display()));
        assert_eq!([outcome.sum(), Tensor::read(&path).unwrap().sum().re], [1820.0 * 1820.0; 2]);
    }
}

#[test]
fn inputs_that_do_not_fit_are_refused_while_they_are_read() {
    let job = Job::new("R = x[i] * y[i]", &["x.npz", "y.npz"].map(|file| (file, Tensor::filled(&[7 << 20], 1.0))));
    let outcome = job.run(LIMIT, 1, "");
    assert!(outcome.refusal().contains("not enough memory") && outcome.refusal().contains("reading"));
}

#[test]
fn a_broadcast_that_cannot_fit_is_refused_before_it_fills_memory() {
    let rows = Vec::from_iter((0..20_000u64).map(|row| row * 1000));
    let column = Tensor::from_coordinates(&[20_000_000, 1], &[&rows, &vec![0; rows.len()]], vec![1.0; rows.len()]);
    let column = column.unwrap();
    // The first would fit no machine. The second takes 3 GB, which only `ulimit` rules out.
    for length in [1_000_000, 12_000] {
        let row = Tensor::filled(&[1, length], 1.0);
        let job = Job::new("R[i,j] = c[i,0] * r[0,j]", &[("c.gtn", column.clone()), ("r.npy", row)]);
        let outcome = job.run_after("ulimit -v 2000000;", "--threads 2");
        assert!(outcome.refusal().contains("needs about"), "{}", outcome.stderr);
        assert!(outcome.peak < 2 * LIMIT, "{} MiB", outcome.peak / MIB);
    }
}

#[test]
fn too_little_memory_is_one_kind_of_error() {
    let (hub, vector) = (Pattern::hub(3000, 19).tensor(), Tensor::filled(&[1 << 24], 1.0));
    let by_planner = Engine::new().memory(10 * MIB).einsum("ij,jk->ik", &[&hub, &hub]).unwrap_err();
    let varied = Tensor::from_dense(&[1 << 22], Vec::from_iter((0..1 << 22).map(f64::from))).unwrap();
    let by_kernel = Engine::new().einsum("i,j->ij", &[&varied, &varied]).unwrap_err();
    let folder = TempDir::new().unwrap();
    let endless = goalc::tensor::Context::new().broadcast((&vector, &[0]), &[0, 1], &[1 << 24; 2]).unwrap();
    let by_writer = endless.write(folder.path().join("a.tns")).unwrap_err();
    assert_eq!([by_planner, by_kernel, by_writer].map(|error| error.kind()), [ErrorKind::OutOfMemory; 3]);
}

/// 155 MB of small integers, symmetric but for the last element of the second row if `is_spoilt`.
fn large_matrix(is_spoilt: bool) -> (Tensor, Vec<f64>) {
    const SIDE: usize = 4400;
    let element = |place: usize| ((place / SIDE) * (place % SIDE) % 7) as f64 - 2.0;
    let mut elements = Vec::from_iter((0..SIDE * SIDE).map(element));
    elements[2 * SIDE - 1] += f64::from(is_spoilt);
    let row_sums = elements.chunks(SIDE).map(|row| row.iter().sum()).collect();
    (Tensor::from_dense(&[SIDE as u64; 2], elements).unwrap(), row_sums)
}

#[test]
fn an_input_that_is_larger_than_the_limit_is_read_as_it_is_needed() {
    let (matrix, row_sums) = large_matrix(false);
    let ones = Tensor::from_dense(&[4400], vec![1.0; 4400]).unwrap();
    let program = "y[i] = A[i,j] * x[j]\nR[j] = A[i,j] * y[i]";
    for file in ["A.npy", "A.gtn"] {
        let job = Job::new(program, &[(file, matrix.clone()), ("x.npy", ones.clone())]);
        assert_eq!(job.run(LIMIT, 1, "").sum(), row_sums.iter().map(|sum| sum * sum).sum::<f64>());
    }
}

#[test]
fn such_an_input_is_checked_for_its_symmetry_although_its_tiles_do_not_fit() {
    let program = "symmetry A[i,j] = A[j,i]\nR[i] = A[i,j]";
    let run = |matrix| Job::new(program, &[("A.npy", matrix)]).run(LIMIT, 1, "");
    let (matrix, row_sums) = large_matrix(false);
    assert_eq!(run(matrix).sum(), row_sums.iter().sum::<f64>());
    assert!(
        run(large_matrix(true).0).refusal().contains("lacks its symmetry: A[1, 4399] is 2.0, but A[4399, 1] is 1.0")
    );
}
