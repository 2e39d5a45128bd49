//! Runs a tensor program on several ranks, each of which reads, computes and writes its share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Ranks, show_progress};
use goalc::{Error, ErrorKind, Result};

use super::options::{ProgramFor, RunArgs};
use super::report::Report;
use crate::cli::process::output::Output;
use crate::cli::process::{job, launcher};

/// Gives this rank a pool of its own, by default with its share of the host's cores.
fn start_threads(world: &Communicator, wanted: Option<NonZeroUsize>) -> Result<rayon::ThreadPool> {
    let hosts = world.hosts();
    let is_neighbour = |rank: &usize| launcher::rank().is_none() || hosts.host(*rank) == hosts.host(world.rank());
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let allotted = std::env::var_os("SLURM_CPUS_PER_TASK").and(launcher::rank()).map(|_| cores);
    let default = allotted.unwrap_or(cores / (0..world.size()).filter(is_neighbour).count());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(wanted.map_or(default.max(1), NonZeroUsize::get));
    pool.use_current_thread()
        .build()
        .map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot start threads: {cause}")))
}

impl RunArgs {
    pub fn run_on_ranks(
        &self,
        program_for: ProgramFor,
        files: &[(String, PathBuf)],
        written: &[(String, PathBuf)],
        options: &Options,
        output: Output,
    ) -> Result<()> {
        if self.autotune.is_some() {
            return Err(Error::new(
                ErrorKind::Usage,
                "--autotune is for one rank: save that plan, and give it to --plan",
            ));
        }
        show_progress(launcher::rank() == Some(0));
        let limit = OnceLock::new();
        job::on_ranks(
            self.rank_args.ranks.map(NonZeroUsize::get),
            || Ok(1),
            options,
            |world| {
                let pool = start_threads(world, self.planning.threads)?;
                let ranks_in_process = if launcher::rank().is_some() { 1 } else { world.size() };
                limit.get_or_init(|| self.planning.limit_process(ranks_in_process, pool.current_num_threads()));
                let report = self.run_rank(world, program_for, files, written)?;
                if world.rank() == 0 { report.print(output) } else { Ok(()) }
            },
        )
    }

    fn run_rank(
        &self,
        world: &Communicator,
        program_for: ProgramFor,
        files: &[(String, PathBuf)],
        written: &[(String, PathBuf)],
    ) -> Result<Report> {
        let (mut ranks, engine, start) = (self.rank_args.ranks_of(world), self.planning.engine(), Instant::now());
        let read = |(name, path): &(String, PathBuf)| {
            Ok((name.clone(), ranks.read_share(path, &self.reading.options(path)?)?))
        };
        let shares = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        let program = &program_for(&Vec::from_iter(shares.iter().map(|(_, share)| share.shape().len())))?;
        let (read, start) = (ranks.slowest(start.elapsed())?, Instant::now());

        let inputs = engine.on(&mut ranks).assemble(program, shares)?;
        let plan = match &self.plan {
            Some(path) => engine.on(&mut ranks).read_plan(path, program, &inputs)?,
            None => engine.on(&mut ranks).plan(program, &inputs)?,
        };
        let mut to_check = written.iter().filter(|_| world.rank() == 0);
        world.agree(to_check.try_for_each(|(name, path)| plan.ensure_writable(name, path, world.size())))?;
        self.save_plan.iter().filter(|_| world.rank() == 0).try_for_each(|path| plan.write(path))?;
        let mut ranks = ranks.reuse(self.repeat > 0);
        let run = |ranks: &mut Ranks, inputs| match &self.slices[..] {
            [] => engine.on(ranks).run(&plan, inputs),
            slices => engine.on(ranks).run_slices(&plan, inputs, slices),
        };
        let kept = (self.repeat > 0).then(|| inputs.clone());
        let mut results = run(&mut ranks, inputs)?;
        let (explanation, multiply_adds) = (self.explain.then(|| results.explain()), results.multiply_adds());
        let (compute, bytes_sent, rank_multiply_adds) =
            (ranks.slowest(start.elapsed())?, ranks.bytes_sent(), ranks.multiply_adds());
        let (mut repeats, mut steps) = (Vec::new(), Vec::new());
        for inputs in kept.iter().cycle().take(self.repeat) {
            let start = Instant::now();
            drop(results);
            results = run(&mut ranks, inputs.clone())?;
            steps.push(results.seconds());
            repeats.push(ranks.slowest(start.elapsed())?);
        }
        let repeat_bytes_sent = (ranks.bytes_sent() - bytes_sent).checked_div(self.repeat as u64);
        drop(kept);
        let mut ranks = ranks.reuse(false);

        let start = Instant::now();
        written.iter().try_for_each(|(name, path)| ranks.write(&results[name], path))?;
        let write = ranks.slowest(start.elapsed())?;
        Ok(Report {
            summaries: results
                .iter()
                .map(|(name, value)| Ok((name.to_owned(), ranks.summary(value)?)))
                .collect::<Result<_>>()?,
            explanation,
            times: [read, compute, write],
            repeats,
            repeat_steps: steps,
            multiply_adds,
            rank_multiply_adds,
            bytes_sent,
            repeat_bytes_sent,
        })
    }
}
