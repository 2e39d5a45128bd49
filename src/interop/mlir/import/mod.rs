//! A function on tensors to a `.ein` program. Each operation is evaluated on symbolic values, and calls are inlined.

mod expression;
mod linalg;
mod scalar;
mod stablehlo;
mod types;
mod value;
mod writer;

use goalc_base::{Error, Result};
use goalc_tensor::Function;
use hashbrown::HashMap;

use super::syntax::{File, Operation, Rule, Tree, integers, operations, tokens};
use expression::Expression;
use scalar::Scalar;
use types::Type;
use value::{Map, Value, too_many_modes};
use writer::Writer;

/// Counted after inlining.
const MAX_OPERATIONS: usize = 100_000;
/// Calls and regions inside one another.
const MAX_DEPTH: usize = 32;

/// Why an operation cannot be imported.
type Refusal = String;

enum Fault {
    Own(Refusal),
    /// An error in an operation further in.
    Placed(Error),
}

impl<T: Into<Refusal>> From<T> for Fault {
    fn from(cause: T) -> Self {
        Self::Own(cause.into())
    }
}

/// A function that has a body.
#[derive(Clone)]
struct Definition<'a> {
    name: &'a str,
    is_private: bool,
    /// Each one's name and type.
    arguments: Vec<(&'a str, &'a Tree<'a>)>,
    body: &'a [Tree<'a>],
}

impl<'a> Definition<'a> {
    fn of(operation: Operation<'a>) -> Option<Self> {
        let body = operation.region().filter(|_| operation.name == "func.func")?;
        let name = operation
            .attribute("sym_name")
            .and_then(<[_]>::first)
            .or(tokens(operation.rest, Rule::symbol).first().copied())?;
        let visibility = operation.attribute("sym_visibility").unwrap_or(operation.rest).first()?;
        let header =
            body.first().filter(|block| block.rule == Rule::block).map_or(operation.rest, |block| &block.children);
        let list = header.iter().find(|tree| tree.rule == Rule::round).map_or(&[][..], |list| &list.children);
        let arguments =
            list.windows(3).filter(|run| run[0].rule == Rule::value).map(|run| (run[0].text, &run[2])).collect();
        Some(Self { name: name.unquoted(), is_private: visibility.unquoted() == "private", arguments, body })
    }
}

#[derive(Default)]
struct Scope<'a> {
    values: HashMap<&'a str, Vec<Value>>,
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    fn within(outer: &'a Scope<'a>) -> Self {
        Self { values: HashMap::new(), outer: Some(outer) }
    }

    fn bind(&mut self, name: &'a str, values: Vec<Value>) {
        self.values.insert(name, values);
    }

    fn get(&self, name: &str) -> Result<&Value, Refusal> {
        let (group, number) = name.split_once('#').map_or((name, Ok(0)), |(group, number)| (group, number.parse()));
        match (self.values.get(group), self.outer) {
            (Some(values), _) => number
                .ok()
                .and_then(|number: usize| values.get(number))
                .ok_or(format!("`{name}` is not a tensor or a number")),
            (None, Some(outer)) => outer.get(name),
            (None, None) => Err(format!("`{name}` is not defined")),
        }
    }

    fn all(&self, names: &[&str]) -> Result<Vec<&Value>, Refusal> {
        names.iter().map(|name| self.get(name)).collect()
    }
}

struct Importer<'a> {
    file: &'a File<'a>,
    functions: Vec<Definition<'a>>,
    writer: Writer,
    steps: usize,
    depth: usize,
}

