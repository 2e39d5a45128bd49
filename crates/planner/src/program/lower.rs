//! Lowers a program's statements to the graph that the planner works on.
//!
//! Each index becomes a label, each term a product (see `product`), and each expression a sum with coefficients. Types
//! go down the tree: an expression is computed in its own type or, if that is weak, in the precision of its context.

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};
use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::{Binary, Constant, Formula, Reduction, Sweep};
use goalc_tensor::{DType, Function, Label};
use hashbrown::HashMap;

use super::extents::{GivenShape, Shapes, index_extents};
use super::product::{LoweredFactor, Product, Scaled};
use super::syntax::{Access, Atom, Factor, Name, Reduce, Span, Statement, Term, distinct, natural_number};
use super::types::{Type, Typing};
use super::{InputTypes, Program};
use crate::ir::builder::Builder;
use crate::ir::graph::{Gather, Graph, Literal, Op, Operand, Origin, labels_of};
use crate::ir::number::Number;

impl Program {
    /// The graph of the outputs. `input` gives the shape and type of each input. If `drops`, every statement discards
    /// its small entries.
    #[doc(hidden)]
    pub fn lower(&self, input: InputTypes, drops: bool) -> Result<Graph> {
        Lowering::new(self, input, None)?.run(drops)
    }

    /// The graph by whose checksum a saved plan of version 1 names its program. It is only compared, never planned.
    ///
    /// That version gave constants the type that all inputs had in common, had no weak tensors, and applied every
    /// coefficient last.
    #[doc(hidden)]
    pub fn lower_as_version_1(&self, input: InputTypes, drops: bool) -> Result<Graph> {
        let common = self.inputs().into_iter().filter_map(input).map(|(_, dtype)| dtype).reduce(DType::promote);
        Lowering::new(self, input, Some(common.unwrap_or(DType::F64)))?.run(drops)
    }
}

struct Lowering<'a> {
    program: &'a Program,
    input: InputTypes<'a>,
    shapes: Shapes,
    /// For [`Program::lower_as_version_1`], the type that all inputs have in common.
    version_1: Option<DType>,
    builder: Builder,
    /// Each tensor's value, whose labels say which of the written modes each of its own is, and its type.
    tensors: HashMap<&'a str, (Operand, Type)>,
    /// The label of each index of the current statement.
    labels: HashMap<&'a str, Label>,
    /// The extent of each index of the current outermost term.
    extents: HashMap<&'a str, u64>,
    /// A place in the text, and its line. Statements are lowered in order, so the text is searched once.
    lines_counted: (usize, u32),
}

impl Typing for Lowering<'_> {
    fn of_tensor(&self, name: &str) -> Type {
        self.tensors[name].1
    }

    fn of_call(&self, function: Function, argument: Type) -> Type {
        Type { dtype: function.result_type(argument.dtype), is_weak: argument.is_weak && self.version_1.is_none() }
    }
}

impl<'a> Lowering<'a> {
    fn new(program: &'a Program, input: InputTypes<'a>, version_1: Option<DType>) -> Result<Self> {
        Ok(Self {
            program,
            input,
            shapes: program.shapes(&|name| input(name).map(|(shape, _)| GivenShape { shape, stated: true }))?,
            version_1,
            builder: Builder::default(),
            tensors: HashMap::new(),
            labels: HashMap::new(),
            extents: HashMap::new(),
            lines_counted: (0, 1),
        })
    }

    fn run(mut self, drops: bool) -> Result<Graph> {
        for statement in self.program.needed() {
            statement.accesses().try_for_each(|access| self.declare(access))?;
            self.statement(statement, drops)?;
        }
        let output = |name: &String| (name.clone(), self.tensors[name.as_str()].0.clone());
        self.builder.graph.outputs = self.program.outputs.iter().map(output).collect();
        Ok(self.builder.graph.reachable(|_| 0))
    }

    fn error(&self, span: &Span, message: String) -> Error {
        Diagnostic::new(message).label(&self.program.source, span.clone(), "").into()
    }

