//! Translates a function on tensors to a `.ein` program, by symbolic evaluation.
//!
//! Each of MLIR's values becomes a [`Value`]: an elementwise `expression` over axes, with its `element` type. Calls are
//! inlined. Only a reduction, or an expression that has grown long, becomes a statement, which the `writer` collects.
//! `linalg`, `stablehlo`, `indexing`, `reduce` and `scalar` know the operations, and `arithmetic` keeps the types that
//! MLIR states.

mod arithmetic;
mod element;
mod expression;
mod function;
mod indexing;
mod linalg;
mod print;
mod reduce;
mod refusal;
mod scalar;
mod scope;
mod stablehlo;
mod types;
mod value;
mod writer;

use goalc_base::{Error, Result};
use goalc_tensor::kernel::Comparison;

use super::syntax::{File, Operation, Rule, Tree, integers, operations, tokens};
use element::Element;
use expression::Expression;
use function::{Argument, Definition, choose};
use refusal::{Failure, Refusal, too_many_modes};
use scalar::Scalar;
use scope::Scope;
use types::Type;
use value::{Map, Value};
use writer::Writer;

/// The operations of a function, counted after inlining, which could otherwise take exponential time.
const MAX_OPERATIONS: usize = 100_000;
/// The levels of calls and regions inside one another. The importer recurses on them, so this bounds the stack.
const MAX_DEPTH: usize = 32;

/// The operations that only change the type of their first operand.
const CONVERSIONS: [&str; 9] = [
    "arith.extf",
    "arith.extsi",
    "arith.extui",
    "arith.sitofp",
    "arith.truncf",
    "arith.uitofp",
    "linalg.copy",
    "sparse_tensor.convert",
    "stablehlo.convert",
];

struct Importer<'a> {
    file: &'a File<'a>,
    functions: Vec<Definition<'a>>,
    writer: Writer,
    /// The operations evaluated so far.
    steps: usize,
    depth: usize,
}

/// The program of the named function, or of the only one that takes tensors.
pub(super) fn import<'a>(file: &'a File<'a>, function: Option<&str>) -> Result<String> {
    let functions: Vec<Definition> = file.operations().into_iter().filter_map(Definition::of).collect();
    let chosen = choose(file, &functions, function)?.clone();
    let mut importer = Importer { file, functions, writer: Writer::default(), steps: 0, depth: 0 };
    let mut scope = Scope::default();
    for argument in &chosen.arguments {
        let value = importer.input(argument).map_err(|cause| file.error(argument.written_type[0].text, cause))?;
        scope.bind(argument.name, vec![value]);
    }
    let results = importer.body(chosen.body, scope)?;
    if results.is_empty() {
        return Err(file.error(chosen.name, format!("`@{}` returns nothing", chosen.name)));
    }
    for (number, value) in results.iter().enumerate() {
        let refuse =
            |cause| file.error(chosen.name, format!("cannot import result {number} of `@{}`: {cause}", chosen.name));
        let name = if results.len() == 1 { "result".to_owned() } else { format!("result{number}") };
        importer.output(value, name).map_err(refuse)?;
    }
    Ok(importer.writer.finish())
}

fn is_terminator(operation: Operation) -> bool {
    ["return", "func.return", "stablehlo.return", "linalg.yield", "sparse_tensor.yield"].contains(&operation.name)
}

/// An attribute of integers, under any of its names.
fn list<T: std::str::FromStr>(operation: Operation, keys: &[&str]) -> Result<Vec<T>, Refusal> {
    keys.iter()
        .find_map(|key| integers(operation.attribute(key)?))
        .ok_or_else(|| format!("it needs `{}`, a list of integers", keys[0]))
}

impl<'a> Importer<'a> {
    fn refuse(&self, operation: Operation, cause: &str) -> Error {
        self.file.error(operation.name, format!("cannot import `{}`: {cause}", operation.name))
    }

    fn input(&mut self, argument: &Argument<'a>) -> Result<Value, Refusal> {
        let Type { shape, element } = Type::parse(self.file, argument.written_type)?;
        let dtype = (element != Element::Truth).then(|| element.dtype());
        let tensor = self.writer.input(argument.input_name(), shape.clone(), dtype);
        let mut value = self.writer.whole(tensor, &shape, element);
        if element == Element::Truth {
            value.expression = value.expression.compare(Comparison::NOT_EQUAL, Expression::Number(0.0));
        }
        Ok(value)
    }

    fn output(&mut self, value: &Value, name: String) -> Result<(), Refusal> {
        if let Element::Narrow { .. } = value.element {
            return Err(format!("goalc has no tensors of `{}`: convert it to i64, f32 or f64", value.element));
        }
        let expression = self.writer.typed(value.expression.clone(), value.element);
        let tensor = self.writer.store(&Value { expression, ..value.clone() })?;
        self.writer.name_result(tensor, name);
        Ok(())
    }

