//! What the two descriptions of a host's GPUs share. Each GPU is a rank.
//!
//! PCIe is included only if NVLinks do not join all GPUs. Otherwise it would offer routes with fewer links, which no
//! library takes.

use goalc_base::Result;
use petgraph::unionfind::UnionFind;

use super::wiring::{Kind, Wiring, switch};
use crate::model::topology::Vertex;

pub(super) const NVLINK: Kind = ("nvlink", "one NVLink");
pub(super) const PCIE: Kind = ("pcie", "a PCIe link");
pub(super) const SOCKET: Kind = ("socket", "the link between processors");

/// The most GPUs in one description: above today's largest NVLink domains.
pub(super) const MAX_GPUS: usize = 1024;

/// NVLinks from a GPU to another or, without one, to the NVSwitches, which act as one.
pub(super) struct Bundle {
    pub line: usize,
    pub gpu: usize,
    pub peer: Option<usize>,
    pub count: u32,
}

/// Adds the NVLinks, and says whether they join all GPUs.
pub(super) fn add_nvlinks(gpus: usize, bundles: &[Bundle], wiring: &mut Wiring) -> Result<bool> {
    let mut joined = UnionFind::<usize>::new(gpus + 1);
    for &Bundle { line, gpu, peer, count } in bundles {
        let other = peer.map_or_else(|| switch("nvswitch"), Vertex::Rank);
        wiring.link(line, Vertex::Rank(gpu), other, f64::from(count) * wiring.rate(NVLINK)?)?;
        joined.union(gpu, peer.unwrap_or(gpus));
    }
    Ok(!bundles.is_empty() && (0..gpus).all(|gpu| joined.equiv(0, gpu)))
}
