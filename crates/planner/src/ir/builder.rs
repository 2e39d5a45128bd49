//! Builds graphs in a canonical form, so that an expression that occurs twice is one node.
//!
//! The method is hash-consing. A node's operands are sorted where their order does not matter, its labels are numbered
//! by first appearance, and the result is looked up in a table. Lowering and every rewrite of the planner use it.

use goalc_tensor::{DType, Label};
use hashbrown::HashMap;

use super::graph::{Graph, Literal, Node, NodeId, Op, Operand, Origin, labels_of};
use super::number::Number;

/// A graph under construction.
#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// The position of each node so far.
    known: HashMap<Node, NodeId>,
    /// For each node that has no origin yet, the caller's label for each of its own.
    unattributed: Vec<Vec<Label>>,
}

impl Builder {
    fn intern(&mut self, node: Node, labels: &[Label]) -> NodeId {
        *self.known.entry(node).or_insert_with_key(|node| {
            self.unattributed.push(labels.to_vec());
            self.graph.nodes.push(node.clone());
            self.graph.names.push(None);
            self.graph.nodes.len() - 1
        })
    }

    /// A node whose shape does not follow from its operands: an input, a constant, a window or a one-hot tensor.
    pub fn shaped(&mut self, op: Op, operands: Vec<Operand>, shape: &[u64], dtype: DType) -> Operand {
        let node = Node { op, operands, order: shape.len(), extents: shape.to_vec(), dtype, drops: false };
        Operand { labels: node.modes(), node: self.intern(node, &[]) }
    }

    /// A scalar.
    pub fn constant(&mut self, value: Number, dtype: DType) -> Operand {
        self.shaped(Op::Constant(Literal::Filled(value.for_type(dtype))), Vec::new(), &[], dtype)
    }

    /// Adds an operation. The result has the labels of `kept` that some operand has, in an order of the builder's choosing.
    pub fn add(&mut self, op: Op, operands: Vec<Operand>, kept: &[Label], dtype: DType, drops: bool) -> Operand {
        if let (Op::Product, [only], false) = (&op, &operands[..], drops)
            && self.graph[only.node].dtype == dtype
            && labels_of([only]).iter().filter(|label| kept.contains(label)).count() == only.labels.len()
        {
            return only.clone();
        }
        let (mut node, labels) = self.canonical(op, operands, kept, dtype);
        node.drops = drops;
        let modes = labels[..node.order].to_vec();
        Operand { node: self.intern(node, &labels), labels: modes }
    }

    /// A product that sums over the labels that `kept` lacks.
    pub fn product(&mut self, operands: Vec<Operand>, kept: &[Label], dtype: DType) -> Operand {
        self.add(Op::Product, operands, kept, dtype, false)
    }

    /// An operation that sums over nothing: the result has every label of its operands.
    pub fn elementwise(&mut self, op: Op, operands: Vec<Operand>, dtype: DType) -> Operand {
        let labels = labels_of(&operands);
        self.add(op, operands, &labels, dtype, false)
    }

    /// A value in another type. Products convert their operands, so this is a product of one.
    pub fn converted(&mut self, value: Operand, dtype: DType) -> Operand {
        self.elementwise(Op::Product, vec![value], dtype)
    }

    /// What `add` would return, if that node exists already.
    pub fn find(&self, op: Op, operands: Vec<Operand>, kept: &[Label], dtype: DType) -> Option<Operand> {
        let (node, labels) = self.canonical(op, operands, kept, dtype);
        self.known.get(&node).map(|&found| Operand { node: found, labels: labels[..node.order].to_vec() })
    }

    /// Gives a node the name of its statement, unless it has one.
    pub fn name(&mut self, node: NodeId, name: &str) {
        self.graph.names[node].get_or_insert_with(|| name.to_owned());
    }

    /// Says where the nodes come from that have been added since this was last called, in the caller's labels.
    pub fn attribute(&mut self, origin: &Origin) {
        let index = |label: Label| origin.indices.get(label as usize)?.clone();
        let own = |labels: Vec<Label>| Origin { line: origin.line, indices: labels.into_iter().map(index).collect() };
        self.graph.origins.extend(self.unattributed.drain(..).map(own));
    }

