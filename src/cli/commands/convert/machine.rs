//! `goalc convert` to a machine file.

use std::path::Path;

use goalc::Result;
use goalc::model::import::{ImportOptions, import};

use crate::cli::process::output::Output;

#[derive(clap::Args)]
#[command(next_help_heading = "Machines (OUT.toml)")]
pub struct Wiring {
    /// The job's hosts in the order of their ranks, such as "$SLURM_JOB_NODELIST" [default: all]
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// The ranks on each host [default: 1]
    #[arg(long, value_name = "N")]
    ranks_per_host: Option<usize>,
    /// GB/s in each direction, for one kind of link or for all whose rate the source lacks
    #[arg(long = "rate", value_name = "[KIND=]GB/s", value_parser = rate)]
    rates: Vec<(String, f64)>,
    /// Nanoseconds on each link [default: 1000]
    #[arg(long, value_name = "N")]
    latency: Option<f64>,
    /// Whether NVLinks lead to an NVSwitch, where the matrix of nvidia-smi leaves that open
    #[arg(long, value_name = "BOOL")]
    nvswitch: Option<bool>,
}

fn rate(text: &str) -> Result<(String, f64), &'static str> {
    let (kind, rate) = text.split_once('=').unwrap_or(("", text));
    let rate = rate.trim().parse().ok().filter(|&rate| rate > 0.0).ok_or("expected a positive number of GB/s")?;
    Ok((kind.trim().to_owned(), rate))
}

impl Wiring {
    pub fn convert(&self, source: &Path, target: &Path, output: Output) -> Result<()> {
        let mut options = ImportOptions::default();
        options.hosts = self.hosts.clone();
        options.ranks_per_host = self.ranks_per_host;
        options.rates = self.rates.clone();
        options.latency = self.latency;
        options.nvswitch = self.nvswitch;
        let machine = import(source, &options)?;
        machine.save(target)?;
        let topology = machine.topology.as_ref().expect("an imported machine has a topology");
        let (ranks, links) = (topology.num_ranks(), topology.links().len());
        let switches = topology.vertices().len() - ranks;
        output.result(
            &serde_json::json!({ "ranks": ranks, "switches": switches, "links": links }),
            format_args!("{}: {ranks} ranks, {switches} switches, {links} links", target.display()),
        )
    }
}
