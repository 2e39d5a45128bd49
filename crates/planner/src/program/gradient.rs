//! Reverse-mode differentiation, from text to text.
//!
//! Statements are visited last to first. The gradient of each is carried down through its factors to every use of a
//! tensor, where it becomes a new statement. Nothing is ordered or fused here: that is left to the planner.
//!
//! Every sum that it writes is explicit, because a factor that it copies could otherwise become an ambiguous bracket.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use goalc_base::diagnostic::Source;
use goalc_base::{Error, Result};
use goalc_tensor::kernel::sweep::{Binary, Reduction};
use goalc_tensor::symmetry::Relation;
use goalc_tensor::{DType, Function};
use hashbrown::{HashMap, HashSet};

use super::extents::{GivenShape, Shapes, index_extents};
use super::parse::MAX_BYTES;
use super::print::{Terms, listed, summed_over};
use super::syntax::{Access, Atom, Reduce, Statement, Term, distinct, natural_number};
use super::{InputTypes, Program};

impl Program {
    /// The program that carries gradients from this one's outputs back to some of its inputs.
    ///
    /// It takes this program's inputs and, under [`Program::gradient_name`], the gradient of each output. Its outputs
    /// are the gradients of the `wanted` inputs, in that order. Each may name a mask, and is then computed only at the
    /// mask's nonzeros. That is usually a sparse input itself, and a new name is a further input of the same shape.
    ///
    /// `input` gives the shape and type of each input, and the result holds for those alone. The gradient of a complex
    /// value is ∂/∂re + i ∂/∂im, as in PyTorch. `abs` and `relu` have slope 0 at 0, and comparisons everywhere.
    /// Points that tie for a maximum or a minimum share its gradient equally.
    ///
    /// ```
    /// use goalc::tensor::{DType, Engine, Inputs, Program, Tensor};
    ///
    /// let program = Program::parse("loss = x[i] * x[i]")?;
    /// let gradient = program.gradient(&[("x", None)], |_| Some((vec![2], DType::F64)))?;
    /// let x = Tensor::from_dense(&[2], vec![1.0, 5.0])?;
    /// let results = Engine::new().eval(&gradient, Inputs::new().with("x", x).with("grad_loss", Tensor::scalar(1.0)))?;
    /// assert_eq!(results["grad_x"].to_dense::<f64>()?, [2.0, 10.0]);
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn gradient(
        &self,
        wanted: &[(&str, Option<&str>)],
        input: impl Fn(&str) -> Option<(Vec<u64>, DType)>,
    ) -> Result<Self> {
        let inputs = self.inputs();
        if let Some((name, _)) = wanted.iter().find(|(name, _)| !inputs.contains(name)) {
            return Err(Error::usage(format!(
                "`{name}` is not an input of the outputs; those are: {}",
                inputs.join(" ")
            )));
        }
        let mut writer = Writer::new(self, wanted, &input)?;
        for output in &self.outputs {
            let seed = self.gradient_name(output);
            writer.line(format!("input {seed}{:?}", writer.shapes[output]))?;
            writer.parts.entry(output).or_default().push(seed);
        }
        self.needed().into_iter().rev().try_for_each(|statement| writer.statement(statement))?;
        let mut outputs = Vec::new();
        for (name, _) in wanted {
            let result = self.gradient_name(name);
            if !outputs.contains(&result) {
                writer.result(name, &result)?;
                outputs.push(result);
            }
        }
        let text = writer.finish();
        Self::from_source(Source::new(format!("the gradient of {}", self.source.name), text))?.with_outputs(&outputs)
    }

    /// What [`Program::gradient`] calls the gradient of an input or output: `grad_x` for `x`, or if the program has
    /// such names already, `grad2_x` and so on.
    pub fn gradient_name(&self, name: &str) -> String {
        let prefixes = (1..).map(|number| if number == 1 { "grad_".to_owned() } else { format!("grad{number}_") });
        let names = self.names();
        let mut free = prefixes.filter(|prefix| !names.iter().any(|known| known.starts_with(prefix)));
        free.next().expect("there are more prefixes than names") + name
    }