/// The program of the named function, or of the only one that takes tensors.
pub(super) fn import<'a>(file: &'a File<'a>, function: Option<&str>) -> Result<String> {
    let functions: Vec<Definition> = file.operations().into_iter().filter_map(Definition::of).collect();
    let chosen = choose(file, &functions, function)?.clone();
    let mut importer = Importer { file, functions, writer: Writer::default(), steps: 0, depth: 0 };
    let mut scope = Scope::default();
    for &(name, written) in &chosen.arguments {
        let Type { shape, .. } = Type::parse(file, written).map_err(|cause| file.error(written.text, cause))?;
        let tensor = importer.writer.input(input_name(name), shape.clone());
        scope.bind(name, vec![importer.writer.whole(tensor, &shape)]);
    }
    let results = importer.body(chosen.body, scope)?;
    if results.is_empty() {
        return Err(file.error(chosen.name, format!("`@{}` returns nothing", chosen.name)));
    }
    for (number, value) in results.iter().enumerate() {
        let refuse =
            |cause| file.error(chosen.name, format!("cannot import result {number} of `@{}`: {cause}", chosen.name));
        let tensor = importer.writer.store(value).map_err(refuse)?;
        importer
            .writer
            .name_result(tensor, if results.len() == 1 { "result".to_owned() } else { format!("result{number}") });
    }
    Ok(importer.writer.finish())
}

fn choose<'f, 'a>(
    file: &'a File<'a>,
    functions: &'f [Definition<'a>],
    wanted: Option<&str>,
) -> Result<&'f Definition<'a>> {
    let takes_tensors = |function: &Definition<'a>| {
        let is_tensor =
            |parsed: Result<Type, _>| parsed.map_or_else(|cause| cause == too_many_modes(), |t| t.is_tensor);
        function.arguments.iter().any(|(_, written)| is_tensor(Type::parse(file, written)))
    };
    let mut candidates: Vec<&Definition> = match wanted {
        Some(name) => functions.iter().filter(|function| function.name == name.trim_start_matches('@')).collect(),
        None => functions.iter().filter(|function| takes_tensors(function)).collect(),
    };
    if candidates.iter().any(|function| !function.is_private) {
        candidates.retain(|function| !function.is_private);
    }
    let (path, all) =
        (&file.source.name, Vec::from_iter(functions.iter().take(50).map(|function| function.name)).join(" "));
    match (&candidates[..], wanted) {
        ([only], _) => Ok(only),
        _ if functions.is_empty() => Err(Error::rejected(format!("{path} defines no function"))),
        (_, Some(name)) => Err(Error::usage(format!("{path} has no single function `{name}`; it defines: {all}"))),
        (some, None) => Err(Error::usage(format!(
            "{} functions of {path} take tensors: choose with --function from: {all}",
            some.len()
        ))),
    }
}

