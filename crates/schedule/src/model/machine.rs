//! What messages and local work cost, and where the ranks are.

use std::path::Path;

use goalc_base::costs::{DeviceCosts, KernelCosts};
use goalc_base::{Error, Result, files, settings};
use serde::{Deserialize, Serialize};

use super::topology::{Router, Topology};
use crate::ir::{Action, Axis, Gemm, Hosts, Region, Schedule};

const FORMAT_VERSION: i64 = 2;
/// An eager limit that no message reaches, and that TOML's integers can hold.
const NO_EAGER_LIMIT: u64 = 1 << 62;
/// What memory moves at least for each run of a strided region.
const CACHE_LINE_BYTES: u64 = 64;

/// One kind of connection, in LogGP's terms. Times are in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Link {
    /// From the sender's port to the receiver's.
    pub latency: f64,
    /// Processor time for a message, at each end.
    pub overhead: f64,
    /// Processor time for a byte, at each end.
    pub overhead_per_byte: f64,
    /// Port time for a message.
    pub gap: f64,
    /// Port time for a byte: the inverse of the bandwidth.
    pub gap_per_byte: f64,
    /// Bytes above which a message waits for a handshake with its receive.
    pub eager_limit: u64,
    /// How many times longer such a message holds a port.
    pub rendezvous_factor: f64,
    /// A further factor while its receiver is sending too, as handshakes queue behind that traffic.
    pub duplex_factor: f64,
    /// Bytes that an idle port passes at once, as a traffic shaper does.
    pub burst: u64,
}

/// The cost of local work, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Compute {
    /// Any copy, reduction or kernel call.
    pub operation: f64,
    /// A byte copied.
    pub copy_per_byte: f64,
    /// A byte of a reduction's result, or of the regions of a kernel that states no cost.
    pub reduce_per_byte: f64,
}

/// A machine, as `goalc calibrate` measures it and `--machine` reads it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Machine {
    /// The host of each rank. A job with more ranks repeats the pattern on further hosts.
    pub hosts: Vec<usize>,
    /// Between hosts. The ranks of a host share its port.
    pub network: Link,
    /// Within a host.
    pub local: Link,
    /// Within a rank.
    pub compute: Compute,
    /// Tensor kernels on one core.
    pub cpu: KernelCosts,
    /// Tensor kernels on a GPU.
    pub gpu: KernelCosts,
    /// The wiring, which fixes the rank count. Messages cross its links, and have the costs above as well.
    #[serde(default)]
    pub topology: Option<Topology>,
    /// How many times longer each rank's processor and ports take, or nothing. Only a [`Change`](super::Change) sets it.
    #[serde(skip)]
    pub(crate) slowdowns: Vec<f64>,
}

/// One rank a host, on TCP at about 10 Gbit/s. Segments that suit it do little harm on faster networks.
impl Default for Machine {
    fn default() -> Self {
        Self {
            hosts: vec![0],
            network: Link {
                latency: 10_000.0,
                overhead: 1_000.0,
                overhead_per_byte: 0.1,
                gap: 300.0,
                gap_per_byte: 1.0,
                eager_limit: 60 << 10,
                rendezvous_factor: 1.2,
                duplex_factor: 1.0,
                burst: 0,
            },
            local: Link {
                latency: 150.0,
                overhead: 40.0,
                overhead_per_byte: 0.06,
                gap: 0.0,
                gap_per_byte: 0.06,
                eager_limit: 128 << 10,
                rendezvous_factor: 1.0,
                duplex_factor: 1.0,
                burst: 0,
            },
            compute: Compute { operation: 8.0, copy_per_byte: 0.05, reduce_per_byte: 0.08 },
            cpu: KernelCosts::CORE,
            gpu: KernelCosts::GPU,
            topology: None,
            slowdowns: Vec::new(),
        }
    }
}

impl Machine {
    /// A machine on which only the links of a topology take time.
    pub fn with_topology(topology: Topology) -> Self {
        Self { topology: Some(topology), ..Self::without_costs() }
    }

    /// What a file with a topology starts from. Tensor kernels keep their costs, as they are chosen by their ratios.
    fn without_costs() -> Self {
        let free = Link {
            latency: 0.0,
            overhead: 0.0,
            overhead_per_byte: 0.0,
            gap: 0.0,
            gap_per_byte: 0.0,
            eager_limit: NO_EAGER_LIMIT,
            rendezvous_factor: 1.0,
            duplex_factor: 1.0,
            burst: 0,
        };
        let compute = Compute { operation: 0.0, copy_per_byte: 0.0, reduce_per_byte: 0.0 };
        Self { network: free, local: free, compute, ..Self::default() }
    }

