//! goalc's side of `tools/compare kernels` and `tools/compare ranks`: loads the arrays of one job, and times it once for each line of input.
//!
//! The job is the JSON argument. The line `time` is answered with seconds and `check` with a digest of the last result,
//! so that the caller can interleave these runs with its own.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Assembly, Context, Entries, Form, Layout, Pattern, Ranks, ReadOptions, Subscripts, Tensor};
use serde::Deserialize;
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
/// Makes what one run consumes, outside its time, and returns the run.
type Prepare = Box<dyn Fn() -> Box<dyn FnOnce() -> goalc::Result<Outcome>>>;

#[derive(Deserialize)]
#[serde(tag = "task", rename_all = "snake_case")]
enum Job {
    /// From coordinate arrays to coordinate arrays.
    Contract {
        einsum: String,
        a: Stored,
        b: Stored,
    },
    /// From tensors that are already assembled, to whatever form the kernel gives.
    Multiply {
        einsum: String,
        a: Stored,
        b: Stored,
    },
    /// From 2D blocks on `side` by `side` ranks. It is not timed, and answers once with bytes and work.
    Distribute {
        einsum: String,
        a: Stored,
        b: Stored,
        side: usize,
        cut: [[usize; 2]; 2],
    },
    Assemble {
        method: String,
        a: Stored,
    },
    Read {
        path: PathBuf,
    },
}

/// Files of raw 32-bit indices, none for a dense tensor, and of raw doubles.
#[derive(Deserialize)]
struct Stored {
    shape: Vec<u64>,
    indices: Vec<PathBuf>,
    values: PathBuf,
}

struct Arrays {
    shape: Vec<u64>,
    indices: Vec<Vec<u32>>,
    values: PathBuf,
}

enum Outcome {
    Tensor(Tensor),
    Entries(Entries),
}

/// An array with the huge pages that NumPy gives the peers' arrays.
fn array<T: bytemuck::Pod>(path: &Path) -> Result<Vec<T>> {
    let mut file = File::open(path)?;
    let mut array = goalc::tensor::zeroed_array(file.metadata()?.len() as usize / size_of::<T>())?;
    file.read_exact(bytemuck::cast_slice_mut(&mut array))?;
    Ok(array)
}

impl Stored {
    fn load(self) -> Result<&'static Arrays> {
        let indices = self.indices.iter().map(|path| array(path)).collect::<Result<_>>()?;
        Ok(Box::leak(Box::new(Arrays { shape: self.shape, indices, values: self.values })))
    }
}

impl Arrays {
    fn indices(&self) -> Vec<&[u32]> {
        self.indices.iter().map(Vec::as_slice).collect()
    }

    /// A tensor takes over its values, so each run loads them anew.
    fn values(&self) -> Vec<f64> {
        array(&self.values).expect("the values can be read")
    }

    fn tensor(&self, values: Vec<f64>) -> goalc::Result<Tensor> {
        match self.indices.is_empty() {
            true => Tensor::from_dense(&self.shape, values),
            false => Tensor::from_coordinates(&self.shape, &self.indices(), values),
        }
    }
}

fn product(einsum: &Subscripts, a: &Tensor, b: &Tensor) -> goalc::Result<Tensor> {
    Context::new().contract((a, &einsum.inputs[0]), (b, &einsum.inputs[1]), &einsum.output)
}

fn kept<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn preparation(job: Job) -> Result<Option<Prepare>> {
    Ok(Some(match job {
        Job::Contract { einsum, a, b } => {
            let (einsum, a, b) = (kept(Subscripts::parse(&einsum)?), a.load()?, b.load()?);
            Box::new(move || {
                let values = (a.values(), b.values());
                Box::new(move || {
                    let result = product(einsum, &a.tensor(values.0)?, &b.tensor(values.1)?)?;
                    result.into_form(Form::Coordinates).map(Outcome::Tensor)
                })
            })
        }
        Job::Multiply { einsum, a, b } => {
            let (einsum, a, b) = (kept(Subscripts::parse(&einsum)?), a.load()?, b.load()?);
            let (a, b) = (kept(a.tensor(a.values())?), kept(b.tensor(b.values())?));
            Box::new(move || Box::new(move || product(einsum, a, b).map(Outcome::Tensor)))
        }
        Job::Distribute { einsum, a, b, side, cut } => {
            println!("{}", traffic(&Subscripts::parse(&einsum)?, [a.load()?, b.load()?], side, cut)?);
            return Ok(None);
        }
        Job::Assemble { method, a } => assembly(&method, a.load()?)?,
        Job::Read { path } => {
            let path = kept(path);
            Box::new(move || Box::new(move || ReadOptions::new().read(path).map(Outcome::Entries)))
        }
    }))
}

