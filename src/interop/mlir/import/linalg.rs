//! Structured operations: `linalg.generic`, and the named ones that stand for it.

use super::expression::Expression;
use super::refusal::{Failure, Refusal};
use super::scalar::Scalar;
use super::scope::Scope;
use super::value::{Map, Value};
use super::{Importer, is_terminator, list};
use crate::interop::mlir::syntax::{Operation, Rule, Tree, operations, tokens};

/// The named products, as einsums.
const PRODUCTS: [(&str, [&str; 3]); 12] = [
    ("dot", ["k", "k", ""]),
    ("matvec", ["mk", "k", "m"]),
    ("vecmat", ["k", "kn", "n"]),
    ("matmul", ["mk", "kn", "mn"]),
    ("matmul_transpose_a", ["km", "kn", "mn"]),
    ("matmul_transpose_b", ["mk", "nk", "mn"]),
    ("batch_matvec", ["bmk", "bk", "bm"]),
    ("batch_vecmat", ["bk", "bkn", "bn"]),
    ("batch_matmul", ["bmk", "bkn", "bmn"]),
    ("batch_matmul_transpose_a", ["bkm", "bkn", "bmn"]),
    ("batch_matmul_transpose_b", ["bmk", "bnk", "bmn"]),
    ("batch_reduce_matmul", ["bmk", "bkn", "mn"]),
];

fn maps_of(subscripts: [&str; 3]) -> Vec<Map> {
    let mut letters: Vec<char> = subscripts.concat().chars().collect();
    letters.sort_unstable();
    letters.dedup();
    subscripts.iter().map(|own| own.chars().map(|letter| letters.binary_search(&letter).ok()).collect()).collect()
}

impl<'a> Importer<'a> {
    /// None if the operation is not one of these.
    pub(super) fn linalg(&mut self, operation: Operation<'a>, scope: &Scope) -> Result<Option<Vec<Value>>, Failure> {
        let Some(name) = operation.name.strip_prefix("linalg.") else { return Ok(None) };
        let product = PRODUCTS.iter().find(|known| known.0 == name).map(|known| maps_of(known.1));
        if product.is_none()
            && !["generic", "contract", "reduce", "softmax", "fill", "transpose", "broadcast"].contains(&name)
        {
            return Ok(None);
        }
        let mut names = operation.operands();
        if name == "reduce" {
            // Its custom form goes on to name the arguments of its body.
            names.truncate(2);
        }
        let operands = scope.all(&names)?;
        let maps = operation.attribute("indexing_maps").map(|maps| self.maps(maps)).transpose()?.or(product);
        let value = match (name, &operands[..], maps) {
            ("generic", _, Some(maps)) => return self.generic(operation, &operands, maps, scope).map(Some),
            ("fill", [value, target], _) => {
                let value = self.convert(operation, value, target.element)?;
                self.writer.broadcast(&value, &[], target.dimensions.clone())?
            }
            ("transpose", [value, _], _) => self.transpose(value, &list(operation, &["permutation"])?)?,
            ("broadcast", [value, target], _) => {
                let added: Vec<usize> = list(operation, &["dimensions"])?;
                let places: Vec<usize> = (0..target.dimensions.len()).filter(|place| !added.contains(place)).collect();
                self.writer.broadcast(value, &places, target.dimensions.clone())?
            }
            ("softmax", [value, _], _) => self.softmax(operation, value)?,
            ("reduce", [value, start], _) => self.reduce(operation, value, start)?,
            (_, [a, b, start], Some(maps)) if maps.len() == 3 => {
                let sum =
                    self.product(operation, [(a, maps[0].clone()), (b, maps[1].clone())], &maps[2], start.element)?;
                self.add(operation, start, &sum)?
            }
            _ => return Err("its operands or indexing maps are not those expected".into()),
        };
        Ok(Some(vec![value]))
    }

