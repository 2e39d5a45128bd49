//! Lowers the factors of one term to nodes. It decides where the term's numbers are applied and where it divides.
//!
//! The tensors of a term become one product, which the planner is free to order. The numbers are merged into one
//! coefficient and one divisor, which are applied to the result. That would make `1e-30 * a[i] * b[i]` overflow where
//! the written order does not, so a number that is not [moderate](Number::is_moderate) is applied where it stands.

use goalc_tensor::{DType, Label};

use crate::ir::builder::Builder;
use crate::ir::graph::{Op, Operand, labels_of};
use crate::ir::number::Number;

/// A denominator of up to this many elements may be inverted whole, even if it is sparse.
const LARGEST_RECIPROCAL: f64 = 1e6;

/// A coefficient times a tensor, or a number alone.
pub(super) struct Scaled {
    pub coefficient: Number,
    pub tensor: Option<Operand>,
}

impl Scaled {
    pub fn number(value: Number) -> Self {
        Self { coefficient: value, tensor: None }
    }

    pub fn tensor(tensor: Operand) -> Self {
        Self { coefficient: Number::ONE, tensor: Some(tensor) }
    }

    /// The value as a node of this type.
    pub fn into_node(self, builder: &mut Builder, dtype: DType) -> Operand {
        match self.tensor {
            None => builder.constant(self.coefficient, dtype),
            Some(tensor) if self.coefficient == Number::ONE => builder.converted(tensor, dtype),
            Some(tensor) => builder.elementwise(Op::Sum(vec![self.coefficient.for_type(dtype)]), vec![tensor], dtype),
        }
    }
}

pub(super) struct LoweredFactor {
    pub divides: bool,
    pub value: Scaled,
}

/// The factors of a term that have been taken so far.
pub(super) struct Product<'a> {
    builder: &'a mut Builder,
    dtype: DType,
    /// Whether every number is applied last, whatever its size, as in the graphs of version 1.
    moves_every_number: bool,
    coefficient: Number,
    divisor: Number,
    numerators: Vec<Operand>,
    denominators: Vec<Operand>,
}

impl<'a> Product<'a> {
    pub fn new(builder: &'a mut Builder, dtype: DType, moves_every_number: bool) -> Self {
        Self {
            builder,
            dtype,
            moves_every_number,
            coefficient: Number::ONE,
            divisor: Number::ONE,
            numerators: Vec::new(),
            denominators: Vec::new(),
        }
    }

    /// The product of some factors, summed over the labels that `kept` lacks. Without `kept` nothing is summed.
    pub fn of(mut self, negated: bool, factors: &[LoweredFactor], kept: Option<&[Label]>) -> Scaled {
        let all = labels_of(factors.iter().flat_map(|factor| &factor.value.tensor));
        let kept = kept.unwrap_or(&all);
        for (position, factor) in factors.iter().enumerate() {
            let still_needed =
                || [kept, &labels_of(factors[position..].iter().flat_map(|later| &later.value.tensor))].concat();
            let Scaled { mut coefficient, mut tensor } = Scaled { tensor: factor.value.tensor.clone(), ..factor.value };
            if tensor.is_some() && !self.can_move(coefficient) {
                tensor = Some(Scaled { coefficient, tensor }.into_node(self.builder, self.dtype));
                coefficient = Number::ONE;
            }
            if self.leaves_range(factor.divides, coefficient) || tensor.is_some() && !self.can_move_numbers() {
                self.apply_numbers(&still_needed());
            }
            let number = if factor.divides { &mut self.divisor } else { &mut self.coefficient };
            *number = number.times(coefficient, self.dtype);
            let Some(tensor) = tensor else { continue };
            // Numbers that lead the term are applied to its first tensor.
            let follows_numbers = !self.has_tensors() && !self.can_move_numbers();
            if factor.divides { &mut self.denominators } else { &mut self.numerators }.push(tensor);
            if follows_numbers {
                self.apply_numbers(&all);
            }
        }
        let sums = all.iter().any(|label| !kept.contains(label));
        if sums && self.is_one_tensor() && !self.can_move_numbers() {
            self.apply_numbers(&all);
        }
        let mut value = self.take(kept);
        if negated {
            value.coefficient = value.coefficient.times(Number::MINUS_ONE, self.dtype);
        }
        value
    }

