//! Writes each operation of the tensor IR as `linalg.generic` operations, in forms that the stock sparsifier compiles.
//!
//! Every step's result is freed by name, so MLIR must not be able to fold a step into an operand or a constant. No body
//! that is written here changes nothing, and constants reach steps only as copies, which MLIR does not look into.

use goalc_base::{Error, Result};
use goalc_engine::engine::tensor_of;
use goalc_planner::ir::graph::{Literal, Node, Op, Operand, labels_of};
use goalc_planner::ir::number::Number;
use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::Reduction;
use goalc_tensor::{DType, Function, Label};

use super::emitter::{
    Emitter, Held, Labelled, Target, TensorType, constant, element, identifier, joined, literal, loops_for,
};
use super::scalar::{self, arithmetic};

#[derive(Default)]
pub(super) struct Exporter {
    pub emitter: Emitter,
    /// Each node's tensor, with the node's mode for each dimension.
    pub values: Vec<Labelled>,
}

impl Exporter {
    /// Writes one node. Its dimensions are the modes `out`, unless the result says otherwise.
    pub fn step(&mut self, node: &Node, out: Vec<Label>, sparse: bool) -> Result<Labelled> {
        if node.drops {
            return Err(Error::usage("a plan that drops small entries cannot be exported"));
        }
        let mut operands: Vec<Labelled> = node.operands.iter().map(|operand| self.operand(operand, node)).collect();
        let (shape, dtype) = (node.shape().to_vec(), node.dtype);
        let own = TensorType { shape, dtype, levels: sparse.then(|| (0..node.order).collect()) };
        let held = match &node.op {
            Op::Input { name, .. } => {
                return Ok((Held { name: format!("%{}", identifier(name)), kind: own }, node.modes()));
            }
            Op::Constant(values) => return Ok((self.constant(values, own)?, node.modes())),
            Op::Window(starts) => return Ok(self.window(operands.remove(0), starts, node)),
            Op::Product | Op::Fused => self.product(operands, node, &out, sparse),
            Op::Sum(coefficients) => self.sum(coefficients.iter().copied().zip(operands).collect(), node, &out, sparse),
            Op::Divide => self.quotient([operands.remove(0), operands.remove(0)], node, &out, sparse),
            Op::Compare(comparison) => self.compare(*comparison, &operands, node, &out),
            Op::CompareTo(comparison, number) => return self.compare_to(*comparison, &operands[0], *number, node),
            Op::OneHot(_) => return Err(Error::rejected("a gather or a scatter cannot be exported")),
            Op::Sweep(sweep) => {
                let is_reduction = sweep.reduction != Reduction::Sum;
                let what = if is_reduction { sweep.reduction.name() } else { "a power or a function of two arguments" };
                return Err(Error::rejected(format!("{what} cannot be exported")));
            }
            Op::Apply(function) => {
                operands[0] = self.apply(*function, &operands[0], node)?;
                if operands.len() == 1 {
                    return Ok(operands.remove(0));
                }
                self.product(operands, node, &out, sparse)
            }
        };
        Ok((held, out))
    }

    /// Under the node's labels and in its type. The sparsifier cannot take a diagonal.
    fn operand(&mut self, operand: &Operand, node: &Node) -> Labelled {
        let (mut held, modes) = self.values[operand.node].clone();
        let labels: Vec<Label> = modes.iter().map(|&mode| operand.labels[mode as usize]).collect();
        let from = held.kind.dtype;
        let to = match node.op {
            Op::Apply(_) => from.promote(node.dtype),
            _ => node.operand_type([from]),
        };
        if from != to {
            held = self.mapped(&held, to, |result, x| scalar::converted(result, x, from, to));
        }
        let distinct = labels_of([&Operand { node: operand.node, labels: labels.clone() }]);
        if distinct.len() < labels.len() {
            let target = Target { labels: &distinct, extents: &node.extents, dtype: to, sparse: false };
            let dense = self.emitter.convert(&held, None);
            held = self.emitter.generic(&[(dense, labels)], &distinct, target, &[]);
        }
        (held, distinct)
    }

    /// A function of each stored element. `body` takes the names of the result and the argument.
    fn mapped(&mut self, held: &Held, dtype: DType, body: impl Fn(&str, &str) -> Vec<String>) -> Held {
        let (labels, sparse) = (Vec::from_iter(0..held.kind.shape.len() as Label), held.kind.levels.is_some());
        let mut lines = body("%x.new", "%x.0");
        if sparse {
            let (from, to) = (element(held.kind.dtype), element(dtype));
            lines = vec![
                format!("%x.new = sparse_tensor.unary %x.0 : {from} to {to} present={{"),
                format!("^bb0(%x.in: {from}):"),
            ];
            lines.extend(body("%x.mapped", "%x.in").iter().map(|line| format!("  {line}")));
            lines.extend([format!("  sparse_tensor.yield %x.mapped : {to}"), "} absent={}".to_owned()]);
        }
        let operands = [(held.clone(), labels.clone())];
        let target = Target { labels: &labels, extents: &held.kind.shape, dtype, sparse };
        self.emitter.generic(&operands, &loops_for(&operands, &labels, sparse), target, &lines)
    }

