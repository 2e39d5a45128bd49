//! A program as a graph of tensor operations. The same form holds it before and after planning.

use std::ops::Index;
use std::sync::Arc;

use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::{Reduction, Sweep};
use goalc_tensor::{DType, Function, Label, Symmetry};
use serde::{Deserialize, Serialize};

use super::number::Number;

/// A node's position. Operands always come before their users.
pub type NodeId = usize;

/// The values of a tensor that a program spells out.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Literal {
    /// One value everywhere.
    Filled(Number),
    /// Every element, the last index fastest.
    Listed(Vec<Number>),
    /// One where the first index is the position of the others, the last fastest. A product with it reshapes.
    Identity,
    /// The vector 0, 1, 2 and so on, which is what an index stands for in a comparison.
    Positions,
    /// The scalar `1j`.
    ImaginaryUnit,
}

/// How a gather was written, for the error about a position that is out of range.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gather {
    pub source: String,
    pub positions: String,
    /// The index of each mode of the positions.
    pub indices: Vec<String>,
}

/// Only products and sweeps reduce over labels. The other operations are elementwise, and repeat an operand along labels
/// that it lacks.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    /// A named tensor, with an index name for each mode to show in explanations.
    Input {
        name: String,
        indices: Vec<String>,
        /// What the program declares. Each run checks it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        symmetry: Option<Symmetry>,
    },
    Constant(Literal),
    /// The block of the operand that starts at these positions.
    Window(Vec<u64>),
    /// An einsum. After planning it has one operand or two.
    Product,
    /// A product computed in one pass over the entries of its first operand.
    Fused,
    /// A sum with a coefficient for each operand.
    Sum(Vec<Number>),
    Divide,
    /// A function of the first operand. With a second, the result is zero wherever that one is.
    Apply(Function),
    /// One where a comparison of the two operands holds, and zero elsewhere.
    Compare(Comparison),
    /// The same for one operand and a number. Here the planner can see whether zeros stay zeros.
    CompareTo(Comparison, Number),
    /// A formula of the operands at each point, reduced over the labels that the result lacks.
    Sweep(Sweep),
    /// Ones where the last index is what the operand holds at the others. For a gather, it must be within the extent.
    OneHot(Option<Gather>),
}

impl Op {
    pub fn is_product(&self) -> bool {
        matches!(self, Self::Product | Self::Fused)
    }

    /// Whether it gives a mode an extent that its operand lacks. It is then computed whole, from a whole operand.
    pub fn changes_extents(&self) -> bool {
        matches!(self, Self::Window(_) | Self::OneHot(_))
    }

    /// Whether its result is the sum of those for any parts of the labels that it reduces over.
    pub fn is_additive(&self) -> bool {
        !matches!(self, Self::Sweep(sweep) if sweep.reduction != Reduction::Sum)
    }

    /// Whether it is a comparison that holds where its operands are zero, so that its result is dense.
    pub fn holds_at_zero(&self) -> bool {
        match *self {
            Self::Compare(comparison) => comparison.holds(0.0, 0.0),
            Self::CompareTo(comparison, number) => comparison.holds(0.0, number.to_f64()),
            _ => false,
        }
    }

    /// The opposite of a comparison.
    pub fn negated(&self) -> Option<Self> {
        match *self {
            Self::Compare(comparison) => Some(Self::Compare(comparison.negated())),
            Self::CompareTo(comparison, number) => Some(Self::CompareTo(comparison.negated(), number)),
            _ => None,
        }
    }
}

/// A node with a label for each of its modes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Operand {
    pub node: NodeId,
    pub labels: Vec<Label>,
}

impl Operand {
    /// Label `l` becomes `labels[l]`.
    pub fn relabel(&self, labels: &[Label]) -> Self {
        Self { node: self.node, labels: self.labels.iter().map(|&label| labels[label as usize]).collect() }
    }
}

/// The distinct labels of some operands, in order of appearance.
pub fn labels_of<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> Vec<Label> {
    let mut seen = hashbrown::HashSet::new();
    operands.into_iter().flat_map(|operand| &operand.labels).copied().filter(|&label| seen.insert(label)).collect()
}

/// One operation. Its labels count from 0: first the modes of the result, then those that are summed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Operand>,
    /// The number of modes of the result.
    pub order: usize,
    /// The extent of each label.
    pub extents: Vec<u64>,
    pub dtype: DType,
    /// Whether the result's small entries are discarded.
    pub drops: bool,
}

impl Node {
    pub fn shape(&self) -> &[u64] {
        &self.extents[..self.order]
    }

    /// The labels of the result.
    pub fn modes(&self) -> Vec<Label> {
        (0..self.order as Label).collect()
    }

    /// The elements of the result, zeros included.
    pub fn elements(&self) -> f64 {
        self.shape().iter().map(|&extent| extent as f64).product()
    }

