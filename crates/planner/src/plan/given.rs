//! Plans that follow a path and a slicing given from outside, as the network planner makes them.

use goalc_base::{Error, Result};
use goalc_tensor::Label;
use hashbrown::HashMap;

use super::cost::{self, Prices};
use super::estimate::{self, Estimate};
use super::order::along;
use super::pieces::{Cut, Group};
use super::sequence::{StageSequence, StageSequencer};
use super::settings::Settings;
use super::stage::Loop;
use super::steps::Plan;
use crate::ir::builder::rewrite_in_order;
use crate::ir::graph::{Graph, NodeId, Op};

/// Slices are counted in 64 bits.
const MAX_SLICED: usize = 63;

impl Plan {
    /// `source` is one product of inputs, and `sliced` are labels of that product. `checksum` is the program's.
    #[doc(hidden)]
    pub fn along(
        source: &Graph,
        checksum: u32,
        path: &[[usize; 2]],
        sliced: &[Label],
        inputs: &HashMap<String, Estimate>,
        settings: Settings,
    ) -> Result<Self> {
        if sliced.len() > MAX_SLICED {
            return Err(Error::rejected(format!("a plan that runs slices at most {MAX_SLICED} labels")));
        }
        // A label is sliced at the last step that has it. Steps are numbered as they are added, after the inputs.
        let mut anchors: HashMap<Label, (NodeId, Label)> = HashMap::new();
        let graph = rewrite_in_order(source, |builder, id, operands, _| match source[id].op {
            Op::Product if operands.len() > 1 => along(builder, &source[id], operands, path, |step, labels| {
                anchors.extend(labels.iter().zip(0..).map(|(&label, own)| (label, (step.node, own))));
            }),
            _ => builder.copy(&source[id], operands),
        });
        let estimates = estimate::of_graph(&graph, &|name| inputs[name].clone());
        let cut = |label: &Label| {
            let &(node, own) = anchors.get(label)?;
            let range = Loop { extent: graph[node].extents[own as usize], block: 1 };
            (range.extent > 1).then(|| Cut { anchors: vec![Some((node, own))], range })
        };
        let cuts: Vec<Cut> = sliced.iter().filter_map(cut).collect();
        let sequence = if cuts.is_empty() {
            StageSequencer::new(&graph, &estimates, Prices::new(settings), settings.budget()).unfused()
        } else {
            let available: Vec<bool> = graph.nodes.iter().map(|node| node.is_input()).collect();
            let mut fused: Vec<NodeId> = graph.ids().filter(|&id| !available[id]).collect();
            let (roots, needs) = (Vec::from_iter(fused.pop()), vec![Vec::new(); available.len()]);
            let (graph, estimates, prices) = (&graph, &estimates[..], Prices::new(settings));
            let group =
                Group { graph, estimates, needs: &needs, terms: &[], prices, available: &available, roots, fused };
            let stage = group.stage(&cuts, -1.0).expect("a tree has one piece of each node").stage;
            let held: f64 =
                graph.ids().filter(|&id| available[id]).map(|id| cost::held(&graph[id], &estimates[id])).sum();
            StageSequence { peak: held + stage.bytes, cost: prices.of_stage(&stage), stages: vec![stage] }
        };
        let plan = Self::from_parts(checksum, graph, None, estimates, sequence, settings);
        settings.memory.map_or(Ok(plan.clone()), |limit| plan.within(limit, settings.peers))
    }
}