    /// Adds the node of an input or a constant, at its first use.
    fn declare(&mut self, Access { name, subscripts, .. }: &'a Access) -> Result<()> {
        if self.tensors.contains_key(name.text.as_str()) {
            return Ok(());
        }
        let entry = if let Some((shape, values)) = self.program.constant(&name.text) {
            let own = Type::of_constant(values);
            let own = self.version_1.map_or(own, |common| Type::strong(own.within(common)));
            let value = self.builder.shaped(Op::Constant(values.clone()), Vec::new(), &shape, own.dtype);
            self.builder.name(value.node, &name.text);
            (value, own)
        } else {
            let (shape, given) = (self.input)(&name.text).ok_or_else(|| self.program.unknown_name(&name.text))?;
            let indices = subscripts.iter().map(|at| at.index.clone().unwrap_or_else(|| "_".into())).collect();
            let symmetry = self.program.symmetry_for(&name.text, &shape, given)?;
            let input = Op::Input { name: name.text.clone(), indices, symmetry };
            let value = self.builder.shaped(input, Vec::new(), &shape, given);
            let dtype = self.program.declared_type(&name.text).unwrap_or(given);
            if given.is_complex() && !dtype.is_complex() {
                let message = format!("`{}` is declared as {dtype}, but its tensor is complex", name.text);
                return Err(self.error(&name.span, message));
            }
            (self.builder.converted(value, dtype), Type::strong(dtype))
        };
        self.tensors.insert(&name.text, entry);
        Ok(())
    }

    fn statement(&mut self, statement: &'a Statement, drops: bool) -> Result<()> {
        self.labels = statement.left_indices().zip(0..).collect();
        let left: Vec<Label> = (0..self.labels.len() as Label).collect();
        let mut own = self.of_terms(&statement.terms);
        own.is_weak &= self.version_1.is_none();
        let mut terms = Vec::new();
        for term in &statement.terms {
            self.extents = index_extents(statement, term, &self.shapes);
            terms.push(self.term(term, Some(&left), own.dtype)?);
        }
        let mut value = self.add(terms, own.dtype).into_node(&mut self.builder, own.dtype);
        if let Some(least) = statement.threshold {
            value = self.without_small(value, least);
        }
        if drops {
            value = self.builder.add(Op::Product, vec![value], &left, own.dtype, true);
        }
        self.builder.name(value.node, &statement.name.text);
        self.attribute_to(statement);
        self.tensors.insert(&statement.name.text, (value, own));
        Ok(())
    }

    /// Tells the builder the line and the indices of the statement that has just been lowered.
    fn attribute_to(&mut self, statement: &Statement) {
        let (text, (counted, line)) = (&self.program.source.text, &mut self.lines_counted);
        let start = statement.name.span.start.max(*counted);
        *line += text.get(*counted..start).map_or(0, |between| between.matches('\n').count()) as u32;
        *counted = start;
        let mut indices = vec![None; self.labels.values().max().map_or(0, |&last| last as usize + 1)];
        self.labels.iter().for_each(|(&index, &label)| indices[label as usize] = Some(index.into()));
        self.builder.attribute(&Origin { line: *line, indices });
    }

    /// A value without the entries of a magnitude below `least`. NaN stays.
    fn without_small(&mut self, value: Operand, least: Number) -> Operand {
        let (dtype, builder) = (self.builder.graph[value.node].dtype, &mut self.builder);
        let real = Function::Abs.result_type(dtype);
        let least = if real == DType::I64 { Number::Float(least.to_f64().ceil()) } else { least };
        let magnitude = builder.elementwise(Op::Apply(Function::Abs), vec![value.clone()], real);
        let is_kept = builder.elementwise(Op::CompareTo(Comparison::LESS.negated(), least), vec![magnitude], dtype);
        builder.elementwise(Op::Product, vec![value, is_kept], dtype)
    }

    fn label(&mut self, index: &'a str) -> Label {
        let next = self.labels.len() as Label;
        *self.labels.entry(index).or_insert(next)
    }

    fn add(&mut self, mut terms: Vec<Scaled>, dtype: DType) -> Scaled {
        if terms.len() == 1 {
            return terms.remove(0);
        }
        if terms.iter().all(|term| term.tensor.is_none()) {
            return Scaled::number(terms.iter().fold(Number::ZERO, |sum, term| sum.plus(term.coefficient, dtype)));
        }
        let split = |term: Scaled| match term.tensor {
            Some(tensor) => (term.coefficient.for_type(dtype), tensor),
            None => (Number::ONE, self.builder.constant(term.coefficient, dtype)),
        };
        let (coefficients, operands) = terms.into_iter().map(split).unzip();
        Scaled::tensor(self.builder.elementwise(Op::Sum(coefficients), operands, dtype))
    }

    /// An expression, each term of which sums over the labels that `kept` lacks. Without `kept`, nothing is summed.
    fn expression(&mut self, terms: &'a [Term], kept: Option<&[Label]>, context: DType) -> Result<Scaled> {
        let dtype = self.of_terms(terms).within(context);
        let terms = terms.iter().map(|term| self.term(term, kept, dtype)).collect::<Result<_>>()?;
        Ok(self.add(terms, dtype))
    }

