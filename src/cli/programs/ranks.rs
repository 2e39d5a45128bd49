//! Runs a tensor program on several ranks, each of which reads, computes and writes its share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;

use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Distributed, Evaluation, FileShare, Plan, Program, Ranks, show_progress};
use goalc::{Error, ErrorKind, Result};

use super::options::{ProgramFor, RunArgs};
use super::report::Report;
use crate::cli::process::output::Output;
use crate::cli::process::{job, launcher};

type Named = Vec<(String, Distributed)>;

/// Gives this rank a pool of its own, by default with its share of the host's cores.
pub fn start_threads(world: &Communicator, wanted: Option<NonZeroUsize>) -> Result<rayon::ThreadPool> {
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
                let forecast = if world.rank() == 0 { self.forecast(program_for, files, options) } else { Ok(None) };
                let forecast = if self.rank_args.plan_ranks.is_some() { world.agree(forecast)? } else { None };
                limit.get_or_init(|| self.planning.limit_process(ranks_in_process, pool.current_num_threads()));
                let report = Report { forecast, ..self.run_rank(world, program_for, files, written)? };
                if world.rank() == 0 { report.print(output) } else { Ok(()) }
            },
        )
    }

    pub(super) fn read_shares(
        &self,
        ranks: &mut Ranks,
        program_for: ProgramFor,
        files: &[(String, PathBuf)],
    ) -> Result<(Program, Vec<(String, FileShare)>)> {
        let read = |(name, path): &(String, PathBuf)| {
            Ok((name.clone(), ranks.read_share(path, &self.reading.options(path)?)?))
        };
        let shares = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok((program_for(&Vec::from_iter(shares.iter().map(|(_, share)| share.shape().len())))?, shares))
    }

    /// Assembles the inputs, and plans for them.
    pub(super) fn planned(
        &self,
        ranks: &mut Ranks,
        program: &Program,
        shares: Vec<(String, FileShare)>,
    ) -> Result<(Plan, Named)> {
        let mut engine = self.planning.engine().on(ranks);
        let inputs = engine.assemble(program, shares)?;
        let plan = match &self.plan {
            Some(path) => engine.read_plan(path, program, &inputs)?,
            None => engine.plan(program, &inputs)?,
        };
        Ok((plan, inputs))
    }

    pub(super) fn run_once(&self, ranks: &mut Ranks, plan: &Plan, inputs: Named) -> Result<Evaluation<Distributed>> {
        match &self.slices[..] {
            [] => self.planning.engine().on(ranks).run(plan, inputs),
            slices => self.planning.engine().on(ranks).run_slices(plan, inputs, slices),
        }
    }

    fn run_rank(
        &self,
        world: &Communicator,
        program_for: ProgramFor,
        files: &[(String, PathBuf)],
        written: &[(String, PathBuf)],
    ) -> Result<Report> {
        let (mut ranks, start) = (self.rank_args.configured(Ranks::new(world))?.reuse(self.repeat > 0), Instant::now());
        if self.rank_args.plan_ranks.is_none() {
            ranks = self.rank_args.emitting(ranks);
        }
        let (program, shares) = self.read_shares(&mut ranks, program_for, files)?;
        let (read, start) = (ranks.slowest(start.elapsed())?, Instant::now());

        self.rank_args.trace.iter().try_for_each(|_| ranks.start_trace())?;
        let (plan, inputs) = self.planned(&mut ranks, &program, shares)?;
        let prepare_files = || {
            written.iter().try_for_each(|(name, path)| plan.ensure_writable(name, path, world.size()))?;
            self.rank_args.trace.iter().try_for_each(|path| goalc::files::ensure_writable(path))?;
            self.save_plan.iter().try_for_each(|path| plan.write(path))
        };
        if !written.is_empty() || self.save_plan.is_some() || self.rank_args.trace.is_some() {
            ranks.agree(if world.rank() == 0 { prepare_files() } else { Ok(()) })?;
        }
        let (kept, before, planned) = ((self.repeat > 0).then(|| inputs.clone()), ranks.traffic(), Instant::now());
        let mut results = self.run_once(&mut ranks, &plan, inputs)?;
        let (explanation, multiply_adds) = (self.explain.then(|| results.explain()), results.multiply_adds());
        let (first, rank_multiply_adds, first_run) =
            ([before, ranks.traffic()], ranks.multiply_adds(), planned.elapsed());
        let compute = ranks.slowest(start.elapsed())?;
        self.rank_args.trace.iter().try_for_each(|path| ranks.save_trace(path))?;
        let (mut repeats, mut steps, mut last) = (Vec::new(), Vec::new(), None);
        for inputs in kept.iter().cycle().take(self.repeat) {
            let (start, before) = (Instant::now(), ranks.traffic());
            drop(results);
            results = self.run_once(&mut ranks, &plan, inputs.clone())?;
            last = Some([before, ranks.traffic()]);
            steps.push(results.seconds());
            repeats.push(ranks.slowest(start.elapsed())?);
        }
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
            first_run,
            traffic: first,
            repeat_traffic: last,
            forecast: None,
        })
    }
}
