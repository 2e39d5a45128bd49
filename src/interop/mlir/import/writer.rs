//! Collects the declarations and statements of an imported program, and writes those that its results need.

use goalc_tensor::DType;
use goalc_tensor::kernel::sweep::Reduction;
use hashbrown::HashSet;

use super::expression::{Axis, Expression, Subscript};
use super::print::{Printer, number};
use super::refusal::Refusal;

/// An expression of more operations and leaves becomes a statement, so that values used twice cannot double the text
/// again and again.
const LONGEST_EXPRESSION: usize = 40;
/// Up to so many positions of an axis are listed one by one.
const MOST_LISTED_POSITIONS: u64 = 1 << 12;
/// The values of all constants. No program has room for more.
const MOST_LISTED: u64 = 1 << 21;
/// So many of the longest numbers fit a line of 160 characters.
const VALUES_PER_LINE: usize = 6;

enum Definition {
    /// The shape, and the type to which the given tensor is converted.
    Input(Vec<Option<u64>>, Option<DType>),
    /// The shape, and the text of the values.
    Constant(Vec<u64>, String),
    Statement(Vec<Axis>, Reduction, Expression),
}

struct Tensor {
    /// Only inputs and results have names before the end.
    name: Option<String>,
    definition: Definition,
    /// See [`Writer::is_weak`].
    is_weak: bool,
}

#[derive(Default)]
pub(super) struct Writer {
    /// Of each axis; none if only the inputs tell.
    extents: Vec<Option<u64>>,
    tensors: Vec<Tensor>,
    results: Vec<usize>,
    /// The values of all constants so far.
    listed: u64,
}

impl Writer {
    pub fn axis(&mut self, extent: Option<u64>) -> Axis {
        self.extents.push(extent);
        self.extents.len() - 1
    }

    pub fn extent(&self, axis: Axis) -> Option<u64> {
        self.extents[axis]
    }

    pub fn known_extents(&self, axes: &[Axis]) -> Result<Vec<u64>, Refusal> {
        axes.iter().map(|&axis| self.extent(axis).ok_or("it needs an extent that is written as `?`".into())).collect()
    }

    fn add(&mut self, name: Option<String>, definition: Definition) -> usize {
        let is_weak = match &definition {
            Definition::Input(..) => false,
            Definition::Constant(..) => true,
            Definition::Statement(.., expression) => self.is_weak(expression),
        };
        self.tensors.push(Tensor { name, definition, is_weak });
        self.tensors.len() - 1
    }

    /// Whether an expression may lack a type of its own, so that a program gives it the precision of what it meets.
    pub fn is_weak(&self, expression: &Expression) -> bool {
        match expression {
            Expression::Access(tensor, _) => self.tensors[*tensor].is_weak,
            Expression::Compare(..) => true,
            Expression::Convert(..) => false,
            _ => expression.parts().into_iter().all(|part| self.is_weak(part)),
        }
    }

    pub fn input(&mut self, name: String, shape: Vec<Option<u64>>, dtype: Option<DType>) -> usize {
        self.add(Some(name), Definition::Input(shape, dtype))
    }

    pub fn listed(&mut self, shape: Vec<u64>, values: impl Iterator<Item = f64>) -> Result<usize, Refusal> {
        self.listed += shape.iter().product::<u64>();
        if self.listed > MOST_LISTED {
            return Err(format!("a function's constants have at most {MOST_LISTED} values"));
        }
        let values: Vec<String> = values.map(number).collect();
        let lines: Vec<String> = values.chunks(VALUES_PER_LINE).map(|line| line.join(", ")).collect();
        Ok(self.add(None, Definition::Constant(shape, format!("[{}]", lines.join(",\n  ")))))
    }

    /// A constant over these axes. `values` is `1` or `identity`.
    pub fn pattern(&mut self, axes: &[Axis], values: &str) -> Result<Expression, Refusal> {
        let tensor = self.add(None, Definition::Constant(self.known_extents(axes)?, values.to_owned()));
        Ok(Expression::access(tensor, axes.iter().copied().map(Some)))
    }

    /// Adds a statement that sums over the axes not `kept`, and returns its value.
    pub fn define(&mut self, expression: Expression, kept: &[Axis]) -> Result<Expression, Refusal> {
        self.define_by(Reduction::Sum, expression, kept)
    }