    /// An expression as a node of its own type, with nothing summed.
    fn argument(&mut self, terms: &'a [Term], context: DType) -> Result<Operand> {
        let dtype = self.of_terms(terms).within(context);
        Ok(self.expression(terms, None, dtype)?.into_node(&mut self.builder, dtype))
    }

    fn term(&mut self, term: &'a Term, kept: Option<&[Label]>, context: DType) -> Result<Scaled> {
        let dtype = self.of_term(term).within(context);
        let lower =
            |factor: &'a Factor| Ok(LoweredFactor { divides: factor.divides, value: self.atom(factor, dtype)? });
        let factors = term.factors.iter().map(lower).collect::<Result<Vec<_>>>()?;
        Ok(Product::new(&mut self.builder, dtype, self.version_1.is_some()).of(term.negated, &factors, kept))
    }

    fn atom(&mut self, Factor { atom, span, .. }: &'a Factor, context: DType) -> Result<Scaled> {
        let dtype = self.of_atom(atom).within(context);
        Ok(Scaled::tensor(match atom {
            Atom::Number { value, .. } => return Ok(Scaled::number(*value)),
            Atom::Bracket(terms) => return self.expression(terms, None, dtype),
            Atom::Sum(bound, terms) => return self.sum(atom, bound, terms, dtype),
            Atom::Compare(left, comparison, right) => return self.compare([left, right], *comparison, dtype, span),
            Atom::Imaginary(value) => {
                let unit = self.builder.shaped(Op::Constant(Literal::ImaginaryUnit), Vec::new(), &[], dtype);
                return Ok(Scaled { coefficient: *value, tensor: Some(unit) });
            }
            Atom::Reduce(reduce) => self.reduce(atom, reduce, dtype, span)?,
            Atom::Binary(binary, left, right) => self.binary(*binary, [left, right], dtype, span)?,
            Atom::Tensor(access) => self.access(access, dtype)?,
            Atom::Position(index) => {
                let shape = [self.extents[index.as_str()]];
                let positions = self.builder.shaped(Op::Constant(Literal::Positions), Vec::new(), &shape, dtype);
                self.builder.name(positions.node, "position");
                positions.relabel(&[self.label(index)])
            }
            Atom::Call(function, terms) => {
                let argument = self.argument(terms, if self.version_1.is_some() { DType::I64 } else { dtype })?;
                let given = self.builder.graph[argument.node].dtype;
                if !function.takes(given) {
                    return Err(self.error(span, format!("`{}` takes no complex values", function.name())));
                }
                let dtype = function.result_type(given);
                self.builder.elementwise(Op::Apply(*function), vec![argument], dtype)
            }
            Atom::Convert(_, terms) => {
                if self.of_terms(terms).dtype.is_complex() && !dtype.is_complex() {
                    return Err(self.error(span, format!("`{dtype}` of a complex value: take `real` or `abs` first")));
                }
                let argument = self.argument(terms, dtype)?;
                self.builder.converted(argument, dtype)
            }
        }))
    }

    /// `sum(m: ...)`. If every term has all of its indices, each is summed on its own, as one product.
    fn sum(&mut self, atom: &'a Atom, bound: &[Name], terms: &'a [Term], dtype: DType) -> Result<Scaled> {
        let kept: Vec<Label> = atom.index_uses().into_iter().map(|index| self.label(index)).collect();
        let has_all = |term: &Term| {
            let uses = term.index_uses();
            bound.iter().all(|index| uses.contains(&index.text.as_str()))
        };
        if terms.iter().all(has_all) {
            return self.expression(terms, Some(&kept), dtype);
        }
        let whole = self.argument(terms, dtype)?;
        Ok(Scaled::tensor(self.builder.product(vec![whole], &kept, dtype)))
    }

