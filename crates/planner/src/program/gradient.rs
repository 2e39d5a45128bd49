//! Reverse-mode differentiation, from text to text.
//!
//! Statements are visited last to first. The gradient of each is carried down through its factors to every use of a
//! tensor, where it becomes a new statement. Nothing is ordered or fused here: that is left to the planner.

use goalc_base::diagnostic::Source;
use goalc_base::{Error, Result};
use goalc_tensor::{DType, Function};
use hashbrown::{HashMap, HashSet};

use super::parse::MAX_BYTES;
use super::print::Sum;
use super::syntax::{Access, Atom, Bounds, Statement, Subscript, Term};
use super::{GivenShape, InputTypes, Program};

impl Program {
    /// The program that carries gradients from this one's outputs back to some of its inputs.
    ///
    /// It takes this program's inputs and, under [`Program::gradient_name`], the gradient of each output. Its outputs
    /// are the gradients of the `wanted` inputs, in that order. Each may name a mask, and is then computed only at the
    /// mask's nonzeros. That is usually a sparse input itself, and a new name is a further input of the same shape.
    ///
    /// `input` gives the shape and type of each input, and the result holds for those alone. The gradient of a complex
    /// value is ∂/∂re + i ∂/∂im, as in PyTorch. `abs` and `relu` have slope 0 at 0.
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
struct Flow<'a> {
    negated: bool,
    factors: String,
    /// The indices that the factors have.
    present: Vec<&'a str>,
    /// The indices that it runs over, with their extents. It is the same all along those that are not present.
    indices: Vec<(&'a str, u64)>,
}

impl<'a> Flow<'a> {
    fn include(&mut self, operator: char, text: &str, accesses: &[&'a Access]) {
        self.factors += &format!(" {operator} {text}");
        self.present.extend(accesses.iter().flat_map(|access| &access.subscripts).filter_map(|at| at.index.as_deref()));
    }
}

struct Writer<'a> {
    program: &'a Program,
    shapes: HashMap<String, Vec<u64>>,
    masks: HashMap<&'a str, Option<&'a str>>,
    /// The tensors that depend on a wanted input.
    active: HashSet<&'a str>,
    /// The tensors that depend on a complex input.
    complex: HashSet<&'a str>,
    /// The tensors that add up to each one's gradient.
    parts: HashMap<&'a str, Vec<String>>,
    taken: HashSet<String>,
    helpers: HashMap<String, String>,
    text: String,
}

impl<'a> Writer<'a> {
    fn new(program: &'a Program, wanted: &[(&'a str, Option<&'a str>)], input: InputTypes) -> Result<Self> {
        let shapes = program.shapes(&|name| input(name).map(|(shape, _)| GivenShape { shape, stated: true }))?;
        let is_complex = |name: &&str| input(name).is_some_and(|(_, dtype)| dtype.is_complex());
        let mut complex: HashSet<&str> = program.inputs().into_iter().filter(is_complex).collect();
        let mut active: HashSet<&str> = wanted.iter().map(|&(name, _)| name).collect();
        for statement in program.needed() {
            for tensors in [&mut active, &mut complex] {
                if statement.accesses().any(|access| tensors.contains(access.name.text.as_str())) {
                    tensors.insert(&statement.name.text);
                }
            }
        }
        let taken = program.names().into_iter().chain(wanted.iter().filter_map(|&(_, mask)| mask)).map(str::to_owned);
        Ok(Self {
            program,
            shapes,
            masks: wanted.iter().copied().collect(),
            active,
            complex,
            parts: HashMap::new(),
            taken: taken.collect(),
            helpers: HashMap::new(),
            text: String::new(),
        })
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

    /// The language has no complex numbers, so i is the root of a -1 that has the type of a complex input.
    fn imaginary_unit(&mut self) -> Result<String> {
        self.helper("imaginary_unit".into(), |writer, name| {
            let input = writer.program.inputs().into_iter().find(|input| writer.complex.contains(input));
            let (input, zero) = (input.expect("complex values come from inputs"), writer.fresh("complex_zero"));
            writer.line(format!("{zero} = 0 * {input}[{}]", modes(writer.shapes[input].len())))?;
            writer.line(format!("{name} = sqrt({zero} - 1)"))
        })
    }

    /// Each index of some accesses once, with its extent.
    fn indices(&self, accesses: &[&'a Access]) -> Vec<(&'a str, u64)> {
        let mut indices: Vec<(&str, u64)> = Vec::new();
        for access in accesses {
            for (Subscript { index, range, .. }, &extent) in
                access.subscripts.iter().zip(&self.shapes[&access.name.text])
            {
                let length = range.map_or(extent, |Bounds { start, end }| end.unwrap_or(extent) - start);
                let new = index.as_deref().filter(|index| indices.iter().all(|known| known.0 != *index));
                indices.extend(new.map(|index| (index, length)));
            }
        }
        indices
    }

    /// Assigns a flow to a new tensor.
    fn assign(&mut self, stem: &str, left: &str, mut flow: Flow) -> Result<String> {
        for &(index, extent) in flow.indices.iter().filter(|(index, _)| !flow.present.contains(index)) {
            let ones = self
                .helper(format!("ones{extent}"), |writer, name| writer.line(format!("const {name}[{extent}] = 1")))?;
            flow.factors += &format!(" * {ones}[{index}]");
        }
        let name = self.fresh(stem);
        self.line(format!("{name}[{left}] = {}{}", if flow.negated { "-" } else { "" }, flow.factors))?;
        Ok(name)
    }

    /// The name of the sum of a tensor's parts, if it has any.
    fn total(&mut self, tensor: &str) -> Result<Option<String>> {
        let (mut parts, modes) = (self.parts.remove(tensor).unwrap_or_default(), modes(self.shapes[tensor].len()));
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
            Some(total) if self.complex.is_empty() || self.complex.contains(input) => format!("{total}[{modes}]"),
            Some(total) => format!("real({total}[{modes}])"),
        };
        self.line(format!("{name}[{modes}] = {value}"))
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        let Some(gradient) = self.total(&statement.name.text)? else { return Ok(()) };
        let present = Vec::from_iter(statement.indices.iter().map(|index| index.text.as_str()));
        let factors = format!("{gradient}[{}]", present.join(","));
        statement.terms.iter().try_for_each(|term| {
            let indices = self.indices(&term.accesses());
            self.term(term, &Flow { negated: false, factors: factors.clone(), present: present.clone(), indices })
        })
    }

    fn has(tensors: &HashSet<&str>, accesses: &[&Access]) -> bool {
        accesses.iter().any(|access| tensors.contains(access.name.text.as_str()))
    }

    /// Multiplies or divides a flow by the conjugate of an expression over these accesses.
    fn by_conjugate(&self, flow: &mut Flow<'a>, operator: char, text: String, accesses: &[&'a Access]) {
        let text = if Self::has(&self.complex, accesses) { format!("conj({text})") } else { text };
        flow.include(operator, &text, accesses);
    }