    fn names(&self) -> HashSet<&str> {
        let used = self.statements.iter().flat_map(Statement::accesses).map(|access| &access.name.text);
        let assigned = self.statements.iter().map(|statement| &statement.name.text);
        used.chain(assigned).chain(self.declarations.keys()).map(String::as_str).collect()
    }
}

/// A gradient on its way down a term: a product, to be summed over the indices that its destination lacks.
#[derive(Clone)]
struct Adjoint<'a> {
    negated: bool,
    /// The text of the product.
    factors: String,
    /// The indices that a tensor among the factors has.
    present: HashSet<&'a str>,
    /// The indices that it runs over. It is the same all along those that are not present.
    indices: Vec<&'a str>,
}

impl<'a> Adjoint<'a> {
    /// Multiplies or divides by an expression, whose tensors are those of `atom`.
    fn include(&mut self, operator: char, text: &str, atom: &'a Atom) {
        self.factors += &format!(" {operator} {text}");
        let free: HashSet<&str> = atom.index_uses().into_iter().collect();
        let subscripted = atom.accesses().into_iter().flat_map(Access::indices);
        self.present.extend(subscripted.filter(|index| free.contains(index)));
    }
}

struct Writer<'a> {
    program: &'a Program,
    shapes: Shapes,
    /// The extent of each index of the term that is being differentiated.
    extents: HashMap<&'a str, u64>,
    masks: HashMap<&'a str, Option<&'a str>>,
    /// The tensors that depend on a wanted input.
    active: HashSet<&'a str>,
    /// The tensors that depend on a complex value.
    complex: HashSet<&'a str>,
    /// The inputs that are given as complex tensors.
    complex_inputs: HashSet<&'a str>,
    /// The tensors that add up to each one's gradient.
    parts: HashMap<&'a str, Vec<String>>,
    /// The names of all tensors so far.
    taken: HashSet<String>,
    /// The name of each helper that has been defined, by the name that it was meant to have.
    helpers: HashMap<String, String>,
    text: String,
}

impl<'a> Writer<'a> {
    fn new(program: &'a Program, wanted: &[(&'a str, Option<&'a str>)], input: InputTypes) -> Result<Self> {
        let inputs = program.inputs();
        let is_complex = |name: &&str| input(name).is_some_and(|(_, dtype)| dtype.is_complex());
        let becomes_complex =
            |name: &&str| is_complex(name) || program.declared_type(name).is_some_and(DType::is_complex);
        let taken = program.names().into_iter().chain(wanted.iter().filter_map(|&(_, mask)| mask)).map(str::to_owned);
        let mut writer = Self {
            program,
            shapes: program.shapes(&|name| input(name).map(|(shape, _)| GivenShape { shape, stated: true }))?,
            extents: HashMap::new(),
            masks: wanted.iter().copied().collect(),
            active: wanted.iter().map(|&(name, _)| name).collect(),
            complex: inputs.iter().copied().filter(becomes_complex).collect(),
            complex_inputs: inputs.iter().copied().filter(is_complex).collect(),
            parts: HashMap::new(),
            taken: taken.collect(),
            helpers: HashMap::new(),
            text: String::new(),
        };
        for statement in program.needed() {
            let atoms = || statement.terms.iter().flat_map(Term::atoms);
            if atoms().any(|atom| writer.is_active(atom)) {
                writer.active.insert(&statement.name.text);
            }
            if atoms().any(|atom| writer.may_be_complex(atom)) {
                writer.complex.insert(&statement.name.text);
            }
        }
        Ok(writer)
    }

    fn is_active(&self, atom: &Atom) -> bool {
        atom.accesses().iter().any(|access| self.active.contains(access.name.text.as_str()))
    }

    fn may_be_complex(&self, atom: &Atom) -> bool {
        match atom {
            Atom::Tensor(access) => self.complex.contains(access.name.text.as_str()),
            Atom::Convert(dtype, _) if dtype.is_complex() => true,
            Atom::Imaginary(_) => true,
            _ => atom.inner_terms().flat_map(Term::atoms).any(|inner| self.may_be_complex(inner)),
        }
    }

    fn finish(self) -> String {
        format!("{}\n\n// The gradient.\n{}", self.program.source.text.trim_end(), self.text)
    }