    /// A maximum, a minimum, a product, or a sum with a condition.
    fn reduce(&mut self, atom: &'a Atom, reduce: &'a Reduce, dtype: DType, span: &Span) -> Result<Operand> {
        let Reduce { reduction, body, conditions, otherwise, .. } = reduce;
        if dtype.is_complex() && matches!(reduction, Reduction::Max | Reduction::Min) {
            return Err(self.error(span, format!("complex values have no order, and so no `{}`", reduction.name())));
        }
        let kept: Vec<Label> = atom.index_uses().into_iter().map(|index| self.label(index)).collect();
        let body = self.argument(body, dtype)?;
        let conditions = conditions.chunks(1).map(|condition| self.argument(condition, dtype));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let otherwise = self.expression(otherwise, None, dtype)?;
        let builder = &mut self.builder;
        let truth = |builder: &mut Builder, condition: &Operand, dtype: DType| {
            builder.elementwise(Op::CompareTo(Comparison::NOT_EQUAL, Number::ZERO), vec![condition.clone()], dtype)
        };
        let is_built_in =
            otherwise.tensor.is_none() && (*reduction != Reduction::Sum || otherwise.coefficient.is_zero());
        let value = if *reduction == Reduction::Sum {
            let factors = conditions.iter().map(|condition| truth(builder, condition, dtype)).chain([body]).collect();
            builder.product(factors, &kept, dtype)
        } else {
            let sweep = Sweep {
                conditions: conditions.len(),
                reduction: *reduction,
                otherwise: if is_built_in { otherwise.coefficient.into() } else { Constant::ZERO },
                ..Sweep::of(Formula::identity(), dtype)
            };
            builder.add(Op::Sweep(sweep), [&[body], &conditions[..]].concat(), &kept, dtype, false)
        };
        if is_built_in {
            return Ok(value);
        }
        let factors = conditions.iter().map(|condition| truth(builder, condition, DType::F64)).collect();
        let count = builder.product(factors, &kept, DType::F64);
        let is_empty = builder.elementwise(Op::CompareTo(Comparison::EQUAL, Number::ZERO), vec![count], dtype);
        let otherwise = otherwise.into_node(builder, dtype);
        let rest = builder.elementwise(Op::Product, vec![is_empty, otherwise], dtype);
        Ok(builder.elementwise(Op::Sum(vec![Number::ONE; 2]), vec![value, rest], dtype))
    }

