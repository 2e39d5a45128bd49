//! What a run of a tensor program tells the user.

use std::time::Duration;

use goalc::Result;
use goalc::tensor::{Summary, Traffic};
use serde_json::json;

use crate::cli::process::output::{self, Output};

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
    /// Without assembling and planning.
    pub first_run: Duration,
    /// Before the first run and after it.
    pub traffic: [Traffic; 2],
    /// The same for the last repeat.
    pub repeat_traffic: Option<[Traffic; 2]>,
    /// The predicted seconds of the first run on other ranks.
    pub forecast: Option<f64>,
}

impl Report {
    pub fn print(mut self, output: Output) -> Result<()> {
        self.explanation.iter().for_each(|explanation| output::message(explanation.trim_end()));
        let [read, compute, write] = self.times.map(|time| time.as_secs_f64());
        let [before, after] = self.traffic;
        let mut fields = json!({
            "outputs": serde_json::Map::from_iter(self.summaries.iter().map(|(name, summary)| (name.clone(), json!(summary)))),
            "seconds": { "read": read, "compute": compute, "write": write, "first_run": self.first_run.as_secs_f64() },
            "multiply_adds": self.multiply_adds,
            "multiply_adds_by_rank": self.rank_multiply_adds,
            "bytes_sent": after.bytes,
            "control_bytes": after.control_bytes - before.control_bytes,
            "control_rounds": after.control_rounds - before.control_rounds,
            "control_rounds_before_run": before.control_rounds,
        });
        let mut lines: Vec<String> =
            self.summaries.iter().map(|(name, summary)| format!("{name}: {summary}")).collect();
        self.repeats.sort();
        if let Some(seconds) = self.repeats.get(self.repeats.len() / 2).map(Duration::as_secs_f64) {
            fields["seconds"]["repeat"] = seconds.into();
            self.repeat_steps.sort_by(f64::total_cmp);
            fields["seconds"]["repeat_steps"] = self.repeat_steps[self.repeats.len() / 2].into();
            let [before, after] = self.repeat_traffic.unwrap_or_default();
            fields["bytes_sent_by_repeat"] = (after.bytes - before.bytes).into();
            fields["control_bytes_by_repeat"] = (after.control_bytes - before.control_bytes).into();
            fields["control_rounds_by_repeat"] = (after.control_rounds - before.control_rounds).into();
            lines.push(format!("median of {} runs of the kept plan: {seconds:.6} s", self.repeats.len()));
        }
        if let Some(seconds) = self.forecast {
            fields["seconds"]["forecast"] = seconds.into();
            lines.push(format!("forecast for those ranks: {seconds:.6} s"));
        }
        output.result(&fields, lines.join("\n"))
    }
}