    fn line(&mut self, line: String) -> Result<()> {
        self.text += &(line + "\n");
        match self.text.len() > MAX_BYTES {
            true => Err(Error::rejected("the gradient is too long: a program has at most 4 MiB")),
            false => Ok(()),
        }
    }

    /// A new name. None starts with `grad`, as those that the caller sees do.
    fn fresh(&mut self, stem: &str) -> String {
        let numbered = (1..).map(|number| if number == 1 { stem.to_owned() } else { format!("{stem}_{number}") });
        numbered.into_iter().find(|name| self.taken.insert(name.clone())).expect("there are more numbers than names")
    }

    /// The name of a tensor that is defined when it is first needed.
    fn helper(&mut self, stem: String, define: impl FnOnce(&mut Self, &str) -> Result<()>) -> Result<String> {
        if !self.helpers.contains_key(&stem) {
            let name = self.fresh(&stem);
            define(self, &name)?;
            self.helpers.insert(stem.clone(), name);
        }
        Ok(self.helpers[&stem].clone())
    }

    /// A vector of ones along an index, which gives that index its extent.
    fn ones(&mut self, index: &str, extent: u64) -> Result<String> {
        let define = |writer: &mut Self, name: &str| writer.line(format!("const {name}[{extent}] = 1"));
        Ok(format!("{}[{index}]", self.helper(format!("ones{extent}"), define)?))
    }

    /// Assigns an adjoint to a new tensor with the indices `left`.
    fn assign(&mut self, stem: &str, left: &[&str], mut adjoint: Adjoint) -> Result<String> {
        for index in adjoint.indices.iter().filter(|index| !adjoint.present.contains(*index)) {
            adjoint.factors += &format!(" * {}", self.ones(index, self.extents[index])?);
        }
        let summed = Vec::from_iter(adjoint.indices.iter().copied().filter(|index| !left.contains(index)));
        let sign = if adjoint.negated { "-" } else { "" };
        let name = self.fresh(stem);
        self.line(format!("{name}[{}] = {sign}{}", left.join(","), summed_over(&summed, &adjoint.factors)))?;
        Ok(name)
    }

    /// The name of the sum of a tensor's parts, if it has any.
    fn total(&mut self, tensor: &str) -> Result<Option<String>> {
        let mut parts = self.parts.remove(tensor).unwrap_or_default();
        let modes = modes(self.shapes[tensor].len());
        if parts.len() < 2 {
            return Ok(parts.pop());
        }
        let name = self.fresh(&format!("d_{tensor}"));
        let terms = Vec::from_iter(parts.iter().map(|part| format!("{part}[{modes}]")));
        self.line(format!("{name}[{modes}] = {}", terms.join(" + ")))?;
        Ok(Some(name))
    }

    /// A real tensor's gradient may have an imaginary part on the way. Real factors keep that apart, so it goes last.
    fn result(&mut self, input: &str, name: &str) -> Result<()> {
        let modes = modes(self.shapes[input].len());
        let value = match self.total(input)? {
            None => format!("0 * {input}[{modes}]"),
            Some(total) if self.complex.is_empty() || self.complex_inputs.contains(input) => {
                format!("{total}[{modes}]")
            }
            Some(total) => format!("real({total}[{modes}])"),
        };
        let Some(symmetry) = self.program.symmetry(input) else {
            return self.line(format!("{name}[{modes}] = {value}"));
        };
        // Only changes that keep the symmetry are possible, so the gradient is the mean of its images.
        let free = self.fresh(&format!("d_{input}"));
        self.line(format!("{free}[{modes}] = {value}"))?;
        let indices = Vec::from_iter(modes.split(','));
        let image = |r: &Relation| r.phase.around(&format!("{free}[{}]", Vec::from_iter(r.image(&indices)).join(",")));
        let images = Vec::from_iter(symmetry.relations().iter().map(image)).join(" + ");
        self.line(format!("{name}[{modes}] = ({images}) / {}", symmetry.size()))
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        let Some(gradient) = self.total(&statement.name.text)? else { return Ok(()) };
        let left = Vec::from_iter(statement.left_indices());
        let mut factors = format!("{gradient}[{}]", left.join(","));
        if statement.threshold.is_some_and(|least| !least.is_zero()) {
            factors += &format!(" * ({}[{}] != 0)", statement.name.text, left.join(","));
        }
        for term in &statement.terms {
            self.extents = index_extents(statement, term, &self.shapes);
            let adjoint = Adjoint {
                negated: false,
                factors: factors.clone(),
                present: left.iter().copied().collect(),
                indices: distinct(term.index_uses().into_iter().chain(left.iter().copied())),
            };
            self.term(term, &adjoint)?;
        }
        Ok(())
    }