    fn apply(&mut self, function: Function, (held, labels): &Labelled, node: &Node) -> Result<Labelled> {
        if matches!(function, Function::Conj | Function::Real) && !held.kind.dtype.is_complex() {
            return Ok((held.clone(), labels.clone()));
        }
        let held = if function.keeps_zero() { held.clone() } else { self.emitter.convert(held, None) };
        let dtype = held.kind.dtype;
        // The body cannot fail, so a function that has no counterpart is refused first.
        scalar::function(function, "", "", dtype)?;
        let body = |result: &str, x: &str| scalar::function(function, result, x, dtype).unwrap_or_default();
        Ok((self.mapped(&held, node.dtype, body), labels.clone()))
    }

    /// The sparsifier cannot compare two sparse tensors, so this compares dense copies.
    fn compare(&mut self, comparison: Comparison, operands: &[Labelled], node: &Node, out: &[Label]) -> Held {
        let dense = |(held, labels): &Labelled| (self.emitter.convert(held, None), labels.clone());
        let mut operands: Vec<Labelled> = operands.iter().map(dense).collect();
        // MLIR would fold `x < x` to a constant.
        if operands[0].0 == operands[1].0 {
            operands[1].0 = self.opaque_copy(&operands[1].0);
        }
        let types = [operands[0].0.kind.dtype, node.dtype];
        self.generic(&operands, node, out, false, &scalar::comparison(comparison, "%x.new", ["%x.0", "%x.1"], types))
    }

    fn compare_to(
        &mut self,
        comparison: Comparison,
        (held, labels): &Labelled,
        number: Number,
        node: &Node,
    ) -> Result<Labelled> {
        if held.kind.levels.is_none() || node.op.holds_at_zero() {
            let scalar = TensorType { shape: Vec::new(), dtype: held.kind.dtype, levels: None };
            let bound = self.constant(&Literal::Filled(number), scalar)?;
            let operands = [(held.clone(), labels.clone()), (bound, Vec::new())];
            return Ok((self.compare(comparison, &operands, node, labels), labels.clone()));
        }
        let types = [held.kind.dtype, node.dtype];
        let body = |result: &str, x: &str| {
            let bound = format!("%x.bound = {}", constant(number, types[0]));
            [vec![bound], scalar::comparison(comparison, result, [x, "%x.bound"], types)].concat()
        };
        Ok((self.mapped(held, node.dtype, body), labels.clone()))
    }

    fn generic(&mut self, operands: &[Labelled], node: &Node, out: &[Label], sparse: bool, body: &[String]) -> Held {
        if let ([(held, labels)], []) = (operands, body)
            && (&labels[..], held.kind.dtype, held.kind.levels.is_some()) == (out, node.dtype, sparse)
        {
            return held.clone();
        }
        let target = Target { labels: out, extents: &node.extents, dtype: node.dtype, sparse };
        self.emitter.generic(operands, &loops_for(operands, out, sparse), target, body)
    }

    pub fn product(&mut self, operands: Vec<Labelled>, node: &Node, out: &[Label], sparse: bool) -> Held {
        let (mut body, mut product) = (Vec::new(), "%x.0".to_owned());
        for number in 1..operands.len() {
            let factors = std::mem::replace(&mut product, format!("%x.product{number}"));
            body.push(arithmetic(&product, "mul", [&factors, &format!("%x.{number}")], node.dtype));
        }
        // MLIR's fusion of elementwise steps goes wrong on those that read their own output.
        if operands.iter().flat_map(|(_, labels)| labels).any(|label| !out.contains(label)) {
            body.push(arithmetic("%x.new", "add", ["%x.out", &product], node.dtype));
        }
        let sparse = sparse && operands.iter().any(|(held, _)| held.kind.levels.is_some());
        self.generic(&operands, node, out, sparse, &body)
    }