    /// Evaluates a block, and returns what it yields.
    fn body<'s>(&mut self, trees: &'a [Tree<'a>], mut scope: Scope<'s>) -> Result<Vec<Value>>
    where
        'a: 's,
    {
        for operation in operations(trees) {
            if is_terminator(operation) {
                let values = scope.all(&operation.operands()).map_err(|cause| self.refuse(operation, &cause))?;
                return Ok(values.into_iter().cloned().collect());
            }
            self.step(operation, &mut scope)?;
        }
        Ok(Vec::new())
    }

    /// Evaluates an operation within the limits, and binds its results.
    fn step<'s>(&mut self, operation: Operation<'a>, scope: &mut Scope<'s>) -> Result<()>
    where
        'a: 's,
    {
        if self.depth > MAX_DEPTH {
            return Err(self.refuse(operation, &format!("calls and regions nest at most {MAX_DEPTH} deep")));
        }
        (self.steps, self.depth) = (self.steps + 1, self.depth + 1);
        let evaluated = self.evaluate(operation, scope);
        self.depth -= 1;
        let mut values = match evaluated {
            _ if self.steps > MAX_OPERATIONS => {
                return Err(self.refuse(
                    operation,
                    &format!("a function has at most {MAX_OPERATIONS} operations, with those it calls"),
                ));
            }
            Ok(values) if values.iter().any(Value::has_too_many_modes) => {
                return Err(self.refuse(operation, &too_many_modes()));
            }
            Ok(values) => values.into_iter(),
            Err(Failure::Refused(cause)) => return Err(self.refuse(operation, &cause)),
            Err(Failure::Inner(error)) => return Err(error),
        };
        operation
            .results()
            .into_iter()
            .for_each(|(name, count)| scope.bind(name, values.by_ref().take(count).collect()));
        Ok(())
    }

    fn evaluate(&mut self, operation: Operation<'a>, scope: &Scope) -> Result<Vec<Value>, Failure> {
        let file = self.file;
        let result = || Type::of_result(file, operation);
        if operation
            .attribute("cast")
            .is_some_and(|cast| cast.iter().take(2).any(|tree| tree.text.contains("unsigned")))
        {
            return Err("it reads signless integers as unsigned".into());
        }
        if let Some(values) = self.linalg(operation, scope)? {
            return Ok(values);
        }
        if let Some(value) = self.stablehlo(operation, scope)? {
            return Ok(vec![value]);
        }
        if let Some(value) = self.indexing(operation, scope)? {
            return Ok(vec![value]);
        }
        let value = match (operation.name, &operation.operands()[..]) {
            ("call" | "func.call", arguments) => return self.call(operation, scope.all(arguments)?),
            // Extents come from the inputs, and memory is the engine's business.
            ("tensor.dim" | "bufferization.dealloc_tensor", _) => return Ok(Vec::new()),
            ("tensor.empty" | "bufferization.alloc_tensor", _)
                if !operation.rest.iter().any(|tree| tree.text == "copy") =>
            {
                self.filled(&result()?, 0.0)
            }
            ("arith.constant" | "stablehlo.constant", []) => self.constant(operation, &result()?)?,
            ("tensor.cast" | "tensor.extract" | "bufferization.alloc_tensor", [value]) => scope.get(value)?.clone(),
            ("tensor.collapse_shape" | "tensor.expand_shape" | "stablehlo.reshape", [value, ..]) => {
                self.writer.reshape(scope.get(value)?, &result()?.shape)?
            }
            ("sparse_tensor.unary", [value]) => self.where_present(operation, scope.get(value)?, scope)?,
            (name, [value, ..]) if CONVERSIONS.contains(&name) => {
                self.convert(operation, scope.get(value)?, result()?.element)?
            }
            (name, operands) => {
                let scalar = Scalar::named(name).ok_or("goalc does not support this operation")?;
                // A named linalg operation overwrites its last operand.
                let read = operands.len().saturating_sub(name.starts_with("linalg.").into());
                self.elementwise(operation, scalar, &scope.all(&operands[..read])?)?
            }
        };
        Ok(vec![value])
    }

    fn elementwise(&mut self, operation: Operation, scalar: Scalar, operands: &[&Value]) -> Result<Value, Refusal> {
        let types = Vec::from_iter(operands.iter().map(|value| value.element));
        let in_order = Vec::from_iter(operands.iter().map(|&value| (value, value.in_order())));
        let (dimensions, expressions) = self.writer.align(&in_order)?;
        let (expression, element) = scalar.apply(&mut self.writer, operation, expressions, &types)?;
        Ok(Value { dimensions, expression, element })
    }

