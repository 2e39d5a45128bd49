//! Parses text into the tree of `syntax`, by the grammar in `grammar/ein.pest`. pest's types end here.

use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::{Binary, Reduction};
use goalc_tensor::storage::tensor::MOST_MODES;
use goalc_tensor::symmetry::Phase;
use goalc_tensor::{DType, Function};
use hashbrown::{HashMap, HashSet};
use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::syntax::{
    Access, Atom, Bounds, Declaration, Factor, Name, Reduce, Side, Span, Statement, Subscript, SymmetryDeclaration,
    Term,
};
use crate::ir::graph::Literal;
use crate::ir::number::Number;

/// Room for some 200,000 listed values, and little enough to parse in about a second.
pub(super) const MAX_BYTES: usize = 4 << 20;
/// The levels of parentheses. Every pass recurses on them, so this bounds the stack.
const MAX_NESTING: usize = 64;
/// Planning takes more than linear time in the statements.
const MAX_STATEMENTS: usize = 10_000;
/// As many as a network has tensors.
const MAX_FACTORS: usize = 20_000;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/ein.pest"]
struct Grammar;

/// A program's lines, by their kind.
pub(super) struct Lines {
    pub declarations: Vec<Declaration>,
    pub symmetries: Vec<SymmetryDeclaration>,
    pub statements: Vec<Statement>,
}

pub(super) fn parse(source: &Arc<Source>) -> Result<Lines> {
    let mut reader = Reader { source, ranges: HashMap::new() };
    reader.check_size()?;
    let program = Grammar::parse(Rule::program, &source.text).map_err(|error| reader.syntax_error(&error))?;
    let (mut declarations, mut symmetries, mut statements) = (Vec::new(), Vec::new(), Vec::new());
    for line in program.flat_map(Pair::into_inner) {
        match line.as_rule() {
            Rule::range_declaration => reader.declare_range(line)?,
            Rule::input_declaration | Rule::constant_declaration => declarations.push(reader.declaration(line)?),
            Rule::symmetry_declaration => symmetries.push(reader.symmetry(line)?),
            Rule::statement if statements.len() == MAX_STATEMENTS => {
                return Err(reader.error(span(&line), format!("a program has at most {MAX_STATEMENTS} statements")));
            }
            Rule::statement => statements.push(reader.statement(line)?),
            _ => {}
        }
    }
    Ok(Lines { declarations, symmetries, statements })
}

fn span(pair: &Pair<Rule>) -> Span {
    let span = pair.as_span();
    span.start()..span.start() + span.as_str().trim_end().len()
}

fn name(pair: &Pair<Rule>) -> Name {
    Name { text: pair.as_str().to_owned(), span: span(pair) }
}

/// The parts of a rule that carry meaning.
fn parts(pair: Pair<Rule>) -> impl Iterator<Item = Pair<Rule>> {
    const PUNCTUATION: [Rule; 14] = [
        Rule::close_bracket,
        Rule::close_parenthesis,
        Rule::colon,
        Rule::comma,
        Rule::constant_keyword,
        Rule::drop_keyword,
        Rule::else_keyword,
        Rule::equals,
        Rule::in_keyword,
        Rule::input_keyword,
        Rule::power,
        Rule::range_keyword,
        Rule::symmetry_keyword,
        Rule::where_keyword,
    ];
    pair.into_inner().filter(|part| !PUNCTUATION.contains(&part.as_rule()))
}

fn is_minus(sign: &Pair<Rule>) -> bool {
    sign.as_str() != "+"
}

/// `not x`, which is `x == 0`. Of a comparison it is the opposite one, which stays as sparse as it can be.
fn negation(atom: Atom, span: &Span) -> Atom {
    if let Atom::Bracket(terms) = &atom
        && let [Term { negated: false, factors }] = &terms[..]
        && let [Factor { atom: Atom::Compare(left, comparison, right), .. }] = &factors[..]
    {
        let opposite = Atom::Compare(left.clone(), comparison.negated(), right.clone());
        return Atom::Bracket(vec![Term::of(opposite, span.clone())]);
    }
    let [left, zero] =
        [atom, Atom::Number { value: Number::ZERO, integer: true }].map(|side| Term::of(side, span.clone()));
    Atom::Bracket(vec![Term::of(Atom::Compare(vec![left], Comparison::EQUAL, vec![zero]), span.clone())])
}