    /// Term by term, because the sparsifier's code doubles with each sparse operand of a sum.
    fn sum(&mut self, mut terms: Vec<(Number, Labelled)>, node: &Node, out: &[Label], sparse: bool) -> Held {
        if matches!(node.dtype, DType::F32 | DType::C64) {
            terms
                .iter_mut()
                .for_each(|(coefficient, _)| *coefficient = Number::Float(f64::from(coefficient.to_f64() as f32)));
        }
        if terms.iter().any(|(coefficient, _)| !coefficient.is_zero()) {
            terms.retain(|(coefficient, _)| !coefficient.is_zero());
        } else {
            terms.truncate(1);
        }
        let sparse = sparse && terms.iter().all(|(_, (held, _))| held.kind.levels.is_some());
        let add = |sum: Option<Held>, (coefficient, term): (Number, Labelled)| {
            let operands = Vec::from_iter([term].into_iter().chain(sum.map(|sum| (sum, out.to_vec()))));
            if operands.len() == 1 && coefficient == Number::ONE {
                return Some(self.generic(&operands, node, out, sparse, &[]));
            }
            let mut body = vec![
                format!("%x.factor = {}", constant(coefficient, node.dtype)),
                arithmetic("%x.term", "mul", ["%x.factor", "%x.0"], node.dtype),
            ];
            body.extend((operands.len() == 2).then(|| arithmetic("%x.new", "add", ["%x.1", "%x.term"], node.dtype)));
            Some(self.generic(&operands, node, out, sparse, &body))
        };
        terms.into_iter().fold(None, add).expect("a sum has a term")
    }

    /// The sparsifier does not divide by a tensor, so a sparse numerator is multiplied by reciprocals.
    fn quotient(
        &mut self,
        [numerator, (denominator, labels)]: [Labelled; 2],
        node: &Node,
        out: &[Label],
        sparse: bool,
    ) -> Held {
        let (denominator, dtype) = (self.emitter.convert(&denominator, None), node.dtype);
        if numerator.0.kind.levels.is_some() {
            let reciprocal = |result: &str, x: &str| {
                vec![
                    format!("%x.one = {}", constant(Number::ONE, dtype)),
                    arithmetic(result, "div", ["%x.one", x], dtype),
                ]
            };
            let reciprocals = self.mapped(&denominator, dtype, reciprocal);
            return self.product(vec![numerator, (reciprocals, labels)], node, out, sparse);
        }
        let choice = format!("%x.new = arith.select %x.set, %x.quotient, %x.zero : {}", element(dtype));
        let body = [scalar::is_set("%x.0", dtype), [arithmetic("%x.quotient", "div", ["%x.0", "%x.1"], dtype), choice]]
            .concat();
        self.generic(&[numerator, (denominator, labels)], node, out, false, &body)
    }

    fn window(&mut self, (whole, labels): Labelled, starts: &[u64], node: &Node) -> Labelled {
        let whole = self.emitter.convert(&whole, None);
        let along = |values: &[u64]| Vec::from_iter(labels.iter().map(|&label| values[label as usize]));
        let (starts, shape) = (along(starts), along(node.shape()));
        let from = self.emitter.show(&whole.kind);
        let operation =
            format!("tensor.extract_slice {}{starts:?} {shape:?} {:?} : {from} to", whole.name, vec![1; shape.len()]);
        (self.emitter.make(&operation, TensorType { shape, ..whole.kind }), labels)
    }

    fn constant(&mut self, values: &Literal, kind: TensorType) -> Result<Held> {
        let nested = |values: &mut dyn Iterator<Item = Number>| {
            let items: Vec<String> = values.map(|value| literal(value, kind.dtype)).collect();
            let nest = |items: Vec<String>, &extent: &u64| {
                items.chunks(extent.max(1) as usize).map(|row| format!("[{}]", row.join(", "))).collect()
            };
            format!("dense<{}>", kind.shape.iter().rev().fold(items, nest).concat())
        };
        let attribute = match values {
            Literal::Filled(value) => format!("dense<{}>", literal(*value, kind.dtype)),
            Literal::Listed(values) => nested(&mut values.iter().copied()),
            Literal::ImaginaryUnit => "dense<(0.0, 1.0)>".to_owned(),
            Literal::Positions => nested(&mut (0..kind.shape[0].cast_signed()).map(Number::integer)),
            Literal::Identity => {
                let (indices, ones) = tensor_of(values, &kind.shape, DType::F64)?.to_coordinates::<f64>()?;
                let places: Vec<Vec<u64>> =
                    (0..ones.len()).map(|entry| indices.iter().map(|mode| mode[entry]).collect()).collect();
                format!("sparse<{places:?}, [{}]>", joined(ones.iter().map(|_| literal(Number::ONE, kind.dtype))))
            }
        };
        let dense =
            self.emitter.make(&format!("arith.constant {attribute} :"), TensorType { levels: None, ..kind.clone() });
        if kind.levels.is_some() {
            return Ok(self.emitter.convert(&dense, kind.levels));
        }
        Ok(self.opaque_copy(&dense))
    }

    /// A copy of a dense tensor, whose values MLIR's folding cannot see.
    fn opaque_copy(&mut self, held: &Held) -> Held {
        let copy = self.emitter.make(&format!("bufferization.alloc_tensor() copy({}) :", held.name), held.kind.clone());
        self.emitter.owned.push(copy.clone());
        copy
    }
}