    /// The type to which operands of these types are converted. It is the node's own, except that functions and
    /// comparisons take their arguments as they are.
    pub fn operand_type(&self, operands: impl IntoIterator<Item = DType>) -> DType {
        match self.op {
            Op::Apply(_) | Op::Compare(_) | Op::CompareTo(..) => operands.into_iter().next().unwrap_or(self.dtype),
            _ => self.dtype,
        }
    }

    pub fn is_input(&self) -> bool {
        matches!(self.op, Op::Input { .. })
    }
}

/// Where in a program's text a node comes from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// That of its statement, or 0 if it is not known.
    pub line: u32,
    /// The index that each of its labels was written as, where that is known.
    pub indices: Vec<Option<Arc<str>>>,
}

/// The nodes in an order in which they can be computed, and which of them are results.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The statement that each node is the value of, if any.
    pub names: Vec<Option<String>>,
    /// An output's labels say where each of the node's modes goes.
    pub outputs: Vec<(String, Operand)>,
    /// For each node, if the graph has any. They are only shown, so a program's checksum leaves them out.
    #[serde(skip)]
    pub origins: Vec<Origin>,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}

impl Graph {
    pub fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len()
    }

    /// How often each node is an operand or an output.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        let operands = self.nodes.iter().flat_map(|node| &node.operands);
        operands.chain(self.outputs.iter().map(|(_, output)| output)).for_each(|operand| uses[operand.node] += 1);
        uses
    }

    /// For each node, whether it is an output.
    pub fn is_output(&self) -> Vec<bool> {
        let mut flags = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|(_, output)| flags[output.node] = true);
        flags
    }

    /// The name of an input or statement, or else the node's number.
    pub fn name(&self, node: NodeId) -> String {
        match (&self[node].op, &self.names[node]) {
            (Op::Input { name, .. }, _) | (_, Some(name)) => name.clone(),
            _ => format!("%{node}"),
        }
    }

    /// A name for each label of each node, as its statement has it, or else as its operands do.
    pub fn index_names(&self) -> Vec<Vec<String>> {
        let mut names: Vec<Vec<String>> = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            let mut own = match &node.op {
                Op::Input { indices, .. } => indices.clone(),
                Op::Constant(_) => (0..node.order).map(|mode| format!("c{mode}")).collect(),
                _ => vec![String::new(); node.extents.len()],
            };
            let written = self.origins.get(id).into_iter().flat_map(|origin| origin.indices.iter().enumerate());
            for (label, index) in written.filter_map(|(label, index)| Some((label, index.as_ref()?))) {
                if own.get(label).is_some_and(String::is_empty) {
                    own[label] = index.to_string();
                }
            }
            for Operand { node: operand, labels } in &node.operands {
                for (mode, &label) in labels.iter().enumerate() {
                    if own[label as usize].is_empty() {
                        let mut name = names[*operand][mode].trim_end_matches('\'').to_owned();
                        while own.contains(&name) {
                            name.push('\'');
                        }
                        own[label as usize] = name;
                    }
                }
            }
            own.iter_mut().filter(|name| name.is_empty()).for_each(|name| name.push('@'));
            names.push(own);
        }
        names
    }

    /// Keeps what the outputs need: inputs first, then depth first, taking the operands of lowest `rank` first.
    pub fn reachable(&self, rank: impl Fn(NodeId) -> u64) -> Self {
        let (mut order, mut seen) = (Vec::new(), vec![false; self.nodes.len()]);
        let mut stack: Vec<_> = self.outputs.iter().rev().map(|(_, output)| (output.node, false)).collect();
        while let Some((node, finished)) = stack.pop() {
            if finished {
                order.push(node);
            } else if !std::mem::replace(&mut seen[node], true) {
                let mut operands: Vec<NodeId> = self[node].operands.iter().map(|operand| operand.node).collect();
                operands.sort_by_key(|&operand| rank(operand));
                stack.push((node, true));
                stack.extend(operands.into_iter().rev().map(|operand| (operand, false)));
            }
        }
        order.sort_by_key(|&node| !self[node].is_input());
        let mut numbers = vec![0; self.nodes.len()];
        order.iter().enumerate().for_each(|(number, &node)| numbers[node] = number);
        let mut graph = Self {
            nodes: order.iter().map(|&node| self[node].clone()).collect(),
            names: order.iter().map(|&node| self.names[node].clone()).collect(),
            outputs: self.outputs.clone(),
            origins: order.iter().map(|&node| self.origins.get(node).cloned().unwrap_or_default()).collect(),
        };
        let operands = graph.nodes.iter_mut().flat_map(|node| &mut node.operands);
        for operand in operands.chain(graph.outputs.iter_mut().map(|(_, output)| output)) {
            operand.node = numbers[operand.node];
        }
        graph
    }
}
