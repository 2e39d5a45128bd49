//! One plan for inputs of other extents, so that small batches of changing shapes are not each planned.
//!
//! If a program names no extent, each one in its plan is that of some input's mode. Replacing them by value then gives
//! the plan of the same steps for the new inputs.

use std::sync::Arc;

use super::{Plan, Steps};
use crate::ir::graph::Op;

/// Steps are chosen for extents within some range, such as the positions that single precision holds exactly. No such
/// range ends among these. For longer modes, planning takes a small part of a run.
const REPLACEABLE: std::ops::Range<u64> = 2..1 << 20;

impl Plan {
    /// The same steps for inputs of these shapes. The plan must be for a program that [names no
    /// extent](crate::Program::names_extents), or for its gradient. `None` if it has loops, tiles or a memory limit, or
    /// if modes that had one extent no longer do.
    #[doc(hidden)]
    pub fn refitted<'a>(&self, shape_of: &dyn Fn(&str) -> Option<&'a [u64]>) -> Option<Self> {
        let mut pairs: Vec<(u64, u64)> = Vec::new();
        for node in &self.0.graph.nodes {
            if let Op::Input { name, .. } = &node.op {
                let shape = shape_of(name).filter(|shape| shape.len() == node.order)?;
                pairs.extend(node.shape().iter().copied().zip(shape.iter().copied()));
            }
        }
        if pairs.iter().all(|(old, new)| old == new) {
            return Some(self.clone());
        }
        let replaced = |extent: u64| pairs.iter().find(|pair| pair.0 == extent).map(|pair| pair.1);
        let suits = |&(old, new): &(u64, u64)| {
            replaced(old) == Some(new) && (old == new || REPLACEABLE.contains(&old) && REPLACEABLE.contains(&new))
        };
        let Steps { stages, settings, .. } = &*self.0;
        let is_plain =
            stages.iter().all(|stage| stage.loops.is_empty()) && !settings.tiles && settings.memory.is_none();
        if !is_plain || !pairs.iter().all(suits) {
            return None;
        }
        let mut steps = (*self.0).clone();
        for node in [&mut steps.graph].into_iter().chain(&mut steps.written).flat_map(|graph| &mut graph.nodes) {
            // A window rests on which of two extents is the longer.
            if matches!(node.op, Op::Window(_)) {
                return None;
            }
            for extent in &mut node.extents {
                *extent = replaced(*extent)?;
            }
        }
        Some(Self(Arc::new(steps)))
    }
}