    fn maps(&self, attribute: &'a [Tree<'a>]) -> Result<Vec<Map>, Refusal> {
        let list =
            attribute.first().and_then(|list| self.file.resolve(list).first()).ok_or("it has no indexing maps")?;
        let written =
            list.children.iter().flat_map(|map| self.file.resolve(map)).filter(|tree| tree.rule == Rule::angle);
        let map = |map: &Tree| {
            let other = || format!("the map `{}` does more than select and permute dimensions", map.text);
            let [loops, _, chosen] = &map.children[..] else { return Err(other()) };
            let along = |tree: &Tree| match loops.children.iter().position(|known| known.text == tree.text) {
                None if tree.text != "0" => Err(other()),
                along => Ok(along),
            };
            chosen.children.iter().map(along).collect()
        };
        written.map(map).collect()
    }

    /// Evaluates the body once, on one element of each operand. A result whose map lacks a loop is reduced over that loop.
    fn generic(
        &mut self,
        operation: Operation<'a>,
        operands: &[&Value],
        maps: Vec<Map>,
        outer: &Scope,
    ) -> Result<Vec<Value>, Failure> {
        let body = operation.region().ok_or("it has no body")?;
        let arguments = body
            .first()
            .filter(|block| block.rule == Rule::block)
            .map_or(Vec::new(), |block| tokens(&block.children, Rule::value));
        let count = operation.results().iter().fold(0usize, |count, group| count.saturating_add(group.1));
        if maps.len() != operands.len() || arguments.len() != operands.len() || !(1..=operands.len()).contains(&count) {
            return Err("its operands, indexing maps, block arguments and results do not match".into());
        }
        let (loops, expressions) = self.writer.align(&Vec::from_iter(operands.iter().copied().zip(maps.clone())))?;
        let first_result = operands.len() - count;
        let reduces = |number: usize| {
            number >= first_result && (0..loops.len()).any(|along| !maps[number].contains(&Some(along)))
        };
        let mut scope = Scope::within(outer);
        // Which running sum each value includes. Its expression is then what has been added to that sum.
        let mut running: Vec<(&str, usize)> = Vec::new();
        for (number, (argument, expression)) in arguments.iter().zip(expressions).enumerate() {
            let expression = if reduces(number) { Expression::Number(0.0) } else { expression };
            scope.bind(argument.text, vec![Value::scalar(expression, operands[number].element)]);
            running.extend(reduces(number).then_some((argument.text, number)));
        }
        // The values that are the maximum or minimum of a running value and their expression, and which it is.
        let mut extremes: Vec<(&str, usize, Scalar)> = Vec::new();
        for inner in operations(body) {
            let sum_in = |name: &&str| running.iter().find(|known| known.0 == *name).map(|known| known.1);
            let sums: Vec<Option<usize>> = inner.operands().iter().map(sum_in).collect();
            if is_terminator(inner) {
                let extreme = |name: &&str| extremes.iter().find(|known| known.0 == *name).copied();
                let extremes = Vec::from_iter(inner.operands().iter().map(extreme));
                if !sums
                    .iter()
                    .zip(&extremes)
                    .map(|(sum, extreme)| sum.or(extreme.map(|known| known.1)))
                    .eq((first_result..operands.len()).map(|number| reduces(number).then_some(number)))
                {
                    return Err("a reduction must yield its own running value, combined with something".into());
                }
                let result = |(number, value): (usize, &Value)| {
                    let scalar = extremes[number - first_result].map_or(Scalar::Binary('+'), |known| known.2);
                    match reduces(number) {
                        true => self.reduce_onto(operation, scalar, operands[number], (&loops, value), &maps[number]),
                        false => self.writer.contract(&loops, value.expression.clone(), value.element, &maps[number]),
                    }
                };
                return Ok((first_result..)
                    .zip(scope.all(&inner.operands())?)
                    .map(result)
                    .collect::<Result<_, _>>()?);
            }
            match (Scalar::named(inner.name), &sums[..], &inner.results()[..]) {
                (Some(Scalar::Binary('+' | '-')), &[Some(sum), None], &[(name, _)])
                | (Some(Scalar::Binary('+')), &[None, Some(sum)], &[(name, _)]) => running.push((name, sum)),
                (
                    Some(scalar @ (Scalar::Maximum | Scalar::Minimum)),
                    &[Some(own), None] | &[None, Some(own)],
                    &[(name, _)],
                ) if inner.operands().contains(&arguments[own].text)
                    && !extremes.iter().any(|known| mentions(inner.rest, known.0)) =>
                {
                    let term = scope.get(inner.operands()[usize::from(sums[0].is_some())])?.clone();
                    scope.bind(name, vec![term]);
                    extremes.push((name, own, scalar));
                    continue;
                }
                _ if running
                    .iter()
                    .map(|known| known.0)
                    .chain(extremes.iter().map(|known| known.0))
                    .any(|name| mentions(inner.rest, name)) =>
                {
                    let cause = "a reduction can only add to its running value, or take one maximum or minimum with it";
                    return Err(Failure::Inner(self.refuse(inner, cause)));
                }
                _ => {}
            }
            self.step(inner, &mut scope).map_err(Failure::Inner)?;
        }
        Err("its body yields nothing".into())
    }
}

/// Whether a value is used, in regions too.
fn mentions(trees: &[Tree], name: &str) -> bool {
    trees.iter().any(|tree| tree.text == name || mentions(&tree.children, name))
}