    fn term(&mut self, term: &'a Term, above: &Flow<'a>) -> Result<()> {
        for (position, factor) in term.factors.iter().enumerate() {
            if !Self::has(&self.active, &factor.atom.accesses()) {
                continue;
            }
            let mut flow = Flow { negated: above.negated ^ term.negated ^ factor.divides, ..above.clone() };
            // The slope of 1 / x is -1 / x / x.
            let own = std::iter::repeat_n(factor, if factor.divides { 2 } else { 0 });
            for other in term.factors[..position].iter().chain(&term.factors[position + 1..]).chain(own) {
                let operator = if other.divides { '/' } else { '*' };
                self.by_conjugate(&mut flow, operator, other.atom.to_string(), &other.atom.accesses());
            }
            match &factor.atom {
                Atom::Number { .. } => {}
                Atom::Tensor(access) => self.access(access, flow)?,
                Atom::Group(function, terms) => {
                    if let Some(flow) = self.through(*function, terms, flow)? {
                        terms.iter().try_for_each(|term| self.term(term, &flow))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The flow into a function's argument, unless the function is flat.
    fn through(
        &mut self,
        function: Option<Function>,
        terms: &'a [Term],
        mut flow: Flow<'a>,
    ) -> Result<Option<Flow<'a>>> {
        let Some(function) = function else { return Ok(Some(flow)) };
        let (x, accesses) = (Sum(terms), Vec::from_iter(terms.iter().flat_map(Term::accesses)));
        let is_complex = Self::has(&self.complex, &accesses);
        match function {
            Function::Nonzero => return Ok(None),
            Function::Imag if !is_complex => return Ok(None),
            Function::Conj | Function::Real if !is_complex => {}
            Function::Conj => flow = self.mapped(Function::Conj, flow, &accesses)?,
            Function::Real => flow = self.mapped(Function::Real, flow, &accesses)?,
            Function::Imag => {
                flow = self.mapped(Function::Real, flow, &accesses)?;
                flow.include('*', &self.imaginary_unit()?, &[]);
            }
            Function::Abs => {
                if is_complex {
                    flow = self.mapped(Function::Real, flow, &accesses)?;
                }
                flow.include('*', &format!("(({x}) / abs({x}))"), &accesses);
            }
            Function::Relu => flow.include('*', &format!("nonzero(relu({x}))"), &accesses),
            Function::Exp => self.by_conjugate(&mut flow, '*', format!("exp({x})"), &accesses),
            Function::Log => self.by_conjugate(&mut flow, '/', format!("({x})"), &accesses),
            Function::Tanh => self.by_conjugate(&mut flow, '*', format!("(1 - tanh({x}) * tanh({x}))"), &accesses),
            Function::Sqrt => self.by_conjugate(&mut flow, '/', format!("(2 * sqrt({x}))"), &accesses),
            Function::Rsqrt => self.by_conjugate(&mut flow, '/', format!("(-2 * ({x}) * sqrt({x}))"), &accesses),
            other => return Err(Error::rejected(format!("{other:?} has no derivative"))),
        }
        Ok(Some(flow))
    }

    /// A function of a flow, which is first summed to the indices of these accesses.
    fn mapped(&mut self, function: Function, flow: Flow<'a>, accesses: &[&'a Access]) -> Result<Flow<'a>> {
        let indices = self.indices(accesses);
        let present = Vec::from_iter(indices.iter().map(|&(index, _)| index));
        let left = present.join(",");
        let factors = format!("{}({}[{left}])", function.name(), self.assign("d_argument", &left, flow)?);
        Ok(Flow { negated: false, factors, present, indices })
    }

    /// A range, a position or a repeated index reads part of a mode. The same part of an identity puts it back.
    fn access(&mut self, Access { name, subscripts }: &'a Access, mut flow: Flow<'a>) -> Result<()> {
        let mut left: Vec<String> = Vec::new();
        for (at, extent) in subscripts.iter().zip(self.shapes[&name.text].clone()) {
            if let Some(index) = at.index.as_ref().filter(|index| at.range.is_none() && !left.contains(index)) {
                left.push(index.clone());
                continue;
            }
            let is_free = |index: &String| {
                !left.contains(index) && !flow.present.contains(&&**index) && flow.indices.iter().all(|i| i.0 != index)
            };
            let whole = (0..).map(|number| format!("m{number}")).find(is_free).expect("indices are finitely many");
            let identity = self.helper(format!("identity{extent}"), |writer, name| {
                writer.line(format!("const {name}[{extent}, {extent}] = identity"))
            })?;
            flow.factors += &format!(" * {identity}[{whole},{at}]");
            flow.present.extend(at.index.as_deref());
            left.push(whole);
        }
        let left = left.join(",");
        if let Some(Some(mask)) = self.masks.get(name.text.as_str()) {
            flow.factors += &format!(" * nonzero({mask}[{left}])");
            flow.present.extend(subscripts.iter().filter_map(|at| at.index.as_deref()));
        }
        let part = self.assign(&format!("d_{}", name.text), &left, flow)?;
        self.parts.entry(&name.text).or_default().push(part);
        Ok(())
    }
}

/// Indices for all modes of a tensor.
fn modes(order: usize) -> String {
    Vec::from_iter((0..order).map(|mode| format!("m{mode}"))).join(",")
}