    fn has_tensors(&self) -> bool {
        !(self.numerators.is_empty() && self.denominators.is_empty())
    }

    fn is_one_tensor(&self) -> bool {
        self.numerators.len() == 1 && self.denominators.is_empty()
    }

    fn can_move(&self, number: Number) -> bool {
        self.moves_every_number || number.is_moderate(self.dtype)
    }

    fn can_move_numbers(&self) -> bool {
        self.can_move(self.coefficient) && self.can_move(self.divisor)
    }

    /// Whether merging a number with those before it would overflow or underflow, or, for a quotient of two numbers
    /// that are far from 1, divide before it multiplies.
    fn leaves_range(&self, divides: bool, number: Number) -> bool {
        let (same, other) = if divides { (self.divisor, self.coefficient) } else { (self.coefficient, self.divisor) };
        let merged = same.times(number, self.dtype).to_f64();
        let fits = match self.dtype {
            DType::F32 | DType::C64 if divides => (merged as f32).is_normal(),
            _ => merged.is_normal(),
        };
        let merges_safely = (same == Number::ONE || fits) && (self.can_move(other) || number == Number::ONE);
        !(self.moves_every_number || number.is_zero() || same.is_zero() || merges_safely)
    }

    /// Replaces the factors so far by their value, with the numbers applied. Without a tensor, only merges the numbers.
    fn apply_numbers(&mut self, needed: &[Label]) {
        // A lone tensor is scaled before any of it is summed.
        let needed = if self.is_one_tensor() { labels_of(&self.numerators) } else { needed.to_vec() };
        // In `1e-30 / a[i]`, the reciprocal alone could overflow.
        if self.numerators.is_empty() && !self.denominators.is_empty() {
            let coefficient = std::mem::replace(&mut self.coefficient, Number::ONE);
            self.numerators.push(self.builder.constant(coefficient, self.dtype));
        }
        match self.take(&needed) {
            Scaled { coefficient, tensor: None } => self.coefficient = coefficient,
            value => self.numerators.push(value.into_node(self.builder, self.dtype)),
        }
    }

    /// The value of the factors so far, which leaves the product empty.
    fn take(&mut self, kept: &[Label]) -> Scaled {
        let coefficient = std::mem::replace(&mut self.coefficient, Number::ONE);
        let divisor = std::mem::replace(&mut self.divisor, Number::ONE);
        if !self.has_tensors() {
            let is_unchanged = coefficient.is_zero() || divisor == Number::ONE;
            let quotient = Number::Float(coefficient.to_f64() / divisor.to_f64());
            return Scaled::number(if is_unchanged { coefficient } else { quotient });
        }
        if divisor != Number::ONE {
            self.denominators.push(self.builder.constant(divisor, self.dtype));
        }
        Scaled { coefficient, tensor: Some(self.quotient(kept)) }
    }

    /// Divides where that is cheapest: after the sum, or else in a factor that has all of the denominator's labels.
    fn quotient(&mut self, kept: &[Label]) -> Operand {
        let (builder, dtype) = (&mut *self.builder, self.dtype);
        let mut factors = std::mem::take(&mut self.numerators);
        let mut late = Vec::new();
        for denominator in std::mem::take(&mut self.denominators) {
            let within = |labels: &[Label]| denominator.labels.iter().all(|label| labels.contains(label));
            let covering = (0..factors.len()).filter(|&position| within(&factors[position].labels));
            if within(kept) {
                late.push(denominator);
            } else if let Some(position) = covering.min_by_key(|&position| factors[position].labels.len()) {
                factors[position] =
                    builder.elementwise(Op::Divide, vec![factors[position].clone(), denominator], dtype);
            } else if builder.graph[denominator.node].elements() <= LARGEST_RECIPROCAL {
                let one = builder.constant(Number::ONE, dtype);
                factors.push(builder.elementwise(Op::Divide, vec![one, denominator], dtype));
            } else {
                late.push(denominator);
            }
        }
        if factors.is_empty() {
            factors.push(builder.constant(Number::ONE, dtype));
        }
        let mut value = builder.product(factors, &[kept, &labels_of(&late)].concat(), dtype);
        for denominator in late {
            value = builder.elementwise(Op::Divide, vec![value, denominator], dtype);
        }
        builder.product(vec![value], kept, dtype)
    }
}
