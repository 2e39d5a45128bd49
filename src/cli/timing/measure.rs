//! Times several implementations of one collective in the same run, for `bench` and `tune`.
//!
//! Their samples are interleaved, so that noise on the machine affects all alike.

use std::path::PathBuf;
use std::time::Instant;

use bytesize::ByteSize;
use goalc::collective::{Call, Collectives};
use goalc::model::Machine;
use goalc::runtime::Communicator;
use goalc::schedule::{Collective, ReduceOp};
use goalc::{Error, ErrorKind, Result};

use crate::cli::args::values;
use crate::cli::process::job;

/// A sample repeats the call for at least this many seconds, so that the clock and the barrier are negligible.
const SHORTEST_SAMPLE: f64 = 2e-4;
/// The most calls in a sample, for calls that are too quick for the clock.
const MAX_CALLS_PER_SAMPLE: f64 = 1e4;
/// The fewest samples whose median discards an outlier.
const MIN_SAMPLES: usize = 3;
/// More samples than this no longer move the median.
const MAX_SAMPLES: usize = 1001;
/// A first call that takes more seconds than this is a good enough estimate, since setting up is a small part of it.
const SLOW_CALL: f64 = 0.05;

#[derive(clap::Args)]
pub struct TimingArgs {
    /// What to time
    #[arg(value_name = "COLLECTIVE", value_delimiter = ',')]
    #[arg(default_value = "allreduce,bcast,reduce,allgather,reduce_scatter,alltoall")]
    collectives: Vec<Collective>,
    /// Sizes of the whole vector, such as 8,64KiB [default: 8 B to 32 MiB, in steps of 4]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::bytes)]
    sizes: Vec<ByteSize>,
    /// Seconds to spend on each size
    #[arg(long, value_name = "SECONDS", default_value_t = 0.3, value_parser = values::not_negative)]
    time: f64,
    /// How many threads take part, outside an MPI job [default: 2]
    #[arg(long, value_name = "N")]
    ranks: Option<usize>,
    /// A machine file, as `goalc calibrate` writes it
    #[arg(long, value_name = "FILE")]
    pub machine: Option<PathBuf>,
    /// Use MPI's messages also between ranks of one host
    #[arg(long)]
    no_shared_memory: bool,
    #[command(flatten)]
    timeout: job::TimeoutArgs,
}

/// Buffers for `group` calls of a collective on doubles, with rank 0 as the root.
pub struct Problem {
    pub collective: Collective,
    pub bytes: u64,
    /// MPI's count.
    pub count: usize,
    /// The source and the destination of each call.
    pub buffers: Vec<(Vec<f64>, Vec<f64>)>,
}

/// One way of doing the calls of a problem.
pub type Implementation<'a> = Box<dyn Fn(&mut Problem) -> Result<()> + 'a>;

impl Problem {
    fn new(collective: Collective, bytes: u64, ranks: usize, group: usize) -> Result<Self> {
        use Collective::{Allgather, Alltoall, Barrier, Gather, ReduceScatter, Scatter};
        let source_blocks = if matches!(collective, Scatter | ReduceScatter | Alltoall) { ranks } else { 1 };
        let target_blocks = if matches!(collective, Gather | Allgather | Alltoall) { ranks } else { 1 };
        let blocks = source_blocks.max(target_blocks);
        let count = if collective == Barrier { 0 } else { (bytes as usize / size_of::<f64>() / blocks).max(1) };
        if count * blocks > i32::MAX as usize {
            return Err(Error::new(ErrorKind::Usage, format!("{} is more than MPI can count", ByteSize(bytes))));
        }
        if count * (source_blocks + target_blocks) * group > 2 * i32::MAX as usize {
            let cause = format!("{group} calls of {} are past the limit of 16 GiB for a group", ByteSize(bytes));
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        let buffers = vec![(vec![1.0; count * source_blocks], vec![1.0; count * target_blocks]); group];
        Ok(Self { collective, bytes, count, buffers })
    }

    pub fn calls(&mut self) -> impl Iterator<Item = Call<'_>> {
        self.buffers.iter_mut().map(|(src, dst)| match self.collective {
            Collective::Bcast => Call::in_place(Collective::Bcast, dst),
            collective => Call::new(collective, src, dst),
        })
    }

    pub fn call(&mut self) -> Call<'_> {
        self.calls().next().expect("a group is not empty")
    }
}

impl TimingArgs {
    pub fn on_ranks(&self, body: impl Fn(&Communicator) -> Result<()> + Sync) -> Result<()> {
        let mut options = self.timeout.options();
        options.machine = self.machine.as_ref().map(Machine::open).transpose()?;
        options.shared_memory = !self.no_shared_memory;
        job::on_ranks(self.ranks, || Ok(2), &options, body)
    }

    pub fn problems(&self, ranks: usize, group: usize) -> impl Iterator<Item = Result<Problem>> {
        let sizes: Vec<_> = match self.sizes.is_empty() {
            true => (0..12).map(|step| 8 << (2 * step)).collect(),
            false => self.sizes.iter().map(ByteSize::as_u64).collect(),
        };
        self.collectives.iter().flat_map(move |&collective| {
            let sizes = if collective == Collective::Barrier { vec![0] } else { sizes.clone() };
            sizes.into_iter().map(move |bytes| Problem::new(collective, bytes, ranks, group))
        })
    }

    /// The seconds that each implementation takes: the median over samples of the slowest rank's time. They share the
    /// buffers, and their order is rotated and reversed from round to round. `control` does the barriers and collects
    /// the times.
    pub fn time_each(
        &self,
        control: &Collectives,
        problem: &mut Problem,
        implementations: &[Implementation],
    ) -> Result<Vec<f64>> {
        let mut sample = |calls: usize, samples: usize| {
            let mut seconds = vec![0.0; implementations.len() * samples];
            for (round, turn) in
                (0..samples).flat_map(|round| (0..implementations.len()).map(move |turn| (round, turn)))
            {
                let implementation =
                    if round % 2 == 0 { round / 2 + turn } else { round / 2 + implementations.len() - turn }
                        % implementations.len();
                control.run(Call::barrier())?;
                let started = Instant::now();
                (0..calls).try_for_each(|_| implementations[implementation](problem))?;
                seconds[implementation * samples + round] = started.elapsed().as_secs_f64() / calls as f64;
            }
            control.run(Call::in_place(Collective::Allreduce, &mut seconds).op(ReduceOp::Max))?;
            let median = |seconds: &mut [f64]| *seconds.select_nth_unstable_by(samples / 2, f64::total_cmp).1;
            Ok(seconds.chunks_mut(samples).map(median).collect::<Vec<_>>())
        };
        // The first call plans, connects and touches memory, so only after it can the next ones be sized.
        let first: Result<Vec<f64>> = sample(1, 1);
        let rough = match first? {
            slow if slow.iter().all(|&seconds| seconds > SLOW_CALL) => slow,
            _ => sample(1, MIN_SAMPLES)?,
        };
        let fastest = rough.iter().copied().fold(f64::INFINITY, f64::min);
        let calls = (SHORTEST_SAMPLE / fastest).clamp(1.0, MAX_CALLS_PER_SAMPLE) as usize;
        let samples = (self.time / (calls as f64 * rough.iter().sum::<f64>())) as usize;
        // An odd number of samples has a middle one.
        sample(calls, samples.clamp(MIN_SAMPLES, MAX_SAMPLES) | 1)
    }
}
