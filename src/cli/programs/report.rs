//! What a run of a tensor program tells the user.

use std::time::Duration;

use goalc::Result;
use goalc::tensor::Summary;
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