    fn define_by(
        &mut self,
        reduction: Reduction,
        mut expression: Expression,
        kept: &[Axis],
    ) -> Result<Expression, Refusal> {
        let accesses = expression.leaves().into_iter().filter(|leaf| matches!(leaf, Expression::Access(..)));
        let subscripted: Vec<Axis> = accesses.flat_map(Expression::own_axes).collect();
        self.list_positions(&mut expression, &subscripted, false)?;
        let tensor = self.add(None, Definition::Statement(kept.to_vec(), reduction, expression));
        Ok(Expression::access(tensor, kept.iter().copied().map(Some)))
    }

    /// An index stands for its position only in a comparison, and only if a tensor gives it an extent. This replaces
    /// every other position by a constant.
    fn list_positions(
        &mut self,
        expression: &mut Expression,
        subscripted: &[Axis],
        in_comparison: bool,
    ) -> Result<(), Refusal> {
        if let Expression::Position(axis) = *expression
            && !(in_comparison && subscripted.contains(&axis))
        {
            *expression = self.positions(axis)?;
        }
        let in_comparison = in_comparison || matches!(expression, Expression::Compare(..));
        expression.parts_mut().into_iter().try_for_each(|part| self.list_positions(part, subscripted, in_comparison))
    }

    /// A tensor of the positions along an axis. Many are put together from two digits, so that few are listed.
    fn positions(&mut self, axis: Axis) -> Result<Expression, Refusal> {
        let extent = self.known_extents(&[axis])?[0];
        if extent <= MOST_LISTED_POSITIONS {
            let tensor = self.listed(vec![extent], (0..extent).map(|at| at as f64))?;
            return Ok(Expression::access(tensor, [Some(axis)]));
        }
        let base = extent.isqrt();
        let whole = extent.checked_next_multiple_of(base).ok_or("it has too many positions")?;
        let [flat, high, low] = [whole, whole / base, base].map(|extent| self.axis(Some(extent)));
        let digits = Expression::Number(base as f64).with('*', self.positions(high)?).with('+', self.positions(low)?);
        let digits = self.define(digits, &[high, low])?;
        let term = self.pattern(&[flat, high, low], "identity")?.with('*', digits);
        self.define(term, &[flat])?;
        Ok(Expression::Access(self.tensors.len() - 1, vec![Subscript { axis: Some(axis), start: Some(0) }]))
    }

    /// The expression, or if it is long, a statement's value that stands for it.
    pub fn shortened(&mut self, expression: Expression) -> Result<Expression, Refusal> {
        self.shortened_to(LONGEST_EXPRESSION, expression)
    }

    /// As [`Writer::shortened`], leaving room for the next few operations.
    pub fn shortened_to_half(&mut self, expression: Expression) -> Result<Expression, Refusal> {
        self.shortened_to(LONGEST_EXPRESSION / 2, expression)
    }

    fn shortened_to(&mut self, size: usize, expression: Expression) -> Result<Expression, Refusal> {
        let axes = expression.axes();
        if expression.size() > size { self.define(expression, &axes) } else { Ok(expression) }
    }

    /// The sum over some axes. Along those that the expression lacks, that is a multiple of it.
    pub fn sum(&mut self, expression: Expression, summed: &[Axis]) -> Result<Expression, Refusal> {
        let (inside, kept): (Vec<Axis>, Vec<Axis>) = expression.axes().iter().partition(|axis| summed.contains(axis));
        let repeated: Vec<Axis> = summed.iter().copied().filter(|axis| !inside.contains(axis)).collect();
        let count = self.known_extents(&repeated)?.iter().map(|&extent| extent as f64).product();
        let sum = if inside.is_empty() { expression } else { self.define(expression, &kept)? };
        Ok(Expression::Number(count).with('*', sum))
    }

