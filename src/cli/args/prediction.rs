//! The options of `simulate` and `draw` that choose a timing model and its parameters.

use goalc::model::{self, LogGops, Machine, Timeline};
use goalc::passes::{Pass, optimize};
use goalc::schedule::Schedule;
use goalc::{Error, ErrorKind, Result};

use crate::cli::process::output;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Model {
    /// Dependencies carry time, links are shared, and local work costs
    Default,
    /// LogGOPSim's times, oddities included
    Loggopsim,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model (times are in nanoseconds)")]
pub struct Prediction {
    /// The rules of the simulation
    #[arg(long, value_enum, default_value_t = Model::Default)]
    model: Model,
    /// Latency of the network [loggopsim: 2500]
    #[arg(short = 'L', value_name = "N", value_parser = time)]
    latency: Option<f64>,
    /// Processor time for a message [loggopsim: 1500]
    #[arg(short = 'o', value_name = "N", value_parser = time)]
    overhead: Option<f64>,
    /// Port time for a message [loggopsim: 1000]
    #[arg(short = 'g', value_name = "N", value_parser = time)]
    gap: Option<f64>,
    /// Port time for a byte [loggopsim: 6]
    #[arg(short = 'G', value_name = "N", value_parser = time)]
    gap_per_byte: Option<f64>,
    /// Processor time for a byte [loggopsim: 0]
    #[arg(short = 'O', value_name = "N", value_parser = time)]
    overhead_per_byte: Option<f64>,
    /// Bytes in the largest send that does not wait for its receive [loggopsim: 65535]
    #[arg(short = 'S', value_name = "N")]
    eager_limit: Option<u64>,
}

fn time(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|time| (0.0..=1e15).contains(time))
        .ok_or("expected nanoseconds from 0 to 1e15, as this is a parameter of the model")
}

/// A model with all its parameters.
pub enum Predictor {
    Machine(Box<Machine>),
    LogGops(LogGops),
}

impl Prediction {
    /// The flags override the machine's network.
    pub fn predictor(&self, mut machine: Machine) -> Result<Predictor> {
        if self.model == Model::Loggopsim {
            let whole = |given: Option<f64>, default| match given {
                Some(time) if time.fract() != 0.0 => Err(Error::new(
                    ErrorKind::Usage,
                    format!("LogGOPSim's parameters are whole numbers, unlike {time}"),
                )),
                _ => Ok(given.map_or(default, |time| time as u64)),
            };
            let default = LogGops::default();
            return Ok(Predictor::LogGops(LogGops {
                latency: whole(self.latency, default.latency)?,
                overhead: whole(self.overhead, default.overhead)?,
                gap: whole(self.gap, default.gap)?,
                gap_per_byte: whole(self.gap_per_byte, default.gap_per_byte)?,
                overhead_per_byte: whole(self.overhead_per_byte, default.overhead_per_byte)?,
                eager_limit: self.eager_limit.unwrap_or(default.eager_limit),
            }));
        }
        let link = &mut machine.network;
        link.latency = self.latency.unwrap_or(link.latency);
        link.overhead = self.overhead.unwrap_or(link.overhead);
        link.gap = self.gap.unwrap_or(link.gap);
        link.gap_per_byte = self.gap_per_byte.unwrap_or(link.gap_per_byte);
        link.overhead_per_byte = self.overhead_per_byte.unwrap_or(link.overhead_per_byte);
        link.eager_limit = self.eager_limit.unwrap_or(link.eager_limit);
        Ok(Predictor::Machine(Box::new(machine)))
    }
}

impl Predictor {
    pub fn timeline(&self, schedule: &Schedule) -> Result<Timeline> {
        match self {
            Self::Machine(machine) => model::simulate(schedule, machine),
            Self::LogGops(model) => model.timeline(schedule),
        }
    }

    pub fn per_rank(&self, schedule: &Schedule) -> Result<Vec<u64>> {
        match self {
            Self::Machine(_) => Ok(self.timeline(schedule)?.per_rank().to_vec()),
            Self::LogGops(model) => model.simulate(schedule),
        }
    }

    /// The schedule as `goalc run` would run it on this model's machine, or else on `otherwise`.
    pub fn optimize(&self, schedule: &Schedule, otherwise: &Machine) -> Result<Schedule> {
        let machine = if let Self::Machine(machine) = self { machine } else { otherwise };
        let (optimized, report) = optimize(schedule, machine, Pass::ALL)?;
        output::warn(&report.checked.warnings);
        Ok(optimized)
    }
}
