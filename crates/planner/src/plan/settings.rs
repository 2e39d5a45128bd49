//! The options that a plan is made for, and the memory that they leave for tensors. Saved plans hold them.

use goalc_base::costs::DeviceCosts;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use crate::network::Objective;

/// The bytes that plans leave for the process itself: its code, its threads and their small buffers.
const PROCESS_BYTES: f64 = 24e6;
/// The share of memory that plans leave for what the allocator wastes.
const ALLOCATOR_SHARE: f64 = 1.0 / 32.0;
/// Of a small limit, no more than this share is kept back for those two.
const MOST_KEPT_BACK: f64 = 0.25;

/// What a plan is made for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The user's limit, which is a promise.
    pub memory: Option<u64>,
    /// How many more ranks share the work, each under that limit.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub peers: usize,
    /// What the machine has, which is a goal when there is no limit.
    pub machine: u64,
    pub fuse: bool,
    pub objective: Objective,
    /// The most entries that any intermediate result may hold at once.
    pub max_elements: Option<u64>,
    /// For the search in products of many operands.
    pub seed: u64,
    /// The factor by which a sparse piece may exceed its estimate. It rises when a run has run out of memory.
    pub caution: f64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_gpu: bool,
    /// Whether inputs are cut into tiles, by their blocks and their symmetry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tiles: bool,
    /// Whether every chain of elementwise work on sparse tensors becomes one sweep, and not only those that must.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sweeps: bool,
    /// The bytes of the inputs that are copied for that, which their owner still holds.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub originals: u64,
    /// Whether the distributive law may not be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_written: bool,
    /// They belong to the machine, so a saved plan does not hold them.
    #[serde(skip)]
    pub costs: DeviceCosts,
    /// Likewise, the ranks if there are several.
    #[serde(skip)]
    pub cluster: Option<Cluster>,
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

impl Settings {
    /// The share of each of several ranks' memory that plans may fill. The rest is for what is in transit.
    pub const PLANNED_SHARE: f64 = 0.45;
    /// The factor by which a sparse piece may exceed its estimate in a first plan.
    pub const USUAL_CAUTION: f64 = 2.0;

    /// The bytes that tensors and workspace may take, on all ranks together.
    pub fn budget(&self) -> f64 {
        self.own_budget() * self.pooled()
    }

    /// The share of one rank's limit that all ranks together may fill with tensors.
    pub(super) fn pooled(&self) -> f64 {
        if self.peers > 0 { Self::PLANNED_SHARE * (self.peers + 1) as f64 } else { 1.0 }
    }

    /// The bytes past which a run is stopped, on all ranks together.
    pub fn ceiling(&self) -> Option<u64> {
        self.memory.map(|limit| (limit as f64 * self.pooled()) as u64)
    }

    /// What one rank may fill. The rest is for the process, its allocator and the originals of inputs.
    pub fn own_budget(&self) -> f64 {
        let limit = self.memory.unwrap_or(self.machine) as f64;
        limit - (PROCESS_BYTES + ALLOCATOR_SHARE * limit).min(MOST_KEPT_BACK * limit) - self.originals as f64
    }

    /// The bytes that all ranks have together, with nothing kept back.
    pub(super) fn capacity(&self) -> f64 {
        self.memory.map_or(self.machine as f64, |limit| limit as f64 * (self.peers + 1) as f64)
    }

    /// The same settings on a machine where memory is no concern.
    pub(super) fn without_limit(&self) -> Self {
        Self { memory: None, peers: 0, machine: u64::MAX, caution: Self::USUAL_CAUTION, ..*self }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            memory: None,
            peers: 0,
            machine: 0,
            fuse: true,
            objective: Objective::Time,
            max_elements: None,
            seed: 0,
            caution: Self::USUAL_CAUTION,
            for_gpu: false,
            tiles: false,
            sweeps: false,
            originals: 0,
            as_written: false,
            costs: DeviceCosts::default(),
            cluster: None,
        }
    }
}
