//! What all readers share: the user's options, and the links that have been found so far.

use std::fmt::Display;

use goalc_base::{Error, Result};

use crate::model::Machine;
use crate::model::topology::{Link, MAX_LINKS, Topology, Vertex};

/// What a source may lack.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The job's hosts in the order of their ranks, as Slurm lists them: `n[01-04,09],gpu7`. By default, all.
    pub hosts: Option<String>,
    /// The ranks on each host, 1 by default.
    pub ranks_per_host: Option<usize>,
    /// GB/s in each direction, by kind of link. The empty kind stands for all that are not named.
    pub rates: Vec<(String, f64)>,
    /// Nanoseconds on each link, 1,000 by default.
    pub latency: Option<f64>,
    /// Whether NVLinks lead to an NVSwitch, where the matrix of `nvidia-smi` leaves that open.
    pub nvswitch: Option<bool>,
}

/// A kind of link whose rate the user may have to give: its name, and what it is.
pub(super) type Kind = (&'static str, &'static str);

pub(super) struct Wiring<'a> {
    name: &'a str,
    pub options: &'a ImportOptions,
    links: Vec<Link>,
    /// The line of the source that gave each link, or 0.
    lines: Vec<usize>,
    /// The host of each rank, or nothing if each has its own.
    pub hosts: Vec<usize>,
}

impl<'a> Wiring<'a> {
    pub fn new(name: &'a str, options: &'a ImportOptions) -> Self {
        Self { name, options, links: Vec::new(), lines: Vec::new(), hosts: Vec::new() }
    }

    /// Lines count from 1, and 0 stands for the whole source.
    pub fn refuse(&self, line: usize, cause: impl Display) -> Error {
        let place = if line == 0 { String::new() } else { format!(", line {line}") };
        Error::unreadable(format!("{}{place}: {cause}", self.name))
    }

    /// Refuses options that this source has no use for.
    pub fn accept(&self, kinds: &[Kind], has_hosts: bool) -> Result<()> {
        let ImportOptions { hosts, ranks_per_host, rates, .. } = self.options;
        let is_known = |name: &str| name.is_empty() || kinds.iter().any(|(kind, _)| kind.eq_ignore_ascii_case(name));
        if let Some((unknown, _)) = rates.iter().find(|(name, _)| !is_known(name)) {
            let known = Vec::from_iter(kinds.iter().map(|(kind, _)| *kind)).join(", ");
            return Err(Error::usage(format!("{} has no links of the kind `{unknown}`, but of {known}", self.name)));
        }
        if !has_hosts && (hosts.is_some() || ranks_per_host.is_some()) {
            return Err(Error::usage(format!(
                "{} names no hosts, so --hosts and --ranks-per-host do not apply",
                self.name
            )));
        }
        Ok(())
    }

    /// The rate that the user gave for a kind of link.
    pub fn rate(&self, (kind, description): Kind) -> Result<f64> {
        let given = |wanted: &str| self.options.rates.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(wanted));
        given(kind).or(given("")).map(|&(_, rate)| rate).ok_or_else(|| {
            Error::usage(format!("{} does not give the rate of {description}: add --rate {kind}=GB/s", self.name))
        })
    }

    pub fn link(&mut self, line: usize, first: Vertex, second: Vertex, rate: f64) -> Result<()> {
        if self.links.len() == MAX_LINKS {
            return Err(self.refuse(line, format_args!("a topology has at most {MAX_LINKS} links")));
        }
        let mut link = Link::new(first, second, rate);
        link.latency = self.options.latency.unwrap_or(link.latency);
        self.links.push(link);
        self.lines.push(line);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Machine> {
        let topology = Topology::from_links(std::mem::take(&mut self.links))
            .map_err(|fault| self.refuse(self.lines.get(fault.link).copied().unwrap_or(0), fault.cause))?;
        let mut machine = Machine::with_topology(topology);
        if !self.hosts.is_empty() {
            machine.hosts = self.hosts;
        }
        Ok(machine)
    }
}

/// A switch, whose name must not read as a rank.
pub(super) fn switch(name: &str) -> Vertex {
    let is_number = name.trim().bytes().all(|byte| byte.is_ascii_digit());
    Vertex::Switch(if is_number { format!("switch {name}") } else { name.to_owned() })
}
