//! `linalg.reduce`, `stablehlo.reduce` and `linalg.softmax`.

use goalc_tensor::Function;
use goalc_tensor::kernel::sweep::Reduction;

use super::expression::Axis;
use super::refusal::Refusal;
use super::scalar::Scalar;
use super::value::{Dimension, Map, Value};
use super::{Importer, list};
use crate::interop::mlir::syntax::{Operation, Rule, integers, operations, tokens};

impl Scalar {
    /// The reduction that repeats it. Truth values are ones and zeros.
    pub(super) fn reduction(self) -> Option<Reduction> {
        match self {
            Self::Binary('+') => Some(Reduction::Sum),
            Self::Binary('*') => Some(Reduction::Prod),
            Self::Maximum | Self::Or => Some(Reduction::Max),
            Self::Minimum | Self::And => Some(Reduction::Min),
            _ => None,
        }
    }
}

/// The one operation by which a reduction or a scatter combines two values.
fn combining(operation: Operation) -> Option<Scalar> {
    let Some(body) = operation.region() else {
        return tokens(operation.rest, Rule::word).iter().find_map(|word| Scalar::named(word.text));
    };
    let [only, last] = Vec::from_iter(operations(body))[..] else { return None };
    let is_argument = |name: &&str| !operation.operands().iter().take(2).any(|outer| outer == name);
    let takes_both = matches!(&only.operands()[..], [a, b] if a != b && is_argument(a) && is_argument(b));
    Scalar::named(only.name).filter(|_| takes_both && only.results().iter().map(|group| group.0).eq(last.operands()))
}

pub(super) fn combiner(operation: Operation) -> Option<Reduction> {
    combining(operation)?.reduction()
}

impl<'a> Importer<'a> {
    pub(super) fn reduce(&mut self, operation: Operation<'a>, value: &Value, start: &Value) -> Result<Value, Refusal> {
        let reduced: Vec<usize> = list(operation, &["dimensions"])?;
        let fits = reduced.iter().all(|&dimension| dimension < value.dimensions.len());
        let scalar = combining(operation).filter(|scalar| fits && scalar.reduction().is_some());
        let scalar = scalar.ok_or("only a sum, product, maximum, minimum, `and` or `or` of one tensor is supported")?;
        let kept = (0..value.dimensions.len()).filter(|dimension| !reduced.contains(dimension)).map(Some).collect();
        let value = self.convert(operation, value, start.element)?;
        self.reduce_onto(operation, scalar, start, (&value.dimensions, &value), &kept)
    }

    /// Reduces a term over the loops that `kept` lacks, and combines the result with an initial value.
    pub(super) fn reduce_onto(
        &mut self,
        operation: Operation,
        scalar: Scalar,
        start: &Value,
        (loops, term): (&[Dimension], &Value),
        kept: &Map,
    ) -> Result<Value, Refusal> {
        let reduced = self.reduced(scalar.reduction().unwrap_or(Reduction::Sum), loops, term, kept)?;
        reduced.map_or(Ok(start.clone()), |reduced| self.elementwise(operation, scalar, &[start, &reduced]))
    }

    /// None if there are no terms, and so no maximum or minimum.
    fn reduced(
        &mut self,
        reduction: Reduction,
        loops: &[Dimension],
        term: &Value,
        kept: &Map,
    ) -> Result<Option<Value>, Refusal> {
        let (element, writer) = (term.element, &mut self.writer);
        if reduction == Reduction::Sum {
            return writer.contract(loops, term.expression.clone(), element, kept).map(Some);
        }
        let is_reduced = |along: &usize| !kept.contains(&Some(*along));
        let axes: Vec<Axis> = (0..loops.len()).filter(is_reduced).flat_map(|along| loops[along].clone()).collect();
        if axes.iter().any(|&axis| writer.extent(axis) == Some(0)) {
            return Ok(None);
        }
        let expression = writer.reduce(reduction, writer.typed(term.expression.clone(), element), &axes)?;
        let expression = if reduction == Reduction::Prod { writer.wrapped(expression, element) } else { expression };
        let dimensions = kept.iter().map(|along| along.map_or(Vec::new(), |along| loops[along].clone())).collect();
        Ok(Some(Value { dimensions, expression: writer.result_of(expression, element)?, element }))
    }

    /// With the maximum subtracted, so that nothing overflows.
    pub(super) fn softmax(&mut self, operation: Operation, value: &Value) -> Result<Value, Refusal> {
        let given = list::<usize>(operation, &["dimension"]).ok().or_else(|| integers(operation.rest));
        let along = given.and_then(|numbers| numbers.first().copied()).filter(|&along| along < value.dimensions.len());
        let along = along.ok_or("its dimension is out of range")?;
        let others = Vec::from_iter((0..value.dimensions.len()).filter(|&dimension| dimension != along));
        let kept = others.iter().copied().map(Some).collect();
        let against_all = |this: &mut Self, value: &Value, reduction: Reduction, operator: char| {
            let Some(reduced) = this.reduced(reduction, &value.dimensions, value, &kept)? else {
                return Ok(value.clone());
            };
            let repeated = this.writer.broadcast(&reduced, &others, value.dimensions.clone())?;
            this.elementwise(operation, Scalar::Binary(operator), &[value, &repeated])
        };
        let shifted = against_all(self, value, Reduction::Max, '-')?;
        let weights = self.elementwise(operation, Scalar::Call(Function::Exp), &[&shifted])?;
        against_all(self, &weights, Reduction::Sum, '/')
    }
}