    /// A power, or a function of two arguments.
    fn binary(&mut self, binary: Binary, sides: [&'a [Term]; 2], dtype: DType, span: &Span) -> Result<Operand> {
        if let Some(name) = binary.name().filter(|_| dtype.is_complex()) {
            return Err(self.error(span, format!("`{name}` takes no complex values")));
        }
        let left = self.argument(sides[0], dtype)?;
        // As a product, a square keeps its tiles and its symmetry, and can be summed in the same step.
        if binary == Binary::Power && natural_number(sides[1]) == Some(2) {
            return Ok(self.builder.elementwise(Op::Product, vec![left.clone(), left], dtype));
        }
        let operands = vec![left, self.argument(sides[1], dtype)?];
        Ok(self.builder.elementwise(Op::Sweep(Sweep::of(Formula::of(binary), dtype)), operands, dtype))
    }

    /// A comparison, whose ones and zeros are of type `result`.
    fn compare(
        &mut self,
        sides: [&'a [Term]; 2],
        comparison: Comparison,
        result: DType,
        span: &Span,
    ) -> Result<Scaled> {
        let [left_type, right_type] = sides.map(|side| self.of_terms(side));
        let common = left_type.promote(right_type).dtype;
        if common.is_complex() && comparison.needs_order() {
            return Err(self.error(span, "complex values have no order: only `==` and `!=` compare them".into()));
        }
        let left = self.expression(sides[0], None, common)?;
        let right = self.expression(sides[1], None, common)?;
        let mut node = |value: Scaled, own: Type| {
            let value = value.into_node(&mut self.builder, own.within(common));
            self.builder.converted(value, common)
        };
        let (op, operands) = match (&left.tensor, &right.tensor) {
            (None, None) => {
                let holds = comparison.holds_for(left.coefficient.relation(right.coefficient));
                return Ok(Scaled::number(Number::integer(holds.into())));
            }
            (_, None) => (Op::CompareTo(comparison, right.coefficient), vec![node(left, left_type)]),
            (None, _) => (Op::CompareTo(comparison.swapped(), left.coefficient), vec![node(right, right_type)]),
            _ => (Op::Compare(comparison), vec![node(left, left_type), node(right, right_type)]),
        };
        let sparse = self.diagonal(&op, &operands, result).or_else(|| self.scatter(&op, &operands, result));
        Ok(Scaled::tensor(sparse.unwrap_or_else(|| self.builder.elementwise(op, operands, result))))
    }

    /// `i == j` as an identity matrix, which is sparse.
    fn diagonal(&mut self, op: &Op, operands: &[Operand], dtype: DType) -> Option<Operand> {
        let (Op::Compare(Comparison::EQUAL), [row, column]) = (op, operands) else { return None };
        let graph = &self.builder.graph;
        let are_positions = operands.iter().all(|side| graph[side.node].op == Op::Constant(Literal::Positions));
        if !are_positions || row.labels == column.labels {
            return None;
        }
        let shape = [row, column].map(|side| graph[side.node].extents[0]);
        let size = shape[0].max(shape[1]);
        let mut identity = self.builder.shaped(Op::Constant(Literal::Identity), Vec::new(), &[size, size], dtype);
        if shape[0] != shape[1] {
            identity = self.builder.shaped(Op::Window(vec![0, 0]), vec![identity], &shape, dtype);
        }
        Some(identity.relabel(&labels_of(operands)))
    }

    /// `dst[e] == n` for an integer tensor, which has at most one entry for each of that tensor's.
    fn scatter(&mut self, op: &Op, operands: &[Operand], dtype: DType) -> Option<Operand> {
        let (Op::Compare(Comparison::EQUAL), [a, b]) = (op, operands) else { return None };
        let is_index = |side: &Operand| self.builder.graph[side.node].op == Op::Constant(Literal::Positions);
        let (positions, index) = if is_index(b) { (a, b) } else { (b, a) };
        let node = &self.builder.graph[index.node];
        let suits = is_index(index) && node.dtype == DType::I64 && !positions.labels.contains(&index.labels[0]);
        let extent = *node.extents.first().filter(|_| suits)?;
        Some(self.one_hot(positions, (index.labels[0], extent), None, dtype))
    }

    /// Ones where the index with this label and extent is what `positions` holds.
    fn one_hot(
        &mut self,
        positions: &Operand,
        (label, extent): (Label, u64),
        gather: Option<Gather>,
        dtype: DType,
    ) -> Operand {
        let node = &self.builder.graph[positions.node];
        let (own, shape) = (Operand { node: positions.node, labels: node.modes() }, [node.shape(), &[extent]].concat());
        let ones = self.builder.shaped(Op::OneHot(gather), vec![own], &shape, dtype);
        ones.relabel(&[&positions.labels[..], &[label]].concat())
    }

    /// The factor by which a product gathers along a mode of `source`, which has this label and extent.
    fn gather(&mut self, source: &Name, by: &'a Access, mode: (Label, u64), dtype: DType) -> Result<Operand> {
        let given = self.of_tensor(&by.name.text).dtype;
        if given != DType::I64 {
            let message = format!("`{}` gives positions, so it must be i64, but it is {given}", by.name.text);
            return Err(self.error(&by.name.span, message));
        }
        let positions = self.access(by, DType::I64)?;
        let written = distinct(by.indices());
        let index =
            |label: &Label| written.iter().find(|index| self.labels[**index] == *label).map(|&index| index.to_owned());
        let indices = positions.labels.iter().filter_map(index).collect();
        let gather = Gather { source: source.text.clone(), positions: by.to_string(), indices };
        Ok(self.one_hot(&positions, mode, Some(gather), dtype))
    }

    /// A tensor as it is used in an expression of this type.
    fn value_of(&mut self, name: &str, dtype: DType) -> Operand {
        let mut value = self.tensors[name].0.clone();
        let mut node = self.builder.graph[value.node].clone();
        // These can be made in the type that is wanted, which saves converting them.
        if node.dtype != dtype && matches!(node.op, Op::Constant(_) | Op::Compare(_) | Op::CompareTo(..)) {
            node.dtype = dtype;
            value = self.builder.copy(&node, node.operands.clone()).relabel(&value.labels);
            self.builder.name(value.node, name);
        }
        value
    }

    fn access(&mut self, Access { name, subscripts, .. }: &'a Access, dtype: DType) -> Result<Operand> {
        let mut value = self.value_of(&name.text, dtype);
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
        // A fixed position or a gather gets a label of its own, which is summed at once.
        let (mut labels, mut kept, mut factors) = (Vec::new(), Vec::new(), Vec::new());
        for (position, at) in subscripts.iter().enumerate() {
            let (index, own) = (at.index.as_deref().map(|index| self.label(index)), Label::MAX - position as Label);
            kept.extend(index);
            labels.push(index.unwrap_or(own));
            if let Some(by) = &at.gather {
                let ones = self.gather(name, by, (own, self.shapes[&name.text][position]), node.dtype)?;
                kept.extend(ones.labels.iter().filter(|&&label| label != own));
                factors.push(ones);
            }
        }
        factors.push(value.relabel(&labels));
        Ok(self.builder.product(factors, &kept, node.dtype))
    }
}
