//! Collects the declarations and statements of an imported program, and writes those that its results need.

use hashbrown::HashSet;

use super::Refusal;
use super::expression::{Axis, Expression, Subscript, number};

/// A longer expression becomes a statement, so that values used twice cannot double the text again and again.
const LONGEST_EXPRESSION: usize = 40;
/// Positions are listed one by one.
const MOST_POSITIONS: u64 = 1 << 18;
/// No program has room for more.
const MOST_LISTED: u64 = 1 << 21;
const INDEX_LETTERS: &[u8] = b"ijklmnpqrs";

enum Definition {
    Input(Vec<Option<u64>>),
    /// The shape, and the text of the values.
    Constant(Vec<u64>, String),
    Statement(Vec<Axis>, Expression),
}

#[derive(Default)]
pub(super) struct Writer {
    /// Of each axis; none if only the inputs tell.
    extents: Vec<Option<u64>>,
    /// Only inputs and results have names before the end.
    tensors: Vec<(Option<String>, Definition)>,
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
        self.tensors.push((name, definition));
        self.tensors.len() - 1
    }

    pub fn input(&mut self, name: String, shape: Vec<Option<u64>>) -> usize {
        self.add(Some(name), Definition::Input(shape))
    }

    pub fn listed(&mut self, shape: Vec<u64>, values: impl Iterator<Item = f64>) -> Result<usize, Refusal> {
        self.listed += shape.iter().product::<u64>();
        if self.listed > MOST_LISTED {
            return Err(format!("a function's constants have at most {MOST_LISTED} values"));
        }
        let values: Vec<String> = values.map(number).collect();
        let lines: Vec<String> = values.chunks(6).map(|line| line.join(", ")).collect();
        Ok(self.add(None, Definition::Constant(shape, format!("[{}]", lines.join(",\n  ")))))
    }

    /// `values` is `1` or `identity`.
    pub fn pattern(&mut self, axes: &[Axis], values: &str) -> Result<Expression, Refusal> {
        let tensor = self.add(None, Definition::Constant(self.known_extents(axes)?, values.to_owned()));
        Ok(Expression::access(tensor, axes.iter().copied().map(Some)))
    }

    /// Adds a statement that sums over the axes not `kept`, and returns its value.
    pub fn define(&mut self, mut expression: Expression, kept: &[Axis]) -> Result<Expression, Refusal> {
        let mut refusal = None;
        expression.map_leaves(&mut |leaf| {
            let Expression::Position(axis) = *leaf else { return };
            let extent = self.extent(axis).filter(|&extent| extent <= MOST_POSITIONS);
            let extent = extent.ok_or(format!("it computes with positions, of which there may be {MOST_POSITIONS}"));
            match extent.and_then(|extent| self.listed(vec![extent], (0..extent).map(|at| at as f64))) {
                Ok(tensor) => *leaf = Expression::access(tensor, [Some(axis)]),
                Err(cause) => refusal = Some(cause),
            }
        });
        let tensor = self.add(None, Definition::Statement(kept.to_vec(), expression));
        refusal.map_or(Ok(Expression::access(tensor, kept.iter().copied().map(Some))), Err)
    }

    pub fn shortened(&mut self, expression: Expression) -> Result<Expression, Refusal> {
        let axes = expression.axes();
        if expression.size() > LONGEST_EXPRESSION { self.define(expression, &axes) } else { Ok(expression) }
    }

    pub fn sum(&mut self, expression: Expression, summed: &[Axis]) -> Result<Expression, Refusal> {
        let (inside, kept): (Vec<Axis>, Vec<Axis>) = expression.axes().iter().partition(|axis| summed.contains(axis));
        let repeated: Vec<Axis> = summed.iter().copied().filter(|axis| !inside.contains(axis)).collect();
        let count = self.known_extents(&repeated)?.iter().map(|&extent| extent as f64).product();
        let sum = if inside.is_empty() { expression } else { self.define(expression, &kept)? };
        Ok(Expression::Number(count).with('*', sum))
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
        self.tensors[tensor].0 = Some(name);
        self.results.push(tensor);
    }

    /// How often each tensor is a result, or is used on the way to one.
    fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.tensors.len()];
        self.results.iter().for_each(|&result| uses[result] += 1);
        for (tensor, (_, definition)) in self.tensors.iter().enumerate().rev() {
            let (Definition::Statement(_, expression), 1..) = (definition, uses[tensor]) else { continue };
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
        let Definition::Statement(left, Expression::Access(used, subscripts)) = &self.tensors[result].1 else {
            return None;
        };
        let Definition::Statement(inner, expression) = &self.tensors[*used].1 else { return None };
        let mode = |&axis: &Axis| subscripts.iter().position(|&at| at == Subscript { axis: Some(axis), start: None });
        let left: Vec<Axis> = left.iter().map(|axis| Some(inner[mode(axis)?])).collect::<Option<_>>()?;
        if uses[*used] == 1 && left.len() == inner.len() {
            self.tensors[result].1 = Definition::Statement(left, expression.clone());
        }
        Some(())
    }

    pub fn finish(mut self) -> String {
        let uses = self.uses();
        self.results.clone().into_iter().for_each(|result| _ = self.absorb(result, &uses));
        let uses = self.uses();
        let taken: HashSet<&String> = self.tensors.iter().flat_map(|(name, _)| name).collect();
        let mut fresh = (1..).map(|number| format!("t{number}")).filter(|name| !taken.contains(name));
        let name = |((name, _), &uses): (&(Option<String>, Definition), &usize)| {
            name.clone().or_else(|| fresh.by_ref().take(uses).next())
        };
        let names: Vec<String> = self.tensors.iter().zip(&uses).map(name).map(Option::unwrap_or_default).collect();
        let (mut declarations, mut statements) = (String::new(), String::new());
        for (((_, definition), name), _) in self.tensors.iter().zip(&names).zip(uses).filter(|(_, uses)| *uses > 0) {
            match definition {
                Definition::Input(shape) => {
                    let extents = shape.iter().map(|extent| extent.map_or("?".to_owned(), |extent| extent.to_string()));
                    declarations += &format!("input {name}[{}]\n", Vec::from_iter(extents).join(", "));
                }
                Definition::Constant(shape, values) => declarations += &format!("const {name}{shape:?} = {values}\n"),
                Definition::Statement(left, expression) => {
                    statements += &self.statement(name, left, expression, &names)
                }
            }
        }
        format!("{declarations}\n{statements}")
    }

    fn statement(&self, name: &str, left: &[Axis], expression: &Expression, names: &[String]) -> String {
        let axes = expression.axes();
        let ordered: Vec<Axis> = left.iter().chain(axes.iter().filter(|axis| !left.contains(axis))).copied().collect();
        let index = |axis: &Axis| {
            let number = ordered.iter().take_while(|&known| known != axis).count();
            INDEX_LETTERS.get(number).map_or_else(|| format!("i{number}"), |&letter| char::from(letter).to_string())
        };
        let subscript = |at: &Subscript| match (at.axis, at.start) {
            (None, start) => start.unwrap_or(0).to_string(),
            (Some(axis), None) => index(&axis),
            (Some(axis), Some(start)) => {
                format!("{} in {start}..{}", index(&axis), start + self.extent(axis).unwrap_or(0))
            }
        };
        let access = |tensor: usize, at: &[Subscript]| {
            format!("{}[{}]", names[tensor], Vec::from_iter(at.iter().map(subscript)).join(","))
        };
        let mut value = expression.text(0, &access);
        if ordered.len() > left.len() {
            value = format!("sum({}: {value})", Vec::from_iter(ordered[left.len()..].iter().map(index)).join(","));
        }
        format!("{name}[{}] = {value}\n", Vec::from_iter(left.iter().map(index)).join(","))
    }
}