    /// Multiplies or divides an adjoint by the conjugate of an expression, whose tensors are those of `atom`.
    fn include_conjugate(&self, adjoint: &mut Adjoint<'a>, operator: char, text: &str, atom: &'a Atom) {
        match self.may_be_complex(atom) {
            true => adjoint.include(operator, &format!("conj({text})"), atom),
            false => adjoint.include(operator, text, atom),
        }
    }

    /// The product rule: each factor's adjoint is the term's, times the other factors.
    fn term(&mut self, term: &'a Term, above: &Adjoint<'a>) -> Result<()> {
        for (position, factor) in term.factors.iter().enumerate() {
            if !self.is_active(&factor.atom) {
                continue;
            }
            let mut adjoint = Adjoint { negated: above.negated ^ term.negated ^ factor.divides, ..above.clone() };
            // The slope of 1 / x is -1 / x / x.
            let own = std::iter::repeat_n(factor, if factor.divides { 2 } else { 0 });
            for other in term.factors[..position].iter().chain(&term.factors[position + 1..]).chain(own) {
                let operator = if other.divides { '/' } else { '*' };
                self.include_conjugate(&mut adjoint, operator, &other.atom.to_string(), &other.atom);
            }
            self.atom(&factor.atom, adjoint)?;
        }
        Ok(())
    }

    fn atom(&mut self, atom: &'a Atom, mut adjoint: Adjoint<'a>) -> Result<()> {
        match atom {
            Atom::Number { .. } | Atom::Imaginary(_) | Atom::Position(_) => return Ok(()),
            Atom::Compare(..) | Atom::Convert(DType::I64, _) => return Ok(()),
            Atom::Reduce(reduce) => return self.reduce(reduce, atom, adjoint),
            Atom::Binary(binary, left, right) => return self.binary(*binary, [left, right], atom, &adjoint),
            Atom::Tensor(access) => return self.access(access, adjoint),
            Atom::Bracket(_) | Atom::Convert(..) => {}
            Atom::Sum(bound, _) => adjoint.indices.extend(bound.iter().map(|index| index.text.as_str())),
            Atom::Call(function, terms) => match self.through(*function, terms, atom, adjoint)? {
                Some(inner) => adjoint = inner,
                None => return Ok(()),
            },
        }
        atom.inner_terms().try_for_each(|term| self.term(term, &adjoint))
    }

    /// Each point that takes part gets the gradient times its slope. Where there is none, `otherwise` gets it.
    fn reduce(&mut self, reduce: &'a Reduce, atom: &'a Atom, above: Adjoint<'a>) -> Result<()> {
        let Reduce { reduction, bound, body, otherwise, .. } = reduce;
        let (indices, x, condition) = (listed(bound), Terms(body), reduce.condition());
        let holds = String::from_iter(reduce.factors().iter().map(|factor| format!(" * ({factor} != 0)")));
        // The copies that are written here need not have every tensor of the atom, so none counts as present.
        if !otherwise.is_empty() {
            let ones = bound.iter().map(|index| self.ones(&index.text, self.extents[index.text.as_str()]));
            let ones = ones.collect::<Result<Vec<_>>>()?.join(" * ");
            let mut adjoint = above.clone();
            adjoint.factors += &format!(" * (sum({indices}: {ones}{holds}) == 0)");
            otherwise.iter().try_for_each(|term| self.term(term, &adjoint))?;
        }
        let mut adjoint = above;
        adjoint.indices.extend(bound.iter().map(|index| index.text.as_str()));
        adjoint.factors += &holds;
        match reduction {
            Reduction::Sum => {}
            Reduction::Max | Reduction::Min => {
                let wins = format!("(({x}) == {atom})");
                adjoint.include('*', &format!("{wins} / sum({indices}: {wins}{holds})"), atom);
            }
            // The product of the others, also where one of them is zero.
            Reduction::Prod => {
                let (zeros, base) = (format!("sum({indices}: (({x}) == 0){holds})"), format!("({x} + (({x}) == 0))"));
                let product = format!("prod({indices}: {base}{condition})");
                adjoint.factors += &format!(" * ({zeros} == (({x}) == 0))");
                for (operator, text) in [('*', product), ('/', base)] {
                    let text = if self.may_be_complex(atom) { format!("conj({text})") } else { text };
                    adjoint.factors += &format!(" {operator} {text}");
                }
            }
        }
        body.iter().try_for_each(|term| self.term(term, &adjoint))
    }

