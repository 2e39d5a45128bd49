//! Statements to a graph.

use goalc_base::Result;
use goalc_tensor::{DType, Function, Label};
use hashbrown::HashMap;

use super::GivenShape;
use super::syntax::{Access, Atom, Statement, Term};
use super::{InputTypes, Program};
use crate::ir::builder::Builder;
use crate::ir::graph::{Graph, Literal, Number, Op, Operand, labels_of};

/// A denominator of up to this many elements may be inverted whole, even if it is sparse.
const LARGEST_RECIPROCAL: f64 = 1e6;

impl Program {
    /// The graph of the outputs. `input` gives the shape and type of each input. If `drops`, every statement discards
    /// its small entries.
    #[doc(hidden)]
    pub fn lower(&self, input: InputTypes, drops: bool) -> Result<Graph> {
        self.shapes(&|name| input(name).map(|(shape, _)| GivenShape { shape, stated: true }))?;
        let mut lowering = Lowering { builder: Builder::default(), tensors: HashMap::new(), scope: HashMap::new() };
        let common = self.inputs().into_iter().filter_map(input).map(|(_, dtype)| dtype).reduce(DType::promote);
        for statement in self.needed() {
            for Access { name, subscripts } in statement.accesses() {
                if lowering.tensors.contains_key(name.text.as_str()) {
                    continue;
                }
                if let Some((shape, values)) = self.constant(&name.text) {
                    let dtype = constant_type(values, common.unwrap_or(DType::F64));
                    let value = lowering.builder.shaped(Op::Constant(values.clone()), Vec::new(), &shape, dtype);
                    lowering.builder.name(value.node, &name.text);
                    lowering.tensors.insert(&name.text, value);
                } else {
                    let (shape, dtype) = input(&name.text).ok_or_else(|| self.unknown_name(&name.text))?;
                    let indices = subscripts.iter().map(|at| at.index.clone().unwrap_or_else(|| "_".into())).collect();
                    let op = Op::Input { name: name.text.clone(), indices };
                    lowering.tensors.insert(&name.text, lowering.builder.shaped(op, Vec::new(), &shape, dtype));
                }
            }
            lowering.statement(statement, drops);
        }
        let mut graph = lowering.builder.graph;
        graph.outputs =
            self.outputs.iter().map(|name| (name.clone(), lowering.tensors[name.as_str()].clone())).collect();
        Ok(graph.reachable(|_| 0))
    }
}

/// A constant has the precision that the inputs have in common.
fn constant_type(values: &Literal, common: DType) -> DType {
    let whole = |value: &Number| value.0.fract() == 0.0 && value.0.abs() <= (1u64 << 53) as f64;
    let integer = match values {
        Literal::Filled(value) => whole(value),
        Literal::Listed(values) => values.iter().all(whole),
        Literal::Identity => true,
    };
    Function::Real.result_type(if integer { common } else { common.inexact() })
}

/// A coefficient times a tensor, or a number alone. Numbers take the type of the tensors that they meet.
struct Scaled {
    coefficient: f64,
    integer: bool,
    tensor: Option<Operand>,
}

struct Lowering<'a> {
    builder: Builder,
    /// Each value's labels say which of the written modes each of its own is.
    tensors: HashMap<&'a str, Operand>,
    scope: HashMap<&'a str, Label>,
}

impl<'a> Lowering<'a> {
    fn statement(&mut self, statement: &'a Statement, drops: bool) {
        self.scope = statement.indices.iter().map(|index| index.text.as_str()).zip(0..).collect();
        let left: Vec<Label> = (0..self.scope.len() as Label).collect();
        let terms = statement.terms.iter().map(|term| self.term(term, Some(&left))).collect();
        let sum = self.sum(terms);
        let mut value = self.tensor_of(sum);
        if drops {
            let dtype = self.builder.graph[value.node].dtype;
            value = self.builder.add(Op::Product, vec![value], &left, dtype, true);
        }
        self.builder.name(value.node, &statement.name.text);
        self.tensors.insert(&statement.name.text, value);
    }