/// MLIR's names may start with a digit and hold `.`, `-` and `$`.
fn input_name(argument: &str) -> String {
    let name = argument[1..].replace(['.', '-', '$'], "_");
    let clashes = name.trim_end_matches(|digit: char| digit.is_ascii_digit()) == "result";
    if clashes || name.starts_with(|first: char| first.is_ascii_digit()) { format!("_{name}") } else { name }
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
            Err(Fault::Own(cause)) => return Err(self.refuse(operation, &cause)),
            Err(Fault::Placed(error)) => return Err(error),
        };
        operation
            .results()
            .into_iter()
            .for_each(|(name, count)| scope.bind(name, values.by_ref().take(count).collect()));
        Ok(())
    }

    fn evaluate(&mut self, operation: Operation<'a>, scope: &Scope) -> Result<Vec<Value>, Fault> {
        let file = self.file;
        let result = || Type::of_result(file, operation);
        if ["stablehlo.add", "stablehlo.dot_general", "stablehlo.reduce"].contains(&operation.name)
            && result()?.element == "i1"
        {
            return Err("it adds truth values".into());
        }
        if let Some(values) = self.linalg(operation, scope)? {
            return Ok(values);
        }
        if let Some(value) = self.stablehlo(operation, scope)? {
            return Ok(vec![value]);
        }
        let value = match (operation.name, &operation.operands()[..]) {
            ("call" | "func.call", arguments) => return self.call(operation, scope.all(arguments)?),
            // Extents come from the inputs, and memory is the engine's business.
            ("tensor.dim" | "bufferization.dealloc_tensor", _) => return Ok(Vec::new()),
            ("tensor.empty" | "bufferization.alloc_tensor", _)
                if !operation.rest.iter().any(|tree| tree.text == "copy") =>
            {
                Value { dimensions: self.writer.dimensions(&result()?.shape), expression: Expression::Number(0.0) }
            }
            ("arith.constant" | "stablehlo.constant", []) => self.constant(operation, &result()?)?,
            ("tensor.cast" | "sparse_tensor.convert" | "tensor.extract" | "bufferization.alloc_tensor", [value]) => {
                scope.get(value)?.clone()
            }
            ("tensor.collapse_shape" | "tensor.expand_shape" | "stablehlo.reshape", [value, ..]) => {
                self.writer.reshape(scope.get(value)?, &result()?.shape)?
            }
            ("sparse_tensor.unary", [value]) => self.where_present(operation, scope.get(value)?, scope)?,
            (name, operands) => {
                let scalar = Scalar::named(name).ok_or("goalc does not support this operation")?;
                self.check_types(operation, scalar)?;
                // A named linalg operation overwrites its last operand.
                let read = operands.len().saturating_sub(name.starts_with("linalg.").into());
                let operands: Vec<_> =
                    scope.all(&operands[..read])?.into_iter().map(|value| (value, value.in_order())).collect();
                let (dimensions, elements) = self.writer.align(&operands)?;
                Value { dimensions, expression: scalar.apply(&mut self.writer, operation, &elements)? }
            }
        };
        Ok(vec![value])
    }

    /// Refuses what rounds to integers or drops imaginary parts, which goalc never does.
    fn check_types(&self, operation: Operation<'a>, scalar: Scalar) -> Result<(), Refusal> {
        let signature = operation
            .rest
            .iter()
            .flat_map(|tree| if tree.rule == Rule::round { &tree.children } else { std::slice::from_ref(tree) });
        let types: Vec<Type> = signature.filter_map(|tree| Type::parse(self.file, tree).ok()).collect();
        let (Some(from), Some(to)) = (types.first(), types.last()) else { return Ok(()) };
        let width = |of: &Type| of.element.trim_start_matches(char::is_alphabetic).parse::<u32>().unwrap_or(64);
        match scalar {
            Scalar::Binary('/') | Scalar::Power if to.is_integer() => Err("it rounds to an integer".into()),
            Scalar::Same if to.is_integer() && (!from.is_integer() || width(to) < width(from)) => {
                Err("it rounds to an integer".into())
            }
            Scalar::Same if from.element == "complex" && to.element != "complex" => {
                Err("it drops imaginary parts".into())
            }
            _ => Ok(()),
        }
    }

    fn call(&mut self, operation: Operation<'a>, arguments: Vec<&Value>) -> Result<Vec<Value>, Fault> {
        let name = tokens(operation.rest, Rule::symbol).first().ok_or("it names no function")?.unquoted();
        let callee =
            self.functions.iter().find(|function| function.name == name && function.arguments.len() == arguments.len());
        let callee = callee.ok_or(format!("the file does not define `@{name}` with {} arguments", arguments.len()))?;
        let (mut scope, body) = (Scope::default(), callee.body);
        callee.arguments.iter().zip(arguments).for_each(|((name, _), value)| scope.bind(name, vec![value.clone()]));
        self.body(body, scope).map_err(Fault::Placed)
    }

    fn constant(&mut self, operation: Operation<'a>, result: &Type) -> Result<Value, Refusal> {
        let values = result.values(self.file, operation.attribute("value").unwrap_or(operation.rest))?;
        if let [only] = values[..] {
            return Ok(Value {
                dimensions: self.writer.dimensions(&result.shape),
                expression: Expression::Number(only),
            });
        }
        let shape: Vec<u64> = result.shape.iter().flatten().copied().collect();
        if shape.iter().map(|&extent| extent as f64).product::<f64>() != values.len() as f64 {
            return Err(format!("{} values do not fill its shape", values.len()));
        } else if !values.iter().all(|value| value.is_finite()) {
            return Err("some of its values are not finite".into());
        }
        let tensor = self.writer.listed(shape, values.into_iter())?;
        Ok(self.writer.whole(tensor, &result.shape))
    }

    /// `sparse_tensor.unary` with nothing for absent entries.
    fn where_present(&mut self, operation: Operation<'a>, value: &Value, outer: &Scope) -> Result<Value, Fault> {
        let other = "only a `present` region is supported";
        let [region @ [block, ..]] = operation.regions()[..] else { return Err(other.into()) };
        let argument =
            tokens(&block.children, Rule::value).first().copied().filter(|_| block.rule == Rule::block).ok_or(other)?;
        let mut scope = Scope::within(outer);
        scope.bind(argument.text, vec![value.clone()]);
        let yielded = self.body(region, scope).map_err(Fault::Placed)?.pop().ok_or(other)?;
        let masked = value.expression.clone().apply(Function::Nonzero).with('*', yielded.expression);
        Ok(Value::scalar(self.writer.shortened(masked)?))
    }

    fn product(&mut self, operands: [(&Value, Map); 2], kept: &Map) -> Result<Value, Refusal> {
        let (loops, elements) = self.writer.align(&operands)?;
        if kept.iter().flatten().any(|&along| along >= loops.len()) {
            return Err("its result has a dimension that no operand has".into());
        }
        let product = elements.into_iter().fold(Expression::Number(1.0), |product, factor| product.with('*', factor));
        let product = self.writer.shortened(product)?;
        self.writer.contract(&loops, product, kept)
    }

    fn add(&mut self, start: &Value, sum: &Value) -> Result<Value, Refusal> {
        let (dimensions, elements) = self.writer.align(&[(start, start.in_order()), (sum, sum.in_order())])?;
        let total = elements.into_iter().fold(Expression::Number(0.0), |total, term| total.with('+', term));
        Ok(Value { dimensions, expression: self.writer.shortened(total)? })
    }

    fn transpose(&mut self, value: &Value, order: &[usize]) -> Result<Value, Refusal> {
        let places: Vec<usize> =
            (0..order.len()).filter_map(|old| order.iter().position(|&from| from == old)).collect();
        self.writer.broadcast(value, &places, vec![Vec::new(); value.dimensions.len()])
    }

    /// `linalg.reduce` or `stablehlo.reduce`, if it adds.
    fn reduce(&mut self, operation: Operation<'a>, value: &Value, start: &Value) -> Result<Value, Refusal> {
        let adds = |name: &str| Scalar::named(name) == Some(Scalar::Binary('+'));
        let is_sum = match operation.region().map(|body| Vec::from_iter(operations(body))).as_deref() {
            Some([only, last]) => {
                let fresh = |name: &&str| !operation.operands().iter().take(2).any(|outer| outer == name);
                let both = matches!(&only.operands()[..], [a, b] if a != b && fresh(a) && fresh(b));
                adds(only.name) && both && only.results().iter().map(|group| group.0).eq(last.operands())
            }
            Some(_) => false,
            None => tokens(operation.rest, Rule::word).iter().any(|word| adds(word.text)),
        };
        let summed: Vec<usize> = list(operation, &["dimensions"])?;
        if !is_sum || summed.iter().any(|&dimension| dimension >= value.dimensions.len()) {
            return Err("only a sum of one tensor over some of its dimensions is supported".into());
        }
        let kept = (0..value.dimensions.len()).filter(|dimension| !summed.contains(dimension)).map(Some).collect();
        let sum = self.writer.contract(&value.dimensions, value.expression.clone(), &kept)?;
        self.add(start, &sum)
    }
}