/// Terms that are all nonzero exactly where a condition is: its factors, or else the whole of it.
fn conjuncts(condition: Vec<Term>, span: &Span) -> Vec<Term> {
    match &condition[..] {
        [Term { factors, .. }] if factors.iter().all(|factor| !factor.divides) => {
            let of_factor = |Factor { atom, span, .. }: &Factor| match atom {
                Atom::Bracket(inner) => conjuncts(inner.clone(), span),
                Atom::Compare(..) => vec![Term::of(Atom::Bracket(condition.clone()), span.clone())],
                _ => vec![Term::of(atom.clone(), span.clone())],
            };
            factors.iter().flat_map(of_factor).collect()
        }
        _ => vec![Term::of(Atom::Bracket(condition), span.clone())],
    }
}

fn required<'a>(parts: &mut impl Iterator<Item = Pair<'a, Rule>>) -> Pair<'a, Rule> {
    parts.next().expect("the grammar requires this part")
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    ranges: HashMap<String, Bounds>,
}

impl Reader<'_> {
    fn error(&self, span: Span, message: impl Into<String>) -> Error {
        Diagnostic::new(message).label(self.source, span, "").into()
    }

    /// The parser and the later passes recurse on parentheses, so depth is bounded before they start.
    fn check_size(&self) -> Result<()> {
        let text = &self.source.text;
        if text.len() > MAX_BYTES {
            return Err(Error::rejected(format!("{} is too long: a program has at most 4 MiB", self.source.name)));
        }
        let (mut depth, mut brackets, mut in_comment) = (0usize, 0usize, false);
        for (offset, byte) in text.bytes().enumerate() {
            match byte {
                b'\n' | b'\r' => in_comment = false,
                b'#' => in_comment = true,
                b'/' if text[offset..].starts_with("//") => in_comment = true,
                b'(' if !in_comment => depth += 1,
                b')' if !in_comment => depth = depth.saturating_sub(1),
                b'[' if !in_comment => brackets += 1,
                b']' if !in_comment => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            if depth.max(brackets) > MAX_NESTING {
                let what = if depth > brackets { "parentheses" } else { "subscripts" };
                return Err(self.error(offset..offset + 1, format!("{what} nest at most {MAX_NESTING} deep")));
            }
        }
        Ok(())
    }

    fn syntax_error(&self, error: &pest::error::Error<Rule>) -> Error {
        let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = error.location;
        let ErrorVariant::ParsingError { positives, .. } = &error.variant else {
            return self.error(offset..offset, error.variant.message());
        };
        let mut expected = Vec::new();
        for rule in positives {
            let description = match rule {
                Rule::EOI => "the end of the line",
                Rule::sign | Rule::operator | Rule::power | Rule::comparator if positives.contains(&Rule::operator) => {
                    "an operator"
                }
                Rule::equals => "`=`",
                Rule::comma => "`,`",
                Rule::colon => "`:`",
                Rule::close_bracket => "`]`",
                Rule::close_parenthesis => "`)`",
                Rule::bounds | Rule::dots => "a range such as `0..5`",
                Rule::integer => "an integer",
                Rule::any_extent => "`?`",
                Rule::shape => "a shape such as `[2, 3]`",
                Rule::value | Rule::infinity => "a number",
                Rule::identity | Rule::values => "`identity` or a list",
                Rule::entry | Rule::image => "a tensor with its indices",
                Rule::conj_keyword | Rule::symmetry_keyword | Rule::drop_keyword | Rule::threshold => continue,
                Rule::where_keyword | Rule::else_keyword | Rule::condition | Rule::gather => continue,
                Rule::number if positives.len() == 1 => "a number",
                Rule::in_keyword | Rule::range_keyword | Rule::sign | Rule::arguments => continue,
                Rule::name | Rule::index | Rule::program if !positives.contains(&Rule::number) => "a name",
                _ => "a tensor, a number or `(`",
            };
            if !expected.contains(&description) {
                expected.push(description);
            }
        }
        let (found, length) = match self.source.text[offset..].chars().next() {
            None => ("the end of the program".to_owned(), 0),
            Some('\n' | '\r') => ("the end of the line".to_owned(), 0),
            Some(character) => (format!("`{}`", character.escape_debug()), character.len_utf8()),
        };
        let is_in_sum = positives.contains(&Rule::colon) && positives.contains(&Rule::comma);
        let expected = if expected.is_empty() { "`[`".to_owned() } else { expected.join(" or ") };
        let error = self.error(offset..offset + length, format!("expected {expected}, but found {found}"));
        let opened = self.source.text[..offset].rsplit_once('(').map_or("", |(before, _)| before.trim_end());
        match Reduction::ALL.into_iter().find(|(name, _)| opened.ends_with(name) && is_in_sum) {
            Some((name, Reduction::Max | Reduction::Min)) => error.with(|message| {
                message.note(format!(
                    "`{name}` lists its indices first: {name}(j: A[i,j]); for two values write {name}imum(a, b)"
                ))
            }),
            Some((name, _)) => {
                error.with(|message| message.note(format!("a {name} lists its indices first: {name}(j: A[i,j])")))
            }
            None => error,
        }
    }

    fn declare_range(&mut self, pair: Pair<Rule>) -> Result<()> {
        let mut parts = parts(pair);
        let Name { text, span } = name(&required(&mut parts));
        let bounds = self.bounds(required(&mut parts))?;
        match self.ranges.insert(text.clone(), bounds) {
            Some(_) => Err(self.error(span, format!("the range `{text}` is declared twice"))),
            None => Ok(()),
        }
    }

    fn declaration(&self, pair: Pair<Rule>) -> Result<Declaration> {
        let mut inner = parts(pair);
        let name = name(&required(&mut inner));
        let written = required(&mut inner);
        let place = span(&written);
        let extent = |part: Pair<Rule>| (part.as_rule() == Rule::integer).then(|| self.integer(&part)).transpose();
        let shape: Vec<Option<u64>> = parts(written).map(extent).collect::<Result<_>>()?;
        self.check_order(&name, shape.len())?;
        let mut declaration = Declaration { name, shape, dtype: None, values: None };
        match inner.next() {
            Some(dtype) if dtype.as_rule() == Rule::name => {
                let parsed = dtype.as_str().parse().map_err(|cause: Error| self.error(span(&dtype), cause.message()));
                declaration.dtype = Some(parsed?);
            }
            Some(values) => declaration.values = Some(self.literal(values, &declaration.shape, place)?),
            None => {}
        }
        Ok(declaration)
    }

    fn symmetry(&self, pair: Pair<Rule>) -> Result<SymmetryDeclaration> {
        let whole = span(&pair);
        let mut sides = parts(pair).map(|side| {
            let has = |test: &dyn Fn(&Pair<Rule>) -> bool| side.clone().into_inner().any(|part| test(&part));
            let negates = has(&|part| part.as_rule() == Rule::sign && is_minus(part));
            let phase = Phase { negates, conjugates: has(&|part| part.as_rule() == Rule::conj_keyword) };
            let mut names = side.clone().into_inner().flatten().filter(|part| part.as_rule() == Rule::name);
            let name = name(&required(&mut names));
            Side { name, indices: names.map(|index| index.as_str().to_owned()).collect(), phase, span: span(&side) }
        });
        let first = sides.next().expect("the grammar requires a first side");
        self.check_order(&first.name, first.indices.len())?;
        Ok(SymmetryDeclaration { first, images: sides.collect(), span: whole })
    }

    /// The values of a constant, whose shape is written at `place`.
    fn literal(&self, values: Pair<Rule>, shape: &[Option<u64>], place: Span) -> Result<Literal> {
        let product = |extents: &[Option<u64>]| extents.iter().try_fold(1u64, |all, &extent| all.checked_mul(extent?));
        match values.as_rule() {
            _ if shape.contains(&None) => Err(self.error(place, "a constant needs every extent")),
            Rule::value => self.signed_value(values).map(Literal::Filled),
            Rule::identity if shape.len() > 1 && product(&shape[1..]) == shape[0] => Ok(Literal::Identity),
            Rule::identity => Err(self.error(place, "an identity's first extent is the product of its others")),
            _ => match parts(values).map(|value| self.signed_value(value)).collect::<Result<Vec<_>>>()? {
                values if product(shape) == Some(values.len() as u64) => Ok(Literal::Listed(values)),
                values => Err(self.error(place, format!("{} values do not fill this shape", values.len()))),
            },
        }
    }

    fn signed_value(&self, pair: Pair<Rule>) -> Result<Number> {
        let mut parts = pair.into_inner().rev();
        let magnitude = required(&mut parts);
        let sign = if parts.next().is_some_and(|sign| is_minus(&sign)) { "-" } else { "" };
        self.number(&format!("{sign}{}", magnitude.as_str()), &magnitude)
    }

    /// The number with this text, exactly if it is an integer of 64 bits.
    fn number(&self, text: &str, written: &Pair<Rule>) -> Result<Number> {
        match (text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(integer), _) if integer != 0 => Ok(Number::integer(integer)),
            (_, Ok(value)) if value.is_finite() || written.as_rule() == Rule::infinity => Ok(Number::Float(value)),
            _ => Err(self.error(span(written), "this number is too large")),
        }
    }

    fn integer(&self, pair: &Pair<Rule>) -> Result<u64> {
        let value = pair.as_str().parse().ok().filter(|&value| value < u64::MAX);
        value.ok_or_else(|| self.error(span(pair), "this position is too large"))
    }

    fn bounds(&self, pair: Pair<Rule>) -> Result<Bounds> {
        let whole = span(&pair);
        if pair.as_rule() == Rule::name {
            let unknown = || {
                self.error(
                    whole,
                    format!("unknown range `{0}`: declare it first, as in `range {0} = 0..5`", pair.as_str()),
                )
            };
            return self.ranges.get(pair.as_str()).copied().ok_or_else(unknown);
        }
        let (mut bounds, mut after_dots) = (Bounds { start: 0, end: None }, false);
        for part in parts(pair) {
            match part.as_rule() {
                Rule::dots => after_dots = true,
                _ if after_dots => bounds.end = Some(self.integer(&part)?),
                _ => bounds.start = self.integer(&part)?,
            }
        }
        if bounds.end.is_some_and(|end| end < bounds.start) {
            return Err(self.error(whole, "this range ends before it starts"));
        }
        Ok(bounds)
    }

    fn check_order(&self, name: &Name, order: usize) -> Result<()> {
        if order > MOST_MODES {
            return Err(self.error(name.span.clone(), format!("a tensor has at most {MOST_MODES} indices")));
        }
        Ok(())
    }

    fn statement(&self, pair: Pair<Rule>) -> Result<Statement> {
        let mut parts = parts(pair);
        let mut statement =
            Statement { name: name(&required(&mut parts)), indices: Vec::new(), terms: Vec::new(), threshold: None };
        for part in parts {
            match part.as_rule() {
                Rule::name => statement.indices.push(name(&part)),
                Rule::threshold => {
                    let least = required(&mut self::parts(part));
                    statement.threshold = Some(self.number(least.as_str(), &least)?);
                }
                _ => statement.terms = self.expression(part)?,
            }
        }
        self.check_order(&statement.name, statement.indices.len())?;
        if statement.terms.iter().any(|term| term.accesses().len() > MAX_FACTORS) {
            return Err(self.error(statement.name.span, format!("a term has at most {MAX_FACTORS} tensors")));
        }
        Ok(statement)
    }

    fn expression(&self, pair: Pair<Rule>) -> Result<Vec<Term>> {
        let whole = span(&pair);
        let mut parts = parts(pair);
        let first = required(&mut parts);
        let Some(comparator) = parts.next() else { return self.terms(first, 0) };
        let mut comparison = Comparison::from_symbol(comparator.as_str()).expect("the grammar has the same symbols");
        // In `not a < b`, the `not` belongs to the comparison and not to `a`.
        let leading =
            first.clone().into_inner().flatten().skip_while(|part| matches!(part.as_rule(), Rule::term | Rule::factor));
        let negations = leading.take_while(|part| part.as_rule() == Rule::not_keyword).count();
        if negations % 2 == 1 {
            comparison = comparison.negated();
        }
        let left = self.terms(first, negations)?;
        let right = self.terms(required(&mut parts), 0)?;
        if let Some(second) = parts.next() {
            return Err(self.error(span(&second), "comparisons do not chain: write `(a < b) * (b < c)`"));
        }
        Ok(vec![Term::of(Atom::Compare(left, comparison, right), whole)])
    }

    /// The first factor's first `skipped` negations have been dealt with.
    fn terms(&self, pair: Pair<Rule>, mut skipped: usize) -> Result<Vec<Term>> {
        let (mut terms, mut negated) = (Vec::new(), false);
        for part in parts(pair) {
            match part.as_rule() {
                Rule::sign => negated = is_minus(&part),
                _ => terms.push(self.term(part, negated, std::mem::take(&mut skipped))?),
            }
        }
        Ok(terms)
    }

    fn term(&self, pair: Pair<Rule>, negated: bool, mut skipped: usize) -> Result<Term> {
        let (mut term, mut divides) = (Term { negated, factors: Vec::new() }, false);
        for part in parts(pair) {
            match part.as_rule() {
                Rule::sign => term.negated ^= is_minus(&part),
                Rule::operator => divides = part.as_str() == "/",
                _ => term.factors.push(self.factor(part, divides, std::mem::take(&mut skipped))?),
            }
        }
        Ok(term)
    }

    fn factor(&self, pair: Pair<Rule>, divides: bool, skipped: usize) -> Result<Factor> {
        let span = span(&pair);
        let (nots, rest): (Vec<_>, Vec<_>) = parts(pair).partition(|part| part.as_rule() == Rule::not_keyword);
        let mut rest = rest.into_iter();
        let base = required(&mut rest);
        let mut atom = self.atom(base.clone())?;
        if let Some(exponent) = rest.next() {
            if let Some(second) = rest.next() {
                return Err(self.error(self::span(&second), "powers do not chain: write `a ** (b ** c)`"));
            }
            let mut signs = exponent.into_inner().rev();
            let magnitude = required(&mut signs);
            let mut exponent = Term::of(self.atom(magnitude.clone())?, self::span(&magnitude));
            exponent.negated = signs.filter(is_minus).count() % 2 == 1;
            atom = Atom::Binary(Binary::Power, vec![Term::of(atom, self::span(&base))], vec![exponent]);
        }
        // Three negations are the same as one.
        let negations = nots.len() - skipped;
        for _ in 0..negations.min(2 - negations % 2) {
            atom = negation(atom, &span);
        }
        Ok(Factor { divides, atom, span })
    }

    fn atom(&self, pair: Pair<Rule>) -> Result<Atom> {
        let mut inner = parts(pair.clone());
        match pair.as_rule() {
            Rule::number => {
                let text = pair.as_str();
                Ok(Atom::Number { value: self.number(text, &pair)?, integer: text.parse::<i64>().is_ok() })
            }
            Rule::imaginary => Ok(Atom::Imaginary(self.number(pair.as_str().trim_end_matches('j'), &pair)?)),
            Rule::group => Ok(Atom::Bracket(self.expression(required(&mut inner))?)),
            Rule::reduction => self.reduction(pair),
            Rule::call => self.call(name(&required(&mut inner)), required(&mut inner)),
            _ => self.access(pair).map(Atom::Tensor),
        }
    }

    fn access(&self, pair: Pair<Rule>) -> Result<Access> {
        let mut inner = parts(pair.clone());
        let name = name(&required(&mut inner));
        let subscripts: Vec<_> = inner.map(|part| self.subscript(part)).collect::<Result<_>>()?;
        self.check_order(&name, subscripts.len())?;
        let is_bare = pair.into_inner().all(|part| part.as_rule() != Rule::close_bracket);
        Ok(Access { name, subscripts, is_bare })
    }

    fn reduction(&self, pair: Pair<Rule>) -> Result<Atom> {
        let mut inner = parts(pair);
        let keyword = required(&mut inner).as_str();
        let known = Reduction::ALL.into_iter().find(|known| known.0 == keyword);
        let reduction = known.expect("the grammar has the same keywords").1;
        let (mut bound, mut body, mut conditions, mut otherwise) =
            (Vec::<Name>::new(), Vec::new(), Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for part in inner {
            match part.as_rule() {
                Rule::name if !seen.insert(part.as_str()) => {
                    return Err(self.error(span(&part), format!("this `{keyword}` lists `{}` twice", part.as_str())));
                }
                Rule::name => bound.push(name(&part)),
                Rule::expression => body = self.expression(part)?,
                _ => {
                    let mut clauses = parts(part);
                    let condition = required(&mut clauses);
                    conditions = conjuncts(self.expression(condition.clone())?, &span(&condition));
                    otherwise = clauses.next().map_or(Ok(Vec::new()), |value| self.expression(value))?;
                }
            }
        }
        Ok(match reduction {
            Reduction::Sum if conditions.is_empty() => Atom::Sum(bound, body),
            _ => Atom::Reduce(Box::new(Reduce { reduction, bound, body, conditions, otherwise })),
        })
    }

    fn call(&self, Name { text, span }: Name, arguments: Pair<Rule>) -> Result<Atom> {
        let arguments = Vec::from_iter(parts(arguments));
        let argument = |position: usize, count: usize| match arguments.len() == count {
            true => self.expression(arguments[position].clone()),
            false => {
                let wanted = if count == 1 { "one argument" } else { "two arguments" };
                Err(self.error(span.clone(), format!("`{text}` takes {wanted}")))
            }
        };
        if let Some(function) = Function::from_name(&text) {
            return Ok(Atom::Call(function, argument(0, 1)?));
        }
        if let Some((_, binary)) = Binary::NAMED.into_iter().find(|known| known.0 == text) {
            return Ok(Atom::Binary(binary, argument(0, 2)?, argument(1, 2)?));
        }
        if let Some(dtype) = text.parse().ok().filter(|dtype: &DType| dtype.name() == text) {
            return Ok(Atom::Convert(dtype, argument(0, 1)?));
        }
        let known = [&Function::ALL.map(|(name, _)| name)[..], &Binary::NAMED.map(|(name, _)| name)].concat().join(" ");
        let hint = format!("the functions are: {known}; a tensor takes its indices in square brackets");
        Err(self.error(span, format!("unknown function `{text}`")).with(|message| message.note(hint)))
    }

    fn subscript(&self, pair: Pair<Rule>) -> Result<Subscript> {
        let span = span(&pair);
        if pair.as_rule() == Rule::integer {
            let start = self.integer(&pair)?;
            return Ok(Subscript {
                index: None,
                range: Some(Bounds { start, end: Some(start + 1) }),
                gather: None,
                span,
            });
        }
        let mut parts = parts(pair.clone());
        if pair.as_rule() == Rule::gather {
            return Ok(Subscript { index: None, range: None, gather: Some(self.access(required(&mut parts))?), span });
        }
        let index = Some(required(&mut parts).as_str().to_owned());
        Ok(Subscript { index, range: parts.next().map(|bounds| self.bounds(bounds)).transpose()?, gather: None, span })
    }
}