    fn dtype<'o>(&self, operands: impl IntoIterator<Item = &'o Operand>, integer: bool) -> DType {
        let dtypes = operands.into_iter().map(|operand| self.builder.graph[operand.node].dtype);
        match dtypes.reduce(DType::promote).unwrap_or(DType::I64) {
            DType::I64 if !integer => DType::F64,
            dtype => dtype,
        }
    }

    fn elementwise(&mut self, op: Op, operands: Vec<Operand>, dtype: DType) -> Operand {
        let labels = labels_of(&operands);
        self.builder.add(op, operands, &labels, dtype, false)
    }

    fn tensor_of(&mut self, value: Scaled) -> Operand {
        let dtype = self.dtype(&value.tensor, value.integer);
        match value.tensor {
            None => self.builder.constant(value.coefficient, dtype),
            Some(tensor) if value.coefficient == 1.0 => self.elementwise(Op::Product, vec![tensor], dtype),
            Some(tensor) => self.elementwise(Op::Sum(vec![Number(value.coefficient)]), vec![tensor], dtype),
        }
    }

    fn sum(&mut self, mut terms: Vec<Scaled>) -> Scaled {
        if terms.len() == 1 {
            return terms.remove(0);
        }
        let integer = terms.iter().all(|term| term.integer);
        if terms.iter().all(|term| term.tensor.is_none()) {
            return Scaled { coefficient: terms.iter().map(|term| term.coefficient).sum(), integer, tensor: None };
        }
        let dtype = self.dtype(terms.iter().flat_map(|term| &term.tensor), integer);
        let split = |term: Scaled| match term.tensor {
            Some(tensor) => (Number(term.coefficient), tensor),
            None => (Number(1.0), self.builder.constant(term.coefficient, dtype)),
        };
        let (coefficients, operands) = terms.into_iter().map(split).unzip();
        Scaled { coefficient: 1.0, integer, tensor: Some(self.elementwise(Op::Sum(coefficients), operands, dtype)) }
    }

    /// Sums over the labels that `kept` lacks. Inside parentheses there is no `kept`, and nothing is summed.
    fn term(&mut self, term: &'a Term, kept: Option<&[Label]>) -> Scaled {
        let (mut coefficient, mut divisor, mut integer) = (if term.negated { -1.0 } else { 1.0 }, 1.0, true);
        let (mut numerators, mut denominators) = (Vec::new(), Vec::new());
        for factor in &term.factors {
            let value = self.atom(&factor.atom);
            integer &= value.integer && !factor.divides;
            let (number, tensors) =
                if factor.divides { (&mut divisor, &mut denominators) } else { (&mut coefficient, &mut numerators) };
            *number = if *number == 0.0 || value.coefficient == 0.0 { 0.0 } else { *number * value.coefficient };
            tensors.extend(value.tensor);
        }
        if numerators.is_empty() && denominators.is_empty() {
            let coefficient = if coefficient == 0.0 { 0.0 } else { coefficient / divisor };
            return Scaled { coefficient, integer, tensor: None };
        }
        let dtype = self.dtype(numerators.iter().chain(&denominators), integer);
        if divisor != 1.0 {
            denominators.push(self.builder.constant(divisor, dtype));
        }
        let all = labels_of(numerators.iter().chain(&denominators));
        let tensor = Some(self.quotient(numerators, denominators, kept.unwrap_or(&all), dtype));
        Scaled { coefficient, integer, tensor }
    }

    /// Divides where that is cheapest: after the sum, or else in a factor that has all of the denominator's labels.
    fn quotient(
        &mut self,
        mut factors: Vec<Operand>,
        denominators: Vec<Operand>,
        kept: &[Label],
        dtype: DType,
    ) -> Operand {
        let mut late = Vec::new();
        for denominator in denominators {
            let within = |labels: &[Label]| denominator.labels.iter().all(|label| labels.contains(label));
            let covering = (0..factors.len()).filter(|&position| within(&factors[position].labels));
            if within(kept) {
                late.push(denominator);
            } else if let Some(position) = covering.min_by_key(|&position| factors[position].labels.len()) {
                factors[position] = self.elementwise(Op::Divide, vec![factors[position].clone(), denominator], dtype);
            } else if self.builder.graph[denominator.node].elements() <= LARGEST_RECIPROCAL {
                let one = self.builder.constant(1.0, dtype);
                factors.push(self.elementwise(Op::Divide, vec![one, denominator], dtype));
            } else {
                late.push(denominator);
            }
        }
        if factors.is_empty() {
            factors.push(self.builder.constant(1.0, dtype));
        }
        let mut value = self.builder.product(factors, &[kept, &labels_of(&late)].concat(), dtype);
        for denominator in late {
            value = self.elementwise(Op::Divide, vec![value, denominator], dtype);
        }
        self.builder.product(vec![value], kept, dtype)
    }

    fn atom(&mut self, atom: &'a Atom) -> Scaled {
        let tensor = match atom {
            &Atom::Number { value, integer } => return Scaled { coefficient: value, integer, tensor: None },
            Atom::Tensor(access) => self.access(access),
            Atom::Group(function, terms) => {
                let terms = terms.iter().map(|term| self.term(term, None)).collect();
                let sum = self.sum(terms);
                let Some(function) = *function else { return sum };
                let argument = self.tensor_of(sum);
                let dtype = function.result_type(self.builder.graph[argument.node].dtype);
                self.elementwise(Op::Apply(function), vec![argument], dtype)
            }
        };
        Scaled { coefficient: 1.0, integer: true, tensor: Some(tensor) }
    }

    fn access(&mut self, Access { name, subscripts }: &'a Access) -> Operand {
        let mut value = self.tensors[name.text.as_str()].clone();
        let node = self.builder.graph[value.node].clone();
        if subscripts.iter().any(|at| at.range.is_some()) {
            let block = |(&written, &extent): (&Label, &u64)| match subscripts[written as usize].range {
                Some(range) => (range.start, range.end.unwrap_or(extent) - range.start),
                None => (0, extent),
            };
            let (starts, shape): (Vec<u64>, Vec<u64>) = value.labels.iter().zip(node.shape()).map(block).unzip();
            let whole = vec![Operand { node: value.node, labels: node.modes() }];
            value.node = self.builder.shaped(Op::Window(starts), whole, &shape, node.dtype).node;
        }
        // A fixed position gets a label of its own, which is summed at once.
        let (mut labels, mut kept) = (Vec::new(), Vec::new());
        for (position, at) in (0..).zip(subscripts) {
            let next = self.scope.len() as Label;
            let index = at.index.as_deref().map(|index| *self.scope.entry(index).or_insert(next));
            kept.extend(index);
            labels.push(index.unwrap_or(Label::MAX - position));
        }
        self.builder.product(vec![value.relabel(&labels)], &kept, node.dtype)
    }
}