    /// Reads a machine file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        settings::read(path.as_ref(), "machine", FORMAT_VERSION, Self::from_table)
    }

    /// What the file leaves out keeps its default.
    pub(super) fn from_table(mut given: toml::Table, text: &str) -> Result<Self, String> {
        if given.is_empty() {
            return Err("it is empty".to_owned());
        }
        given.remove("version");
        let topology = given.remove("topology").map(|_| Topology::from_toml(text)).transpose()?;
        let defaults = if topology.is_some() { Self::without_costs() } else { Self::default() };
        let mut table = toml::Table::try_from(defaults).map_err(|cause| cause.to_string())?;
        for (key, value) in given {
            match (table.get_mut(&key), value) {
                (Some(toml::Value::Table(section)), toml::Value::Table(entries)) => section.extend(entries),
                (_, value) => drop(table.insert(key, value)),
            }
        }
        let machine: Self = table.try_into().map_err(|cause: toml::de::Error| cause.to_string())?;
        machine.validate().map(|()| Self { topology, ..machine })
    }

    fn validate(&self) -> Result<(), String> {
        let of_link = |link: &Link| {
            [
                link.latency,
                link.overhead,
                link.overhead_per_byte,
                link.gap,
                link.gap_per_byte,
                link.rendezvous_factor,
                link.duplex_factor,
            ]
        };
        let compute = [self.compute.operation, self.compute.copy_per_byte, self.compute.reduce_per_byte];
        let sections: [(_, &[f64]); 3] =
            [("network", &of_link(&self.network)), ("local", &of_link(&self.local)), ("compute", &compute)];
        for (section, times) in sections {
            if let Some(time) = times.iter().find(|time| !(0.0..=1e15).contains(*time)) {
                return Err(format!("[{section}] has a time of {time}, but times are from 0 to 1e15 nanoseconds"));
            }
        }
        // Kernels are chosen by the ratios of their costs, so none may be zero.
        for (section, costs) in [("cpu", &self.cpu), ("gpu", &self.gpu)] {
            if let Some((key, time)) = costs.entries().into_iter().find(|(_, time)| !(1e-9..=1e15).contains(time)) {
                return Err(format!(
                    "[{section}] has {key} = {time}, but these costs are from 1e-9 to 1e15 nanoseconds"
                ));
            }
        }
        if self.hosts.is_empty() { Err("`hosts` is empty".to_owned()) } else { Ok(()) }
    }

    /// Writes a machine file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let body = self.to_toml().map_err(|cause| Error::failed(format!("cannot describe the machine: {cause}")))?;
        let text = format!("# A goalc machine. Times are in nanoseconds.\nversion = {FORMAT_VERSION}\n{body}");
        files::write_atomically(path.as_ref(), |file| std::io::Write::write_all(file, text.as_bytes()))
    }

    /// With a topology, only the costs that a reader would not assume are written.
    pub(super) fn to_toml(&self) -> Result<String, toml::ser::Error> {
        let Some(topology) = &self.topology else { return toml::to_string(self) };
        let assumed = toml::Table::try_from(Self::without_costs())?;
        let mut costs = toml::Table::try_from(Self { topology: None, ..self.clone() })?;
        costs.retain(|key, value| assumed.get(key) != Some(value));
        Ok(format!("{}\n{}", toml::to_string(&costs)?, topology.to_toml()))
    }

    /// Refuses a rank count other than that of the topology, if there is one.
    #[doc(hidden)]
    pub fn ensure_ranks(&self, ranks: usize) -> Result<()> {
        self.topology.as_ref().map_or(Ok(()), |topology| topology.ensure_ranks(ranks))
    }

    /// Where the ranks of a job of that size are.
    pub fn placement(&self, ranks: usize) -> Hosts {
        let pattern = Hosts::new(self.hosts.iter().copied().chain(self.hosts.is_empty().then_some(0)));
        let period = pattern.num_ranks();
        Hosts::new((0..ranks).map(|rank| rank / period * pattern.num_hosts() + pattern.host(rank % period)))
    }

    /// The costs of the tensor kernels.
    #[doc(hidden)]
    pub fn device_costs(&self) -> DeviceCosts {
        DeviceCosts { cpu: self.cpu, gpu: self.gpu }
    }

    /// The same machine with its ranks elsewhere. A topology for another rank count is dropped.
    #[doc(hidden)]
    pub fn placed(&self, hosts: &Hosts) -> Self {
        let topology = self.topology.clone().filter(|topology| topology.num_ranks() == hosts.num_ranks());
        Self { hosts: (0..hosts.num_ranks()).map(|rank| hosts.host(rank)).collect(), topology, ..self.clone() }
    }

    /// A machine without a topology whose network is like this one's, for the cost formulas that know no wiring. Its
    /// links are as the worst route from rank 0.
    #[doc(hidden)]
    pub fn uniform(&self) -> Self {
        let Some(topology) = &self.topology else { return self.clone() };
        let mut uniform = Self { topology: None, ..self.clone() };
        let usual = Self::default();
        let distances = &topology.distances(0, |_| true)[..topology.num_ranks()];
        let slowest = distances.iter().map(|distance| distance.rate).fold(f64::INFINITY, f64::min);
        let farthest = distances.iter().zip(0..).max_by_key(|(distance, _)| distance.links).map_or(0, |(_, rank)| rank);
        let latency = Router::new(topology).route(0, farthest).latency;
        for (link, usual) in [(&mut uniform.network, usual.network), (&mut uniform.local, usual.local)] {
            link.latency += latency;
            link.gap_per_byte = link.gap_per_byte.max(1.0 / slowest);
            // A file need not state these, but a real message has them, and segments are chosen by them.
            if link.eager_limit == NO_EAGER_LIMIT {
                link.eager_limit = usual.eager_limit;
                link.rendezvous_factor = link.rendezvous_factor.max(usual.rendezvous_factor);
            }
        }
        uniform
    }

    /// Whether nothing but their hosts tells its ranks apart.
    pub(crate) fn treats_ranks_alike(&self) -> bool {
        self.topology.is_none() && self.slowdowns.is_empty()
    }

    pub(super) fn slowdown(&self, rank: u32) -> f64 {
        self.slowdowns.get(rank as usize).copied().unwrap_or(1.0)
    }

    pub(crate) fn link(&self, hosts: &Hosts, from: u32, to: u32) -> &Link {
        if hosts.host(from as usize) == hosts.host(to as usize) { &self.local } else { &self.network }
    }

    /// Processor time for packing or unpacking a region, beyond what a contiguous one takes.
    pub(crate) fn packing(&self, schedule: &Schedule, region: Region) -> f64 {
        let Some(layout) = schedule.layouts.get(region) else { return 0.0 };
        let run = match layout.axes.last() {
            Some(&Axis::Strided { count, stride: 1 }) => count,
            // Tiles use whole lines.
            _ if layout.transposed_axis().is_some() => CACHE_LINE_BYTES,
            _ => 1,
        };
        let lines = region.len().div_ceil(run).saturating_mul(CACHE_LINE_BYTES);
        self.compute.copy_per_byte * schedule.bytes(region).max(lines) as f64
    }

    /// Processor time of a local operation. Messages take none of it.
    #[doc(hidden)]
    pub fn work(&self, schedule: &Schedule, action: &Action) -> f64 {
        let Compute { operation, copy_per_byte, reduce_per_byte } = self.compute;
        let bytes = |region| schedule.bytes(region) as f64;
        let packing = || action.accesses().iter().map(|&(_, region)| self.packing(schedule, region)).sum::<f64>();
        match action {
            Action::Send(_) | Action::Recv(_) => 0.0,
            Action::Copy { to, .. } => operation + copy_per_byte * bytes(*to) + packing(),
            Action::Reduce(reduce) => operation + reduce_per_byte * bytes(reduce.into) + packing(),
            Action::Exec(exec) => match (exec.cost, (exec.kernel == Gemm::NAME).then(|| Gemm::of(schedule, exec))) {
                (Some(cost), _) => cost as f64,
                (None, Some(Ok(gemm))) => operation + self.cpu.gemm_multiply_add * gemm.multiply_adds(),
                _ => operation + reduce_per_byte * action.accesses().iter().map(|access| bytes(access.1)).sum::<f64>(),
            },
            Action::Calc { nanoseconds, .. } => *nanoseconds as f64,
        }
    }
}