    /// The chain rule for a power or a function of two arguments.
    fn binary(&mut self, binary: Binary, sides: [&'a [Term]; 2], atom: &'a Atom, above: &Adjoint<'a>) -> Result<()> {
        let [x, y] = sides.map(|side| format!("({})", Terms(side)));
        let winning = |a: &str, b: &str| format!("(({a} > {b}) + ({a} == {b}) / 2)");
        let slopes = match binary {
            Binary::Maximum => [winning(&x, &y), winning(&y, &x)],
            Binary::Minimum => [winning(&y, &x), winning(&x, &y)],
            Binary::Mod => ["1".to_owned(), format!("(-floor({x} / {y}))")],
            Binary::Atan2 => [&y, &format!("-{x}")].map(|above| format!("({above} / ({x} * {x} + {y} * {y}))")),
            _ => match natural_number(sides[1]) {
                Some(2) => [format!("(2 * {x})"), String::new()],
                Some(power @ 3..) => [format!("({power} * {x} ** {})", power - 1), String::new()],
                _ => [format!("({y} * {x} ** ({y} - 1))"), format!("({atom} * log({x}))")],
            },
        };
        for (side, slope) in sides.into_iter().zip(slopes) {
            let mut adjoint = above.clone();
            let slope = if self.may_be_complex(atom) { format!("conj({slope})") } else { slope };
            adjoint.factors += &format!(" * {slope}");
            side.iter().try_for_each(|term| self.term(term, &adjoint))?;
        }
        Ok(())
    }

    /// The chain rule: the adjoint of the argument of a `call`, unless its function is flat.
    fn through(
        &mut self,
        function: Function,
        argument: &[Term],
        call: &'a Atom,
        mut adjoint: Adjoint<'a>,
    ) -> Result<Option<Adjoint<'a>>> {
        let x = Terms(argument);
        let is_complex = self.may_be_complex(call);
        let mut by_slope = |operator: char, text: String| self.include_conjugate(&mut adjoint, operator, &text, call);
        match function {
            Function::Exp => by_slope('*', format!("exp({x})")),
            Function::Log => by_slope('/', format!("({x})")),
            Function::Tanh => by_slope('*', format!("(1 - tanh({x}) * tanh({x}))")),
            Function::Sqrt => by_slope('/', format!("(2 * sqrt({x}))")),
            Function::Rsqrt => by_slope('/', format!("(-2 * ({x}) * sqrt({x}))")),
            // Unlike 1 - sigmoid(x), the second factor keeps its precision where x is large.
            Function::Sigmoid => by_slope('*', format!("(sigmoid({x}) * sigmoid(-({x})))")),
            Function::Sin => by_slope('*', format!("cos({x})")),
            Function::Cos => by_slope('*', format!("(-sin({x}))")),
            Function::Tan => by_slope('*', format!("(1 + tan({x}) ** 2)")),
            Function::Asin => by_slope('*', format!("rsqrt(1 - ({x}) ** 2)")),
            Function::Acos => by_slope('*', format!("(-rsqrt(1 - ({x}) ** 2))")),
            Function::Atan => by_slope('/', format!("(1 + ({x}) ** 2)")),
            Function::Sinh => by_slope('*', format!("cosh({x})")),
            Function::Cosh => by_slope('*', format!("sinh({x})")),
            Function::Asinh => by_slope('*', format!("rsqrt(({x}) ** 2 + 1)")),
            Function::Acosh => by_slope('*', format!("(rsqrt({x} - 1) * rsqrt({x} + 1))")),
            Function::Atanh => by_slope('/', format!("(1 - ({x}) ** 2)")),
            Function::Erf => by_slope('*', format!("({FRAC_2_SQRT_PI} * exp(-({x}) ** 2))")),
            Function::Expm1 => by_slope('*', format!("exp({x})")),
            Function::Log1p => by_slope('/', format!("({x} + 1)")),
            Function::Log2 => by_slope('/', format!("({LN_2} * ({x}))")),
            Function::Log10 => by_slope('/', format!("({LN_10} * ({x}))")),
            // Only the part of a change that is across the value turns it.
            Function::Sign if is_complex => {
                adjoint.include('*', &format!("conj({call})"), call);
                adjoint = self.mapped(Function::Imag, adjoint, call)?;
                adjoint.include('*', &format!("1j * {call} / abs({x})"), call);
            }
            Function::Sign | Function::Floor | Function::Ceil | Function::Trunc | Function::Round => return Ok(None),
            Function::Relu => adjoint.include('*', &format!("nonzero(relu({x}))"), call),
            Function::Abs => {
                if is_complex {
                    adjoint = self.mapped(Function::Real, adjoint, call)?;
                }
                adjoint.include('*', &format!("(({x}) / abs({x}))"), call);
            }
            Function::Nonzero | Function::IsNan | Function::IsInf => return Ok(None),
            Function::Imag if !is_complex => return Ok(None),
            Function::Conj | Function::Real if !is_complex => {}
            Function::Conj | Function::Real => adjoint = self.mapped(function, adjoint, call)?,
            Function::Imag => {
                adjoint = self.mapped(Function::Real, adjoint, call)?;
                adjoint.factors += " * 1j";
            }
            other => return Err(Error::rejected(format!("{other:?} has no derivative"))),
        }
        Ok(Some(adjoint))
    }

