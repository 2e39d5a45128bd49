//! The arguments that change the machine, to see what a finishing time depends on.

use goalc::model::Change;
use goalc::model::topology::{Load, Vertex};

/// The factor by which `--sensitivity` changes each thing.
const PROBE_FACTOR: f64 = 2.0;
/// How many of the busiest links it tries. Each costs a simulation.
const PROBED_LINKS: usize = 4;

#[derive(clap::Args)]
#[command(next_help_heading = "What the time depends on")]
pub struct Changes {
    /// Multiply every latency
    #[arg(long, value_name = "FACTOR")]
    scale_latency: Option<f64>,
    /// Make the link between two ranks or switches that many times slower
    #[arg(long, value_name = "A,B=FACTOR", value_parser = slow_link)]
    slow_link: Vec<Change>,
    /// Make a rank's processor and links that many times slower
    #[arg(long, value_name = "RANK=FACTOR", value_parser = slow_rank)]
    slow_rank: Vec<Change>,
    /// Try twice the latency, and half the speed on each of the busiest links and on the last rank
    #[arg(long, conflicts_with_all = ["scale_latency", "slow_link", "slow_rank"])]
    sensitivity: bool,
}

fn slow_link(text: &str) -> Result<Change, &'static str> {
    let parse = || {
        let (ends, factor) = text.rsplit_once('=')?;
        let (first, second) = ends.split_once(',')?;
        Some(Change::Link([first, second].map(|end| Vertex::from(end.trim())), factor.trim().parse().ok()?))
    };
    parse().ok_or("expected two ends and a factor, such as 0,leaf=2")
}

fn slow_rank(text: &str) -> Result<Change, &'static str> {
    let parse = || {
        let (rank, factor) = text.split_once('=')?;
        Some(Change::Rank(rank.trim().parse().ok()?, factor.trim().parse().ok()?))
    };
    parse().ok_or("expected a rank and a factor, such as 3=2")
}

impl Changes {
    pub fn are_asked_for(&self) -> bool {
        self.sensitivity || !self.given().is_empty()
    }

    /// Those that the prediction is for.
    pub fn given(&self) -> Vec<Change> {
        let latency = self.scale_latency.map(Change::Latency);
        latency.iter().chain(&self.slow_link).chain(&self.slow_rank).cloned().collect()
    }

    /// Those whose effect is reported, one at a time. `loads` has the busiest link first.
    pub fn compared(&self, loads: &[Load], last_rank: usize) -> Vec<Change> {
        if !self.sensitivity {
            return self.given();
        }
        let mut links: Vec<&[Vertex; 2]> = Vec::new();
        for ends in loads.iter().filter(|load| load.bytes > 0.0).map(|load| &load.link.ends) {
            if links.len() < PROBED_LINKS && !links.iter().any(|known| ends.iter().all(|end| known.contains(end))) {
                links.push(ends);
            }
        }
        let mut changes = vec![Change::Latency(PROBE_FACTOR)];
        changes.extend(links.into_iter().map(|ends| Change::Link(ends.clone(), PROBE_FACTOR)));
        changes.push(Change::Rank(last_rank, PROBE_FACTOR));
        changes
    }
}
