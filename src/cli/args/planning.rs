//! The options that `plan`, `eval` and `contract` share.

use std::num::NonZeroUsize;

use goalc::tensor::{Device, Engine, Objective};
use goalc::{Error, ErrorKind, Result};
use goalc_tensor::storage::memory::budget::ProcessLimit;
use goalc_tensor::workers::MOST_THREADS;

use super::values::{bytes, not_negative};

#[derive(Clone, Copy, clap::ValueEnum)]
enum ObjectiveName {
    /// The fewest multiply-adds
    Operations,
    /// The least estimated time
    Time,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Planning")]
pub struct Planning {
    /// A hard limit on resident memory, such as 1GiB or 500MB, met by fusing and slicing
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub memory: Option<bytesize::ByteSize>,
    /// Slice until no intermediate has more elements than this, such as 1000000 or 2^30
    #[arg(long, value_name = "N", value_parser = count)]
    pub max_elements: Option<u64>,
    /// Compute every statement's result whole
    #[arg(long)]
    no_fuse: bool,
    /// Discard the entries of each statement's result whose magnitude is below this
    #[arg(long, value_name = "EPS", value_parser = not_negative)]
    drop: Option<f64>,
    /// What to minimise [default: operations for a network, time for a program]
    #[arg(long)]
    objective: Option<ObjectiveName>,
    /// Seeds the search
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Where the kernels run: cpu or cuda
    #[arg(long, default_value = "cpu")]
    pub device: Device,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = threads)]
    pub threads: Option<NonZeroUsize>,
}

fn threads(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.parse().ok().filter(|count: &NonZeroUsize| count.get() <= MOST_THREADS);
    count.ok_or_else(|| format!("expected 1 to {MOST_THREADS}"))
}

/// A positive integer, perhaps written as `2^30` or `1e9`.
pub fn count(text: &str) -> Result<u64, String> {
    let power = |(base, exponent): (&str, &str)| base.parse::<u64>().ok()?.checked_pow(exponent.parse().ok()?);
    let float = || text.parse::<f64>().ok().filter(|value| value.fract() == 0.0).map(|value| value as u64);
    let value = text.parse().ok().or_else(|| text.split_once('^').and_then(power)).or_else(float);
    value
        .filter(|&value| value > 0)
        .ok_or_else(|| "expected a positive integer below 2^64, such as 4096 or 2^12".into())
}

impl Planning {
    pub fn objective(&self) -> Option<Objective> {
        self.objective.map(|name| match name {
            ObjectiveName::Operations => Objective::Operations,
            ObjectiveName::Time => Objective::Time,
        })
    }

    /// The calling thread is one of the workers, so small steps need no hand-over.
    pub fn start_threads(&self) -> Result<()> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, NonZeroUsize::get));
        pool.use_current_thread()
            .build_global()
            .map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot start threads: {cause}")))
    }

    /// Puts the whole process under `--memory`, for so many ranks of so many threads. On a GPU the limit is the device's.
    pub fn limit_process(&self, ranks: usize, threads: usize) -> Option<ProcessLimit> {
        let limit = self.memory.filter(|_| self.device == Device::Cpu)?;
        Some(ProcessLimit::new(limit.as_u64(), ranks, threads))
    }

    pub fn engine(&self) -> Engine {
        let mut engine = Engine::new().fuse(!self.no_fuse).seed(self.seed).drop_below(self.drop.unwrap_or(0.0));
        engine = engine.device(self.device).objective(self.objective().unwrap_or(Objective::Time));
        engine = self.memory.into_iter().fold(engine, |engine, limit| engine.memory(limit.as_u64()));
        self.max_elements.into_iter().fold(engine, Engine::max_elements)
    }
}
