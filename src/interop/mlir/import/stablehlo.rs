//! The StableHLO operations that move or sum elements.

use goalc_tensor::DType;

use super::element::Element;
use super::expression::Expression;
use super::refusal::Refusal;
use super::scope::Scope;
use super::types::Type;
use super::value::{Map, Value};
use super::{Importer, list};
use crate::interop::mlir::syntax::{Operation, integers};

impl<'a> Importer<'a> {
    /// None if the operation is not one of these.
    pub(super) fn stablehlo(&mut self, operation: Operation<'a>, scope: &Scope) -> Result<Option<Value>, Refusal> {
        let (names, file) = (operation.operands(), self.file);
        let shape = || Type::of_result(file, operation).map(|result| result.shape);
        Ok(Some(match (operation.name.strip_prefix("stablehlo.").unwrap_or_default(), &names[..]) {
            ("dot_general", [a, b]) => {
                let paired = [pairs(operation, "batching")?, pairs(operation, "contracting")?];
                self.dot(operation, scope.get(a)?, scope.get(b)?, paired)?
            }
            ("dot", [a, b]) => {
                let last = scope.get(a)?.dimensions.len().saturating_sub(1);
                self.dot(operation, scope.get(a)?, scope.get(b)?, [Vec::new(), vec![[last, 0]]])?
            }
            ("transpose", [value]) => self.transpose(scope.get(value)?, &list(operation, &["dims", "permutation"])?)?,
            ("broadcast_in_dim", [value]) => {
                let dimensions = self.writer.dimensions(&shape()?);
                self.writer.broadcast(
                    scope.get(value)?,
                    &list(operation, &["dims", "broadcast_dimensions"])?,
                    dimensions,
                )?
            }
            ("reduce", [value, start, ..]) => self.reduce(operation, scope.get(value)?, scope.get(start)?)?,
            ("iota", []) => {
                let result = Type::of_result(file, operation)?;
                let dimensions = self.writer.dimensions(&result.shape);
                let along: Vec<usize> = list(operation, &["dim", "iota_dimension"])?;
                let axes =
                    along.first().and_then(|&along| dimensions.get(along)).ok_or("its dimension is out of range")?;
                let expression = axes.first().map_or(Expression::Number(0.0), |&axis| Expression::Position(axis));
                let positions = Value { dimensions, expression, element: Element::Native(DType::I64) };
                self.convert(operation, &positions, result.element)?
            }
            _ => return Ok(None),
        }))
    }

    /// The result has the batch dimensions, then the first operand's own, then the second's.
    fn dot(
        &mut self,
        operation: Operation<'a>,
        a: &Value,
        b: &Value,
        [batch, summed]: [Vec<[usize; 2]>; 2],
    ) -> Result<Value, Refusal> {
        let mut maps: [Map; 2] = [a, b].map(|value| vec![None; value.dimensions.len()]);
        for (along, pair) in batch.iter().chain(&summed).enumerate() {
            for (map, &dimension) in maps.iter_mut().zip(pair) {
                *map.get_mut(dimension)
                    .filter(|free| free.is_none())
                    .ok_or("a dimension is repeated or out of range")? = Some(along);
            }
        }
        let mut kept: Map = (0..batch.len()).map(Some).collect();
        for free in maps.iter_mut().flatten().filter(|along| along.is_none()) {
            *free = Some(kept.len() + summed.len());
            kept.push(*free);
        }
        let [left, right] = maps;
        let element = Type::of_result(self.file, operation)?.element;
        self.product(operation, [(a, left), (b, right)], &kept, element)
    }
}

/// `batching_dims = [0] x [1]`, or in the generic form one attribute for each side.
fn pairs(operation: Operation, kind: &str) -> Result<Vec<[usize; 2]>, Refusal> {
    let side = |name: &str, skipped: usize| {
        let short = operation.attribute(&format!("{kind}_dims")).map(|both| both.get(skipped..).unwrap_or_default());
        short
            .or_else(|| operation.attribute(&format!("{name}_{kind}_dimensions")))
            .map_or(Some(Vec::new()), integers::<usize>)
    };
    let (left, right) = side("lhs", 0)
        .zip(side("rhs", 2))
        .filter(|(left, right)| left.len() == right.len())
        .ok_or(format!("its {kind} dimensions are malformed"))?;
    Ok(left.into_iter().zip(right).map(<[usize; 2]>::from).collect())
}