fn traffic(
    einsum: &Subscripts,
    operands: [&Arrays; 2],
    side: usize,
    cut: [[usize; 2]; 2],
) -> Result<serde_json::Value> {
    let [a, b] = operands.map(|arrays| arrays.tensor(arrays.values()));
    let tensors = [a?, b?];
    let mut figures = Communicator::threads(side * side, &Options::default(), |world| {
        let mut ranks = Ranks::new(world);
        let [a, b] = [0, 1].map(|operand| {
            let (whole, [rows, columns]) = (ranks.replicated(tensors[operand].clone())?, cut[operand]);
            ranks.redistribute(&whole, &Layout::new().blocks(rows, side).blocks(columns, side))
        });
        let before = ranks.bytes_sent();
        ranks.contract((&a?, &einsum.inputs[0]), (&b?, &einsum.inputs[1]), &einsum.output)?;
        Ok(
            json!({ "bytes": ranks.bytes_sent() - before, "work": ranks.multiply_adds(), "step": ranks.explain().pop() }),
        )
    })?;
    Ok(figures.swap_remove(0))
}

fn assembly(method: &str, a: &'static Arrays) -> Result<Prepare> {
    let method = match method {
        "automatic" => Assembly::Automatic,
        "sort" => Assembly::SortAndReduce,
        "merge" => Assembly::MergeRows,
        "pattern" => {
            let (pattern, values) = (kept(Pattern::new(&a.shape, &a.indices())?), kept(a.values()));
            return Ok(Box::new(move || Box::new(move || pattern.assemble(values).map(Outcome::Tensor))));
        }
        _ => return Err(format!("unknown method {method}").into()),
    };
    Ok(Box::new(move || {
        // As for SciPy's `tocsr`, the triplets are already in the library's hands.
        let entries = Entries::new(&a.shape, &a.indices(), a.values());
        Box::new(move || entries?.assemble_as(Form::Compressed, method).map(Outcome::Tensor))
    }))
}

fn peak_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}

/// The number of nonzeros, and a sum of the values that is weighted by their coordinates.
fn digest(outcome: Outcome, peak_bytes: Option<u64>) -> Result<serde_json::Value> {
    let tensor = match outcome {
        Outcome::Tensor(tensor) => tensor,
        Outcome::Entries(entries) => entries.assemble()?,
    };
    let (indices, values) = tensor.to_coordinates::<f64>()?;
    let weight = |entry: usize| indices.iter().fold(0, |weight, indices| (weight * 31 + indices[entry]) % 1009) as f64;
    let checksum: f64 = values.iter().enumerate().map(|(entry, value)| weight(entry) * value).sum();
    Ok(json!({ "nnz": values.len(), "checksum": checksum, "peak_bytes": peak_bytes }))
}

fn main() -> Result<()> {
    let Some(job) = std::env::args().nth(1).filter(|argument| argument.starts_with('{')) else {
        eprintln!("this benchmark is run by tools/compare kernels");
        return Ok(());
    };
    let _pool = rayon::ThreadPoolBuilder::new().use_current_thread().build()?;
    let Some(prepare) = preparation(serde_json::from_str(&job)?)? else { return Ok(()) };
    let (mut last, mut first_peak) = (None, None);
    for request in std::io::stdin().lines() {
        if request? == "check" {
            println!("{}", digest(last.take().ok_or("nothing has been timed")?, first_peak)?);
            continue;
        }
        drop(last.take());
        let (run, start) = (prepare(), Instant::now());
        last = Some(run()?);
        println!("{}", start.elapsed().as_secs_f64());
        first_peak = first_peak.or_else(peak_bytes);
    }
    Ok(())
}