    /// The maximum, minimum or product over some axes, none of which is empty.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        mut expression: Expression,
        reduced: &[Axis],
    ) -> Result<Expression, Refusal> {
        let (inside, kept): (Vec<Axis>, Vec<Axis>) = expression.axes().iter().partition(|axis| reduced.contains(axis));
        let repeated = Vec::from_iter(reduced.iter().copied().filter(|axis| !inside.contains(axis)));
        if reduction == Reduction::Prod && !repeated.is_empty() {
            expression = Expression::Binary(expression.into(), '*', self.pattern(&repeated, "1")?.into());
        } else if inside.is_empty() {
            return Ok(expression);
        }
        self.define_by(reduction, expression, &kept)
    }

    /// A statement with exactly these axes, whether or not the expression has them.
    pub fn spread(&mut self, mut expression: Expression, axes: &[Axis]) -> Result<usize, Refusal> {
        let own = expression.axes();
        let missing: Vec<Axis> = axes.iter().copied().filter(|axis| !own.contains(axis)).collect();
        if !missing.is_empty() {
            expression = Expression::Binary(expression.into(), '*', self.pattern(&missing, "1")?.into());
        }
        self.define(expression, axes)?;
        Ok(self.tensors.len() - 1)
    }

    pub fn name_result(&mut self, tensor: usize, name: String) {
        self.tensors[tensor].name = Some(name);
        self.results.push(tensor);
    }

    /// How often each tensor is a result, or is used on the way to one.
    fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.tensors.len()];
        self.results.iter().for_each(|&result| uses[result] += 1);
        for (tensor, Tensor { definition, .. }) in self.tensors.iter().enumerate().rev() {
            let (Definition::Statement(.., expression), 1..) = (definition, uses[tensor]) else { continue };
            for leaf in expression.leaves() {
                if let Expression::Access(used, _) = leaf {
                    uses[*used] += 1;
                }
            }
        }
        uses
    }

    /// A result that only renames or transposes a statement takes its place.
    fn absorb(&mut self, result: usize, uses: &[usize]) -> Option<()> {
        let Definition::Statement(left, _, Expression::Access(used, subscripts)) = &self.tensors[result].definition
        else {
            return None;
        };
        let Definition::Statement(inner, reduction, expression) = &self.tensors[*used].definition else { return None };
        let mode = |&axis: &Axis| subscripts.iter().position(|&at| at == Subscript { axis: Some(axis), start: None });
        let left: Vec<Axis> = left.iter().map(|axis| Some(inner[mode(axis)?])).collect::<Option<_>>()?;
        if uses[*used] == 1 && left.len() == inner.len() {
            self.tensors[result].definition = Definition::Statement(left, *reduction, expression.clone());
        }
        Some(())
    }

    /// The name of each tensor. Those that are used and have none are numbered.
    fn names(&self, uses: &[usize]) -> Vec<String> {
        let taken: HashSet<&String> = self.tensors.iter().flat_map(|tensor| &tensor.name).collect();
        let mut fresh = (1..).map(|number| format!("t{number}")).filter(|name| !taken.contains(name));
        let name = |(tensor, &uses): (&Tensor, &usize)| match &tensor.name {
            Some(name) => name.clone(),
            None if uses > 0 => fresh.next().expect("there are more numbers than tensors"),
            None => String::new(),
        };
        self.tensors.iter().zip(uses).map(name).collect()
    }

    /// The text of the program.
    pub fn finish(mut self) -> String {
        let uses = self.uses();
        self.results.clone().into_iter().for_each(|result| _ = self.absorb(result, &uses));
        let uses = self.uses();
        let names = self.names(&uses);
        let inf_is_tensor = names.iter().any(|name| name == "inf");
        let printer = Printer { names: &names, extents: &self.extents, inf_is_tensor };
        let (mut declarations, mut statements) = (String::new(), String::new());
        for tensor in (0..self.tensors.len()).filter(|&tensor| uses[tensor] > 0) {
            let name = &names[tensor];
            match &self.tensors[tensor].definition {
                Definition::Input(shape, dtype) => {
                    let extents = shape.iter().map(|extent| extent.map_or("?".to_owned(), |extent| extent.to_string()));
                    let dtype = dtype.map_or(String::new(), |dtype| format!(": {dtype}"));
                    declarations += &format!("input {name}[{}]{dtype}\n", Vec::from_iter(extents).join(", "));
                }
                Definition::Constant(shape, values) => declarations += &format!("const {name}{shape:?} = {values}\n"),
                Definition::Statement(left, reduction, expression) => {
                    statements += &printer.statement(tensor, left, *reduction, expression)
                }
            }
        }
        format!("{declarations}\n{statements}")
    }
}