    /// The conversion that an operation makes of an operand.
    fn convert(&mut self, operation: Operation, value: &Value, element: Element) -> Result<Value, Refusal> {
        let from = value.element;
        // StableHLO's types say whether they are signed. Elsewhere the operation does, and a signed `true` is -1.
        if from != element && !operation.name.starts_with("stablehlo.") {
            let is_unsigned = ["arith.extui", "arith.uitofp"].contains(&operation.name);
            if is_unsigned && from != Element::Truth {
                return Err("it reads signless integers as unsigned".into());
            } else if !is_unsigned && (from == Element::Truth || element == Element::Truth) {
                return Err("it takes truth values for signed integers".into());
            }
        }
        let expression = self.writer.converted(value.expression.clone(), from, element)?;
        Ok(Value { dimensions: value.dimensions.clone(), expression, element })
    }

    fn filled(&mut self, Type { shape, element }: &Type, number: f64) -> Value {
        Value { dimensions: self.writer.dimensions(shape), expression: Expression::Number(number), element: *element }
    }

    fn call(&mut self, operation: Operation<'a>, arguments: Vec<&Value>) -> Result<Vec<Value>, Failure> {
        let name = tokens(operation.rest, Rule::symbol).first().ok_or("it names no function")?.unquoted();
        let callee =
            self.functions.iter().find(|function| function.name == name && function.arguments.len() == arguments.len());
        let callee = callee.ok_or(format!("the file does not define `@{name}` with {} arguments", arguments.len()))?;
        let (mut scope, body) = (Scope::default(), callee.body);
        callee
            .arguments
            .iter()
            .zip(arguments)
            .for_each(|(argument, value)| scope.bind(argument.name, vec![value.clone()]));
        self.body(body, scope).map_err(Failure::Inner)
    }

    fn constant(&mut self, operation: Operation<'a>, result: &Type) -> Result<Value, Refusal> {
        let values = result.values(self.file, operation.attribute("value").unwrap_or(operation.rest))?;
        if let [only] = values[..] {
            return Ok(self.filled(result, only));
        }
        let shape: Vec<u64> = result.shape.iter().flatten().copied().collect();
        if shape.iter().map(|&extent| extent as f64).product::<f64>() != values.len() as f64 {
            return Err(format!("{} values do not fill its shape", values.len()));
        } else if values.iter().any(|value| value.is_nan()) {
            return Err("some of its values are NaN".into());
        }
        let tensor = self.writer.listed(shape, values.into_iter())?;
        Ok(self.writer.whole(tensor, &result.shape, result.element))
    }

    /// `sparse_tensor.unary` with nothing for absent entries.
    fn where_present(&mut self, operation: Operation<'a>, value: &Value, outer: &Scope) -> Result<Value, Failure> {
        let other = "only a `present` region is supported";
        let [region @ [block, ..]] = operation.regions()[..] else { return Err(other.into()) };
        let argument =
            tokens(&block.children, Rule::value).first().copied().filter(|_| block.rule == Rule::block).ok_or(other)?;
        let mut scope = Scope::within(outer);
        scope.bind(argument.text, vec![value.clone()]);
        let yielded = self.body(region, scope).map_err(Failure::Inner)?.pop().ok_or(other)?;
        let is_present = value.expression.clone().compare(Comparison::NOT_EQUAL, Expression::Number(0.0));
        let masked = self.writer.result_of(is_present.with('*', yielded.expression), yielded.element)?;
        Ok(Value::scalar(masked, yielded.element))
    }

    /// The product of two operands in the type `element`, summed over the loops that `kept` lacks.
    fn product(
        &mut self,
        operation: Operation,
        [(left, left_map), (right, right_map)]: [(&Value, Map); 2],
        kept: &Map,
        element: Element,
    ) -> Result<Value, Refusal> {
        let (left, right) = (self.convert(operation, left, element)?, self.convert(operation, right, element)?);
        let (loops, factors) = self.writer.align(&[(&left, left_map), (&right, right_map)])?;
        if kept.iter().flatten().any(|&along| along >= loops.len()) {
            return Err("its result has a dimension that no operand has".into());
        }
        let product = factors.into_iter().fold(Expression::Number(1.0), |product, factor| product.with('*', factor));
        let product = self.writer.shortened(product)?;
        self.writer.contract(&loops, product, element, kept)
    }

    /// Adds the result of a reduction to its initial value.
    fn add(&mut self, operation: Operation, start: &Value, sum: &Value) -> Result<Value, Refusal> {
        self.elementwise(operation, Scalar::Binary('+'), &[start, sum])
    }

    fn transpose(&mut self, value: &Value, order: &[usize]) -> Result<Value, Refusal> {
        let places: Vec<usize> =
            (0..order.len()).filter_map(|old| order.iter().position(|&from| from == old)).collect();
        self.writer.broadcast(value, &places, vec![Vec::new(); value.dimensions.len()])
    }
}