    /// A node in canonical form, and the caller's label for each of its own.
    fn canonical(&self, op: Op, mut operands: Vec<Operand>, kept: &[Label], dtype: DType) -> (Node, Vec<Label>) {
        match op {
            Op::Product => operands.sort_by_key(|operand| operand.node),
            Op::Fused => operands[1..].sort_by_key(|operand| operand.node),
            _ => {}
        }
        let written = self.numbered(op.clone(), &operands, kept, dtype);
        // Sorting does not order a tensor times itself, so both orders are numbered and the lesser is taken.
        if op == Op::Product && operands.len() == 2 && operands[0].node == operands[1].node {
            operands.reverse();
            let swapped = self.numbered(op, &operands, kept, dtype);
            if swapped.0.operands < written.0.operands {
                return swapped;
            }
        }
        written
    }

    /// As [`Builder::canonical`], for operands in the given order.
    fn numbered(&self, op: Op, operands: &[Operand], kept: &[Label], dtype: DType) -> (Node, Vec<Label>) {
        let (modes, summed): (Vec<Label>, Vec<Label>) = labels_of(operands).iter().partition(|l| kept.contains(l));
        let numbers: HashMap<Label, Label> = modes.iter().chain(&summed).copied().zip(0..).collect();
        let mut extents = vec![0; numbers.len()];
        let renumber = |Operand { node, labels }: &Operand| {
            let labels: Vec<Label> = labels.iter().map(|label| numbers[label]).collect();
            labels.iter().zip(self.graph[*node].shape()).for_each(|(&label, &extent)| extents[label as usize] = extent);
            Operand { node: *node, labels }
        };
        let operands = operands.iter().map(renumber).collect();
        (Node { op, operands, order: modes.len(), extents, dtype, drops: false }, [modes, summed].concat())
    }

    /// Adds `node` as it is, but for its operands.
    pub fn copy(&mut self, node: &Node, operands: Vec<Operand>) -> Operand {
        match &node.op {
            Op::Input { .. } | Op::Constant(_) | Op::OneHot(_) => {
                self.shaped(node.op.clone(), operands, node.shape(), node.dtype)
            }
            Op::Window(starts) => {
                // A window keeps its operand's mode order, which may have changed.
                let Operand { node: whole, labels } = &operands[0];
                let permuted = |values: &[u64]| labels.iter().map(|&label| values[label as usize]).collect::<Vec<_>>();
                let whole = vec![Operand { node: *whole, labels: node.modes() }];
                self.shaped(Op::Window(permuted(starts)), whole, &permuted(node.shape()), node.dtype).relabel(labels)
            }
            op => self.add(op.clone(), operands, &node.modes(), node.dtype, node.drops),
        }
    }
}

/// Builds a new graph node by node.
///
/// `replace` gets an old node, its operands in the new graph and the values of all earlier nodes.
/// It returns the node's value under the old node's labels.
pub fn rewrite(graph: &Graph, replace: impl FnMut(&mut Builder, NodeId, Vec<Operand>, &[Operand]) -> Operand) -> Graph {
    rewrite_in_order(graph, replace).reachable(|_| 0)
}

/// [`rewrite`], leaving the nodes as they were added.
pub fn rewrite_in_order(
    graph: &Graph,
    mut replace: impl FnMut(&mut Builder, NodeId, Vec<Operand>, &[Operand]) -> Operand,
) -> Graph {
    let (mut builder, mut values) = (Builder::default(), Vec::<Operand>::new());
    let translate = |values: &[Operand], old: &Operand| values[old.node].relabel(&old.labels);
    for id in graph.ids() {
        let operands = graph[id].operands.iter().map(|operand| translate(&values, operand)).collect();
        let value = replace(&mut builder, id, operands, &values);
        graph.names[id].iter().for_each(|name| builder.name(value.node, name));
        builder.attribute(graph.origins.get(id).unwrap_or(&Origin::default()));
        values.push(value);
    }
    builder.graph.outputs = graph.outputs.iter().map(|(name, old)| (name.clone(), translate(&values, old))).collect();
    builder.graph
}