    /// A function of an adjoint, which is first summed to the indices of `call`.
    fn mapped(&mut self, function: Function, adjoint: Adjoint<'a>, call: &'a Atom) -> Result<Adjoint<'a>> {
        let indices = distinct(call.index_uses());
        let summed = self.assign("d_argument", &indices, adjoint)?;
        let factors = format!("{}({summed}[{}])", function.name(), indices.join(","));
        Ok(Adjoint { negated: false, factors, present: indices.iter().copied().collect(), indices })
    }

    /// A range, a position or a repeated index reads part of a mode. The same part of an identity puts it back.
    /// A gather is undone by a scatter.
    fn access(&mut self, access: &'a Access, mut adjoint: Adjoint<'a>) -> Result<()> {
        let name = access.name.text.as_str();
        let mut left: Vec<String> = Vec::new();
        for (at, extent) in access.subscripts.iter().zip(self.shapes[name].clone()) {
            if let Some(index) = at.index.as_ref().filter(|index| at.range.is_none() && !left.contains(index)) {
                left.push(index.clone());
                continue;
            }
            let is_free = |index: &String| !left.contains(index) && !adjoint.indices.contains(&index.as_str());
            let whole = (0..).map(|number| format!("m{number}")).find(is_free).expect("indices are finitely many");
            if let Some(positions) = &at.gather {
                adjoint.factors += &format!(" * ({positions} == {whole}) * {}", self.ones(&whole, extent)?);
                adjoint.present.extend(positions.indices());
                left.push(whole);
                continue;
            }
            let identity = self.helper(format!("identity{extent}"), |writer, name| {
                writer.line(format!("const {name}[{extent}, {extent}] = identity"))
            })?;
            adjoint.factors += &format!(" * {identity}[{whole},{at}]");
            adjoint.present.extend(at.index.as_deref());
            left.push(whole);
        }
        if let Some(Some(mask)) = self.masks.get(name) {
            adjoint.factors += &format!(" * nonzero({mask}[{}])", left.join(","));
            let unchanged = access.indices().filter(|index| left.iter().any(|own| own == index));
            adjoint.present.extend(unchanged);
        }
        let part = self.assign(&format!("d_{name}"), &Vec::from_iter(left.iter().map(String::as_str)), adjoint)?;
        self.parts.entry(name).or_default().push(part);
        Ok(())
    }
}

/// Indices for all modes of a tensor.
fn modes(order: usize) -> String {
    Vec::from_iter((0..order).map(|mode| format!("m{mode}"))).join(",")
}
