//! Reads the operands, runs the program and writes its results in one process, or hands all that to `ranks`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use goalc::Result;
use goalc::tensor::{Entries, FileFormat, Inputs, Program, show_progress};

use super::options::{ProgramFor, RunArgs};
use super::report::Report;
use crate::cli::args::kind::Kind;
use crate::cli::args::paths::{Paths, of_bindings};
use crate::cli::args::reading::Reading;
use crate::cli::process::output::Output;

/// A large array is read straight into tiles if the program declares a symmetry for it, and stays in its file if it must.
pub fn read_all(
    files: Vec<(String, PathBuf)>,
    reading: &Reading,
    program: Option<&Program>,
) -> Result<Vec<(String, Entries)>> {
    let read = |name: &str, path: &Path| {
        Kind::Tensor.expect(path)?;
        reading.options(path)?.read_input(path, name, program.and_then(|program| program.symmetry(name)))
    };
    files.into_iter().map(|(name, path)| read(&name, &path).map(|entries| (name, entries))).collect()
}

impl RunArgs {
    /// Runs a program on the named files, and writes some of its outputs. An einsum's is not `known` before they are read.
    pub fn run(
        &self,
        program_for: ProgramFor,
        known: Option<&Program>,
        files: Vec<(String, PathBuf)>,
        written: &[(String, PathBuf)],
        output: Output,
    ) -> Result<()> {
        let paths = Paths::default().reads(of_bindings(&files)).reads(&self.plan).reads(&self.rank_args.machine);
        let paths = paths.reads(of_bindings(&self.rank_args.schedules)).reads(&self.rank_args.tuning);
        paths.writes(of_bindings(written)).writes(&self.save_plan).writes(&self.rank_args.trace).ensure_separate()?;
        self.planning.device.ensure_usable()?;
        written.iter().try_for_each(|(_, path)| FileFormat::of(path).map(drop))?;
        files.iter().try_for_each(|(_, path)| Kind::Tensor.expect(path))?;
        let options = self.rank_args.options()?;
        if self.rank_args.is_wanted() {
            return self.run_on_ranks(program_for, &files, written, &options, output);
        }
        self.planning.start_threads()?;
        let forecast = self.forecast(program_for, &files, &options)?;
        let _limit = self.planning.limit_process(1, rayon::current_num_threads());
        show_progress(true);
        let start = Instant::now();
        let entries = read_all(files, &self.reading, known)?;
        let read = start.elapsed();
        let program = &program_for(&Vec::from_iter(entries.iter().map(|(_, input)| input.shape().len())))?;

        let (engine, inputs) = (self.planning.engine(), Inputs::assemble(program, entries)?);
        let mut plan = match &self.plan {
            Some(path) => engine.read_plan(path, program, &inputs)?,
            None => engine.plan(program, &inputs)?,
        };
        written.iter().try_for_each(|(name, path)| plan.ensure_writable(name, path, 1))?;
        if let Some(repeats) = self.autotune {
            plan = engine.autotune(&plan, &inputs, repeats)?;
        }
        self.save_plan.iter().try_for_each(|path| plan.write(path))?;
        let run = |inputs: Inputs| match &self.slices[..] {
            [] => engine.run(&plan, inputs),
            slices => engine.run_slices(&plan, inputs, slices),
        };
        let (kept, planned) = ((self.repeat > 0).then(|| inputs.clone()), Instant::now());
        let mut results = run(inputs)?;
        let (compute, first_run) = (start.elapsed() - read, planned.elapsed());
        let (explanation, multiply_adds) = (self.explain.then(|| results.explain()), results.multiply_adds());
        let (mut repeats, mut steps) = (Vec::new(), Vec::new());
        for inputs in kept.iter().cycle().take(self.repeat) {
            // Each run's results take the place of the last one's, so that repeats need no more memory than one run.
            let start = Instant::now();
            drop(results);
            results = run(inputs.clone())?;
            repeats.push(start.elapsed());
            steps.push(results.seconds());
        }
        drop((engine, kept));

        let start = Instant::now();
        written.iter().try_for_each(|(name, path)| results[name].write(path))?;
        let report = Report {
            times: [read, compute, start.elapsed()],
            summaries: results.iter().map(|(name, tensor)| (name.to_owned(), tensor.summary())).collect(),
            explanation,
            repeats,
            repeat_steps: steps,
            multiply_adds,
            rank_multiply_adds: vec![multiply_adds],
            first_run,
            traffic: Default::default(),
            repeat_traffic: None,
            forecast,
        };
        report.print(output)
    }
}
