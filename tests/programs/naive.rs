//! Random programs, and an interpreter that evaluates them element by element. It shares no code with the engine.

use std::collections::BTreeMap;

use fastrand::Rng;
use goalc::tensor::{DType, Inputs, Tensor};

use crate::structured::Structured;
use crate::{elements, random_tensor};

/// Indices of one letter class share an extent, so tensors can be transposed and their diagonals taken.
const INDICES: [(char, usize); 7] = [('i', 7), ('j', 7), ('k', 7), ('a', 5), ('b', 5), ('p', 11), ('u', 1)];
/// A mode of this extent is only ever used through a range or a position.
const LONG: usize = 13;

type Point = [usize; INDICES.len()];

#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

#[derive(Clone)]
enum Subscript {
    Index(usize),
    Range(usize, usize),
    At(usize),
    /// An integer vector, and its index.
    Gather(String, usize),
}

enum Atom {
    Number(f64),
    Tensor(String, Vec<Subscript>),
    Position(usize),
    /// A function, or without a name a bracket.
    Call(&'static str, Vec<Term>),
    Sum(Vec<usize>, Vec<Term>),
    Compare(Vec<Term>, &'static str, Vec<Term>),
    /// A function of two arguments, or `**`.
    Binary(&'static str, Vec<Term>, Vec<Term>),
    /// A reduction's name and indices, and then its body, its `where` and its `else`. The last two may be empty.
    Reduce(&'static str, Vec<usize>, [Vec<Term>; 3]),
}

/// What a case has, beyond sums of products, comparisons and the functions that every device has.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    /// Inputs have random blocks and symmetries, and results are often made symmetric.
    Structured,
    /// All of the language.
    General,
    /// The same with infinities and NaN. There are no sums over an index or quotients, whose order would then matter.
    NotFinite,
}

struct Term {
    sign: f64,
    factors: Vec<(char, Atom)>,
}

fn single(atom: Atom) -> Vec<Term> {
    vec![Term { sign: 1.0, factors: vec![('*', atom)] }]
}

pub struct Case {
    pub text: String,
    /// Statements as they were before an ambiguous bracket got its explicit sum.
    pub ambiguous: Vec<String>,
    pub inputs: Inputs,
    pub arrays: BTreeMap<String, Array>,
    pub assigned: Vec<String>,
    rng: Rng,
    kind: Kind,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        Self::of_kind(seed, Kind::Plain)
    }

    pub fn of_kind(seed: u64, kind: Kind) -> Self {
        let rng = Rng::with_seed(seed);
        let mut case = Self {
            text: String::new(),
            ambiguous: Vec::new(),
            inputs: Inputs::new(),
            arrays: BTreeMap::new(),
            assigned: Vec::new(),
            rng,
            kind,
        };
        for number in 0..case.rng.usize(1..=5) {
            case.statement(format!("S{number}"));
        }
        case
    }

    fn statement(&mut self, name: String) {
        let mut pool: Vec<usize> = (0..INDICES.len()).collect();
        self.rng.shuffle(&mut pool);
        pool.truncate(self.rng.usize(2..=5));
        let terms = loop {
            let terms: Vec<Term> = (0..[1, 1, 2, 3][self.rng.usize(..4)]).map(|_| self.term(&pool, 0)).collect();
            if !self.is_general() || points(&indices_of(&terms)) * work(&terms) < MOST_WORK {
                break terms;
            }
        };
        let used = indices_of(&terms);
        let mut left: Vec<usize> =
            pool.into_iter().filter(|index| used.contains(index) && self.rng.f64() < 0.65).take(4).collect();
        if self.kind == Kind::NotFinite {
            left = used;
        }
        let alike = |&(a, b): &(usize, usize)| a < b && INDICES[left[a]].1 == INDICES[left[b]].1;
        let pair = (0..left.len()).flat_map(|a| (0..left.len()).map(move |b| (a, b))).find(alike);
        self.assign(name.clone(), left.clone(), terms);
        if let Some((a, b)) = pair.filter(|_| self.kind == Kind::Structured) {
            let mut swapped = left.clone();
            swapped.swap(a, b);
            let term = |sign: f64, indices: &[usize]| {
                let subscripts = indices.iter().map(|&index| Subscript::Index(index)).collect();
                Term { sign, factors: vec![('*', Atom::Tensor(name.clone(), subscripts))] }
            };
            let terms = vec![term(1.0, &left), term(if self.rng.bool() { 1.0 } else { -1.0 }, &swapped)];
            self.assign(format!("{name}s"), left, terms);
        }
    }

    fn assign(&mut self, name: String, left: Vec<usize>, mut terms: Vec<Term>) {
        let mut values = Vec::new();
        each_point(&left, [0; INDICES.len()], &mut |point| {
            let mut sum = 0.0;
            for term in &terms {
                let own: Vec<usize> =
                    indices_of(std::slice::from_ref(term)).into_iter().filter(|i| !left.contains(i)).collect();
                each_point(&own, point, &mut |point| sum += self.value_of(term, point));
            }
            values.push(sum);
        });
        let written: Vec<String> = left.iter().map(|&index| INDICES[index].0.to_string()).collect();
        let line = |terms: &[Term]| format!("{name}[{}] = {}\n", written.join(","), text_of(terms));
        for position in 0..terms.len() {
            let ambiguous = ambiguous_indices(&terms[position], &left);
            if !ambiguous.is_empty() {
                self.ambiguous.push(line(&terms));
                let term = terms.remove(position);
                terms.insert(position, single(Atom::Sum(ambiguous, vec![term])).remove(0));
            }
        }
        self.text += &line(&terms);
        if self.is_general() && self.rng.usize(..6) == 0 {
            // No value is within rounding of this.
            const LEAST: f64 = 1.234_567;
            self.text.insert_str(self.text.len() - 1, &format!(" drop {LEAST}"));
            values.iter_mut().filter(|value| value.abs() < LEAST).for_each(|value| *value = 0.0);
        }
        self.arrays.insert(name.clone(), Array { shape: left.iter().map(|&index| INDICES[index].1).collect(), values });
        self.assigned.push(name);
    }

    fn is_general(&self) -> bool {
        matches!(self.kind, Kind::General | Kind::NotFinite)
    }

    /// One of the forms that only general cases have.
    fn general(&mut self, pool: &[usize], depth: usize) -> Atom {
        let group = |case: &mut Self| Vec::from_iter((0..case.rng.usize(1..=2)).map(|_| case.term(pool, depth + 1)));
        // Where a function jumps, its argument must be exact.
        let exact = |case: &mut Self| {
            let shift = Term { sign: -1.0, factors: vec![('*', Atom::Number([0.5, 1.0, 0.0][case.rng.usize(..3)]))] };
            single(case.input(pool)).into_iter().chain([shift]).collect::<Vec<_>>()
        };
        let mut choose = |names: &[&'static str]| names[self.rng.usize(..names.len())];
        match choose(&["smooth", "steps", "pair", "power", "reduce", "reduce", "reduce"]) {
            "smooth" => Atom::Call(choose(&["sin", "cos", "atan", "expm1"]), exact(self)),
            "steps" => Atom::Call(choose(&["sign", "floor", "ceil", "round", "relu", "isnan", "isinf"]), exact(self)),
            "pair" => Atom::Binary(choose(&["maximum", "minimum"]), group(self), group(self)),
            "power" => Atom::Binary("**", exact(self), single(Atom::Number(self.rng.usize(..4) as f64))),
            _ => {
                let name = choose(&["max", "min", "max", "min", "prod", "sum"]);
                let name = if name == "sum" && self.kind == Kind::NotFinite { "max" } else { name };
                let body = if name == "prod" { single(self.input(pool)) } else { group(self) };
                let factors =
                    Vec::from_iter((0..self.rng.usize(..3)).map(|_| {
                        ('*', if self.rng.usize(..4) == 0 { self.comparison(pool) } else { self.input(pool) })
                    }));
                let condition = Vec::from_iter((!factors.is_empty()).then_some(Term { sign: 1.0, factors }));
                let mut own = [indices_of(&body), indices_of(&condition)].concat();
                self.rng.shuffle(&mut own);
                own.truncate(if name == "prod" { 1 } else { self.rng.usize(1..=2) });
                own.dedup();
                let otherwise = match self.rng.usize(..4) {
                    _ if condition.is_empty() => Vec::new(),
                    0 => single(Atom::Number(if self.kind == Kind::NotFinite { f64::INFINITY } else { 7.0 })),
                    1 => single(self.input(pool)),
                    _ => Vec::new(),
                };
                if own.is_empty() {
                    Atom::Call("abs", body)
                } else {
                    Atom::Reduce(name, own, [body, condition, otherwise])
                }
            }
        }
    }

    fn term(&mut self, pool: &[usize], depth: usize) -> Term {
        let mut factors = Vec::new();
        for position in 0..self.rng.usize(1..=if depth == 0 { 4 } else { 2 }) {
            if self.is_general() && depth < 2 && self.rng.usize(..5) < 2 {
                factors.push(('*', self.general(pool, depth)));
                continue;
            }
            let group =
                |case: &mut Self| Vec::from_iter((0..case.rng.usize(1..=2)).map(|_| case.term(pool, depth + 1)));
            factors.push(match self.rng.usize(..if depth < 2 { 20 } else { 11 }) {
                14 | 18 if self.kind == Kind::NotFinite => ('*', self.input(pool)),
                0 => ('*', Atom::Number([2.0, 0.5, 3.0][self.rng.usize(..3)])),
                11 => ('*', Atom::Call(["", "abs", "relu"][self.rng.usize(..3)], group(self))),
                12 if self.rng.bool() => ('*', Atom::Call("exp", single(Atom::Call("tanh", group(self))))),
                12 => ('*', Atom::Call("sigmoid", group(self))),
                13 => ('*', Atom::Call("nonzero", single(self.input(pool)))),
                14 if position > 0 => {
                    let mut positive = single(Atom::Call("abs", group(self)));
                    positive.extend(single(Atom::Number(1.0)));
                    ('/', Atom::Call("", positive))
                }
                15 if position > 0 => ('/', Atom::Number(4.0)),
                16 => ('*', self.comparison(pool)),
                17 => ('*', self.comparison_of_indices(&factors).unwrap_or_else(|| self.comparison(pool))),
                18 => {
                    let terms = group(self);
                    let mut own = indices_of(&terms);
                    self.rng.shuffle(&mut own);
                    own.truncate(self.rng.usize(1..=2));
                    ('*', if own.is_empty() { Atom::Call("", terms) } else { Atom::Sum(own, terms) })
                }
                19 => ('*', Atom::Call("", group(self))),
                _ => ('*', self.known(pool).unwrap_or_else(|| self.input(pool))),
            });
        }
        Term { sign: if self.rng.bool() { 1.0 } else { -1.0 }, factors }
    }

    fn comparator(&mut self) -> &'static str {
        ["<", "<=", ">", ">=", "==", "!="][self.rng.usize(..6)]
    }

    /// Its sides are inputs and small numbers, so that no rounding can decide a tie.
    fn comparison(&mut self, pool: &[usize]) -> Atom {
        let number = Atom::Number([0.0, 1.0, 2.0, -1.0, 1.5, f64::INFINITY][self.rng.usize(..6)]);
        let (input, comparator) = (single(self.input(pool)), self.comparator());
        let comparison = match self.rng.usize(..6) {
            0 => return Atom::Call("not ", input),
            1 => Atom::Compare(input, comparator, single(number)),
            2 => Atom::Compare(single(number), comparator, input),
            3 => {
                let sum = input.into_iter().chain(single(self.input(pool))).collect();
                Atom::Compare(sum, comparator, single(self.input(pool)))
            }
            _ => Atom::Compare(input, comparator, single(self.input(pool))),
        };
        Atom::Call(if self.rng.usize(..4) == 0 { "not " } else { "" }, single(comparison))
    }

    /// Compares indices to which a tensor among the earlier factors gives an extent.
    fn comparison_of_indices(&mut self, factors: &[(char, Atom)]) -> Option<Atom> {
        let known = Vec::from_iter(factors.iter().flat_map(|(_, atom)| uses_in(atom)));
        let [a, b] = [self.rng.choice(&known)?, self.rng.choice(&known)?].map(|&index| single(Atom::Position(index)));
        let right = match self.rng.usize(..3) {
            0 => b.into_iter().chain(single(Atom::Number(1.0))).collect(),
            _ => b,
        };
        Some(Atom::Call("", single(Atom::Compare(a, self.comparator(), right))))
    }

    /// An earlier result or input, if its modes can be given indices from the pool.
    fn known(&mut self, pool: &[usize]) -> Option<Atom> {
        let names = if self.rng.f64() < 0.7 { self.assigned.clone() } else { self.arrays.keys().cloned().collect() };
        let name = self.rng.choice(names).filter(|_| self.rng.f64() < 0.7)?;
        let subscripts =
            self.arrays[&name].shape.clone().into_iter().map(|extent| self.subscript(pool, extent)).collect();
        Some(Atom::Tensor(name, subscripts))
    }

    fn subscript(&mut self, pool: &[usize], extent: usize) -> Subscript {
        if self.is_general() && self.rng.usize(..4) == 0 {
            let (index, name) = (pool[self.rng.usize(..pool.len())], format!("P{}", self.arrays.len()));
            let positions = Vec::from_iter((0..INDICES[index].1).map(|_| self.rng.i64(0..extent as i64)));
            let values = positions.iter().map(|&position| position as f64).collect();
            self.arrays.insert(name.clone(), Array { shape: vec![positions.len()], values });
            self.inputs.insert(&name, Tensor::from_dense(&[positions.len() as u64], positions).unwrap());
            return Subscript::Gather(name, index);
        }
        let with = |fits: fn(usize, usize) -> bool| {
            Vec::from_iter(pool.iter().copied().filter(|&i| fits(INDICES[i].1, extent)))
        };
        match (self.rng.choice(with(|own, mode| own == mode)), self.rng.choice(with(|own, mode| own < mode))) {
            (Some(index), _) => Subscript::Index(index),
            (None, Some(index)) => Subscript::Range(index, self.rng.usize(..=extent - INDICES[index].1)),
            (None, None) => Subscript::At(self.rng.usize(..extent)),
        }
    }

    fn input(&mut self, pool: &[usize]) -> Atom {
        let mut indices = pool.to_vec();
        self.rng.shuffle(&mut indices);
        indices.truncate([0, 1, 2, 2, 2, 2, 3, 3][self.rng.usize(..8)]);
        let (mut shape, mut subscripts) = (Vec::new(), Vec::new());
        for index in indices {
            let long = self.rng.f64() < if self.is_general() { 0.15 } else { 0.05 };
            shape.push(if long { LONG } else { INDICES[index].1 });
            subscripts.push(if long { self.subscript(pool, LONG) } else { Subscript::Index(index) });
        }
        let (name, density) = (format!("T{}", self.arrays.len()), [0.04, 0.08, 0.3, 0.7, 1.0][self.rng.usize(..5)]);
        let extents = Vec::from_iter(shape.iter().map(|&extent| extent as u64));
        let (tensor, values) = match self.kind {
            Kind::Structured => self.structured_input(&name, &extents),
            Kind::NotFinite if self.rng.bool() => {
                let mut values = elements(&random_tensor(&extents, density, self.rng.u64(..)));
                for value in values.iter_mut().filter(|value| **value == 3.0) {
                    *value = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 3.0, 3.0][self.rng.usize(..5)];
                }
                (Tensor::from_dense(&extents, values.clone()).unwrap(), values)
            }
            _ => {
                let tensor = random_tensor(&extents, density, self.rng.u64(..));
                (tensor.clone(), elements(&tensor))
            }
        };
        self.arrays.insert(name.clone(), Array { shape, values });
        self.inputs.insert(&name, tensor);
        Atom::Tensor(name, subscripts)
    }

    /// A tensor and its elements. Its symmetry is declared in the program, or else is on the tensor.
    fn structured_input(&mut self, name: &str, shape: &[u64]) -> (Tensor, Vec<f64>) {
        let sample = Structured::new(&mut self.rng, shape, DType::F64);
        let values = sample.elements.iter().map(|element| element.re).collect();
        if sample.generators.is_empty() || self.rng.bool() {
            return (sample.tensor(), values);
        }
        let side =
            |modes: &[usize]| format!("{name}[{}]", Vec::from_iter(modes.iter().map(|m| format!("m{m}"))).join(","));
        self.text += &format!("symmetry {}\n", sample.written(side));
        (sample.without_symmetry, values)
    }

    fn value_of(&self, term: &Term, point: Point) -> f64 {
        let total = |terms: &[Term], point| terms.iter().map(|term| self.value_of(term, point)).sum::<f64>();
        let atom = |atom: &Atom| match atom {
            Atom::Number(number) => *number,
            Atom::Tensor(name, subscripts) => {
                let position = |subscript: &Subscript| match *subscript {
                    Subscript::Index(index) => point[index],
                    Subscript::Range(index, start) => start + point[index],
                    Subscript::At(position) => position,
                    Subscript::Gather(ref name, index) => self.arrays[name].values[point[index]] as usize,
                };
                let Array { shape, values } = &self.arrays[name];
                values[subscripts.iter().zip(shape).fold(0, |offset, (at, extent)| offset * extent + position(at))]
            }
            Atom::Position(index) => point[*index] as f64,
            Atom::Sum(own, terms) => {
                let mut sum = 0.0;
                each_point(own, point, &mut |point| sum += total(terms, point));
                sum
            }
            Atom::Binary(name, left, right) => combined(name, total(left, point), total(right, point)),
            Atom::Reduce(name, own, [body, condition, otherwise]) => {
                let mut values = Vec::new();
                each_point(own, point, &mut |point| {
                    values.extend((condition.is_empty() || total(condition, point) != 0.0).then(|| total(body, point)));
                });
                values.into_iter().reduce(|a, b| combined(name, a, b)).unwrap_or_else(|| total(otherwise, point))
            }
            Atom::Compare(left, comparator, right) => {
                let (a, b) = (total(left, point), total(right, point));
                f64::from(match *comparator {
                    "<" => a < b,
                    "<=" => a <= b,
                    ">" => a > b,
                    ">=" => a >= b,
                    "==" => a == b,
                    _ => a != b,
                })
            }
            Atom::Call(function, terms) => {
                let argument = total(terms, point);
                match *function {
                    "abs" => argument.abs(),
                    "relu" => combined("max", argument, 0.0),
                    "sin" => argument.sin(),
                    "cos" => argument.cos(),
                    "atan" => argument.atan(),
                    "expm1" => argument.exp() - 1.0,
                    "sign" if argument != 0.0 => argument.signum(),
                    "floor" => argument.floor(),
                    "ceil" => argument.ceil(),
                    "round" => argument.round_ties_even(),
                    "isnan" => f64::from(argument.is_nan()),
                    "isinf" => f64::from(argument.is_infinite()),
                    "exp" => argument.exp(),
                    "tanh" => argument.tanh(),
                    "sigmoid" => 1.0 / (1.0 + (-argument).exp()),
                    "not " => f64::from(argument == 0.0),
                    "nonzero" => f64::from(argument != 0.0),
                    _ => argument,
                }
            }
        };
        term.factors.iter().fold(term.sign, |value, (how, factor)| {
            if *how == '/' { value / atom(factor) } else { combined("prod", value, atom(factor)) }
        })
    }
}

/// Nested reductions are evaluated anew at every point, so a statement of more steps than this is drawn again.
const MOST_WORK: usize = 20_000;

fn points(indices: &[usize]) -> usize {
    indices.iter().map(|&index| INDICES[index].1).product()
}

/// The atoms that are evaluated for one point.
fn work(terms: &[Term]) -> usize {
    let of_atom = |(_, atom): &(char, Atom)| match atom {
        Atom::Call(_, terms) => work(terms),
        Atom::Sum(own, terms) => points(own) * work(terms),
        Atom::Reduce(_, own, parts) => points(own) * parts.iter().map(|terms| work(terms)).sum::<usize>(),
        Atom::Compare(left, _, right) | Atom::Binary(_, left, right) => work(left) + work(right),
        _ => 1,
    };
    terms.iter().flat_map(|term| &term.factors).map(of_atom).sum()
}

fn combined(name: &str, a: f64, b: f64) -> f64 {
    match name {
        "prod" if a == 0.0 || b == 0.0 => 0.0,
        "prod" => a * b,
        "sum" => a + b,
        "**" => (0..b as usize).fold(1.0, |power, _| power * a),
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        "max" | "maximum" => a.max(b),
        _ => a.min(b),
    }
}

fn each_point(indices: &[usize], mut point: Point, visit: &mut dyn FnMut(Point)) {
    let [first, rest @ ..] = indices else { return visit(point) };
    for position in 0..INDICES[*first].1 {
        point[*first] = position;
        each_point(rest, point, visit);
    }
}

/// Each use of an index that no sum in the atom binds.
fn uses_in(atom: &Atom) -> Vec<usize> {
    let index = |subscript: &Subscript| match *subscript {
        Subscript::Index(index) | Subscript::Range(index, _) | Subscript::Gather(_, index) => Some(index),
        Subscript::At(_) => None,
    };
    match atom {
        Atom::Number(_) => Vec::new(),
        Atom::Position(index) => vec![*index],
        Atom::Tensor(_, subscripts) => subscripts.iter().filter_map(index).collect(),
        Atom::Call(_, terms) => uses(terms),
        Atom::Sum(own, terms) => uses(terms).into_iter().filter(|index| !own.contains(index)).collect(),
        Atom::Compare(left, _, right) | Atom::Binary(_, left, right) => [uses(left), uses(right)].concat(),
        Atom::Reduce(_, own, [body, condition, otherwise]) => {
            let inside = [uses(body), uses(condition)].concat();
            inside.into_iter().filter(|index| !own.contains(index)).chain(uses(otherwise)).collect()
        }
    }
}

fn uses(terms: &[Term]) -> Vec<usize> {
    terms.iter().flat_map(|term| &term.factors).flat_map(|(_, atom)| uses_in(atom)).collect()
}

fn indices_of(terms: &[Term]) -> Vec<usize> {
    let mut indices = uses(terms);
    indices.sort_unstable();
    indices.dedup();
    indices
}

/// The brackets of several terms that are factors of a product, each with the indices that sums around it bind.
fn brackets<'a>(term: &'a Term, is_factor: bool, bound: &[usize], found: &mut Vec<(&'a [Term], Vec<usize>)>) {
    let is_factor = is_factor || term.factors.len() > 1;
    for (_, atom) in &term.factors {
        match atom {
            Atom::Call("", terms) if terms.len() == 1 => brackets(&terms[0], is_factor, bound, found),
            Atom::Call(function, terms) => {
                found.extend((function.is_empty() && is_factor).then(|| (&terms[..], bound.to_vec())));
                terms.iter().for_each(|term| brackets(term, false, bound, found));
            }
            Atom::Sum(own, terms) => terms.iter().for_each(|term| brackets(term, false, &[bound, own].concat(), found)),
            Atom::Reduce(_, own, [body, ..]) => {
                body.iter().for_each(|term| brackets(term, false, &[bound, own].concat(), found))
            }
            Atom::Binary(_, left, right) => {
                left.iter().chain(right).for_each(|term| brackets(term, false, bound, found))
            }
            _ => {}
        }
    }
}

/// The summed indices that occur in only some terms of a bracket, and nowhere outside it.
fn ambiguous_indices(term: &Term, left: &[usize]) -> Vec<usize> {
    let whole = std::slice::from_ref(term);
    let mut found = Vec::new();
    brackets(term, false, &[], &mut found);
    let count = |terms: &[Term], index: usize| uses(terms).into_iter().filter(|&used| used == index).count();
    let is_ambiguous = |&index: &usize| {
        found.iter().any(|(terms, bound)| {
            let some_lack_it = terms.chunks(1).any(|term| count(term, index) == 0);
            !bound.contains(&index) && count(terms, index) == count(whole, index) && some_lack_it
        })
    };
    indices_of(whole).into_iter().filter(|index| !left.contains(index)).filter(is_ambiguous).collect()
}

fn text_of(terms: &[Term]) -> String {
    let subscript = |subscript: &Subscript| match *subscript {
        Subscript::Index(index) => INDICES[index].0.to_string(),
        Subscript::Range(index, start) => format!("{} in {start}..{}", INDICES[index].0, start + INDICES[index].1),
        Subscript::At(position) => position.to_string(),
        Subscript::Gather(ref name, index) => format!("{name}[{}]", INDICES[index].0),
    };
    let factor = |(how, atom): &(char, Atom)| match atom {
        Atom::Number(number) => format!(" {how} {number}"),
        Atom::Tensor(name, at) => format!(" {how} {name}[{}]", Vec::from_iter(at.iter().map(subscript)).join(",")),
        Atom::Position(index) => format!(" {how} {}", INDICES[*index].0),
        Atom::Sum(own, terms) => {
            let own = Vec::from_iter(own.iter().map(|&index| INDICES[index].0.to_string()));
            format!(" {how} sum({}: {})", own.join(", "), text_of(terms))
        }
        Atom::Compare(left, comparator, right) => format!(" {how} {} {comparator} {}", text_of(left), text_of(right)),
        Atom::Binary("**", left, right) => format!(" {how} ({}) ** {}", text_of(left), text_of(right)),
        Atom::Binary(name, left, right) => format!(" {how} {name}({}, {})", text_of(left), text_of(right)),
        Atom::Reduce(name, own, parts) => {
            let own = Vec::from_iter(own.iter().map(|&index| INDICES[index].0.to_string()));
            let parts = ["", " where ", " else "].into_iter().zip(parts).filter(|(_, terms)| !terms.is_empty());
            format!(
                " {how} {name}({}: {})",
                own.join(", "),
                String::from_iter(parts.map(|(word, terms)| word.to_owned() + &text_of(terms)))
            )
        }
        Atom::Call(function, terms) => format!(" {how} {function}({})", text_of(terms)),
    };
    let term = |term: &Term| {
        format!(
            " {}{}",
            if term.sign < 0.0 { '-' } else { '+' },
            &String::from_iter(term.factors.iter().map(factor))[2..]
        )
    };
    String::from_iter(terms.iter().map(term)).trim_start_matches([' ', '+']).to_owned()
}
