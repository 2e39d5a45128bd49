//! What `eval` and `contract` share: reading the operands, running the program, and writing and reporting its results.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use goalc::Result;
use goalc::tensor::{Entries, FileFormat, Inputs, Program, Summary, show_progress};
use serde_json::json;

use super::output::{self, Output};
use super::planning::Planning;
use super::ranks::Spreading;
use super::reading::Reading;

#[derive(clap::Args)]
pub struct Running {
    /// Show the steps on standard error, with estimated and actual sizes
    #[arg(long)]
    pub explain: bool,
    /// Run the kept plan this many more times, and report their median time
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub repeat: usize,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub planning: Planning,
    /// Follow a saved plan: a program's, or a network's path and slicing
    #[arg(long, value_name = "PLAN.json")]
    pub plan: Option<PathBuf>,
    /// Save the plan
    #[arg(long, value_name = "PLAN.json")]
    pub save_plan: Option<PathBuf>,
    /// Choose the order of modes by timing, with this many runs of each
    #[arg(long, value_name = "RUNS", num_args = 0..=1, require_equals = true, default_missing_value = "3")]
    pub autotune: Option<usize>,
    /// Run only these slices of the plan, such as 0..8,12; the results of all slices add up to the whole
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = slice_range)]
    pub slices: Vec<Range<u64>>,
    #[command(flatten)]
    pub spreading: Spreading,
}

fn slice_range(text: &str) -> Result<Range<u64>, std::num::ParseIntError> {
    match text.split_once("..") {
        Some((start, end)) => Ok(start.trim().parse()?..end.trim().parse()?),
        None => text.trim().parse().map(|slice: u64| slice..slice.saturating_add(1)),
    }
}

pub fn read_all(files: Vec<(String, PathBuf)>, reading: &Reading) -> Result<Vec<(String, Entries)>> {
    files.into_iter().map(|(name, path)| Ok((name, reading.options().read(&path)?))).collect()
}

impl Running {
    /// Runs a program on the named files, and writes some of its outputs.
    pub fn run(
        &self,
        program: &Program,
        files: Vec<(String, PathBuf)>,
        written: &[(String, PathBuf)],
        output: Output,
    ) -> Result<()> {
        self.planning.device.ensure_usable()?;
        written.iter().try_for_each(|(_, path)| FileFormat::of(path).map(drop))?;
        if self.spreading.is_wanted() {
            return self.run_on_ranks(program, &files, written, output);
        }
        self.planning.start_threads()?;
        show_progress(true);
        let start = Instant::now();
        let entries = read_all(files, &self.reading)?;
        let read = start.elapsed();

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
        let kept = (self.repeat > 0).then(|| inputs.clone());
        let results = run(inputs)?;
        let compute = start.elapsed() - read;
        let (mut repeats, mut steps) = (Vec::new(), Vec::new());
        for inputs in kept.iter().cycle().take(self.repeat) {
            let start = Instant::now();
            steps.push(run(inputs.clone())?.seconds());
            repeats.push(start.elapsed());
        }
        drop(engine);

        let start = Instant::now();
        written.iter().try_for_each(|(name, path)| results[name].write(path))?;
        let report = Report {
            times: [read, compute, start.elapsed()],
            summaries: results.iter().map(|(name, tensor)| (name.to_owned(), tensor.summary())).collect(),
            explanation: self.explain.then(|| results.explain()),
            repeats,
            repeat_steps: steps,
            multiply_adds: results.multiply_adds(),
            rank_multiply_adds: vec![results.multiply_adds()],
            bytes_sent: 0,
            repeat_bytes_sent: None,
        };
        report.print(output)
    }
}

/// What a run tells the user.
pub struct Report {
    pub summaries: Vec<(String, Summary)>,
    pub explanation: Option<String>,
    /// Of reading, computing and writing.
    pub times: [Duration; 3],
    pub repeats: Vec<Duration>,
    /// The seconds of each without its transfers to and from a GPU.
    pub repeat_steps: Vec<f64>,
    pub multiply_adds: u64,
    pub rank_multiply_adds: Vec<u64>,
    pub bytes_sent: u64,
    /// The bytes of one repeat.
    pub repeat_bytes_sent: Option<u64>,
}

impl Report {
    pub fn print(mut self, output: Output) -> Result<()> {
        self.explanation.iter().for_each(|explanation| output::message(explanation.trim_end()));
        let [read, compute, write] = self.times.map(|time| time.as_secs_f64());
        let mut fields = json!({
            "outputs": serde_json::Map::from_iter(self.summaries.iter().map(|(name, summary)| (name.clone(), json!(summary)))),
            "seconds": { "read": read, "compute": compute, "write": write },
            "multiply_adds": self.multiply_adds,
            "multiply_adds_by_rank": self.rank_multiply_adds,
            "bytes_sent": self.bytes_sent,
        });
        let mut lines: Vec<String> =
            self.summaries.iter().map(|(name, summary)| format!("{name}: {summary}")).collect();
        self.repeats.sort();
        if let Some(seconds) = self.repeats.get(self.repeats.len() / 2).map(Duration::as_secs_f64) {
            fields["seconds"]["repeat"] = seconds.into();
            self.repeat_steps.sort_by(f64::total_cmp);
            fields["seconds"]["repeat_steps"] = self.repeat_steps[self.repeats.len() / 2].into();
            fields["bytes_sent_by_repeat"] = self.repeat_bytes_sent.unwrap_or(0).into();
            lines.push(format!("median of {} runs of the kept plan: {seconds:.6} s", self.repeats.len()));
        }
        output.result(&fields, lines.join("\n"))
    }
}
