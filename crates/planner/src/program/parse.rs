//! Text to statements. pest's types end here.

use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use goalc_tensor::Function;
use goalc_tensor::storage::tensor::MOST_MODES;
use hashbrown::HashMap;
use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::syntax::{Access, Atom, Bounds, Declaration, Factor, Name, Span, Statement, Subscript, Term};
use crate::ir::graph::{Literal, Number};

pub(super) const MAX_BYTES: usize = 4 << 20;
const MAX_NESTING: usize = 64;
const MAX_STATEMENTS: usize = 10_000;
/// As many as a network has tensors.
const MAX_FACTORS: usize = 20_000;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/ein.pest"]
struct Grammar;

pub(super) fn parse(source: &Arc<Source>) -> Result<(Vec<Declaration>, Vec<Statement>)> {
    let mut reader = Reader { source, ranges: HashMap::new() };
    reader.check_size()?;
    let program = Grammar::parse(Rule::program, &source.text).map_err(|error| reader.syntax_error(&error))?;
    let (mut declarations, mut statements) = (Vec::new(), Vec::new());
    for line in program.flat_map(Pair::into_inner) {
        match line.as_rule() {
            Rule::range_declaration => reader.declare_range(line)?,
            Rule::input_declaration | Rule::constant_declaration => declarations.push(reader.declaration(line)?),
            Rule::statement if statements.len() == MAX_STATEMENTS => {
                return Err(reader.error(span(&line), format!("a program has at most {MAX_STATEMENTS} statements")));
            }
            Rule::statement => statements.push(reader.statement(line)?),
            _ => {}
        }
    }
    Ok((declarations, statements))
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
    use Rule::{
        close_bracket, close_parenthesis, comma, constant_keyword, equals, in_keyword, input_keyword, range_keyword,
    };
    let punctuation =
        [close_bracket, close_parenthesis, comma, constant_keyword, equals, in_keyword, input_keyword, range_keyword];
    pair.into_inner().filter(move |part| !punctuation.contains(&part.as_rule()))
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
        let (mut depth, mut in_comment) = (0usize, false);
        for (offset, byte) in text.bytes().enumerate() {
            match byte {
                b'\n' | b'\r' => in_comment = false,
                b'#' => in_comment = true,
                b'/' if text[offset..].starts_with("//") => in_comment = true,
                b'(' if !in_comment => depth += 1,
                b')' if !in_comment => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_NESTING {
                return Err(self.error(offset..offset + 1, format!("parentheses nest at most {MAX_NESTING} deep")));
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
                Rule::sign | Rule::operator if positives.contains(&Rule::operator) => "an operator",
                Rule::equals => "`=`",
                Rule::comma => "`,`",
                Rule::close_bracket => "`]`",
                Rule::close_parenthesis => "`)`",
                Rule::bounds | Rule::dots => "a range such as `0..5`",
                Rule::integer => "an integer",
                Rule::any_extent => "`?`",
                Rule::shape => "a shape such as `[2, 3]`",
                Rule::value => "a number",
                Rule::identity | Rule::values => "`identity` or a list",
                Rule::in_keyword | Rule::range_keyword | Rule::sign | Rule::group => continue,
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
        let expected = if expected.is_empty() { "`[`".to_owned() } else { expected.join(" or ") };
        self.error(offset..offset + length, format!("expected {expected}, but found {found}"))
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
        let (name, written) = (name(&required(&mut inner)), required(&mut inner));
        let place = span(&written);
        let extent = |part: Pair<Rule>| (part.as_rule() == Rule::integer).then(|| self.integer(&part)).transpose();
        let shape: Vec<Option<u64>> = parts(written).map(extent).collect::<Result<_>>()?;
        self.check_order(&name, shape.len())?;
        let Some(values) = inner.next() else { return Ok(Declaration { name, shape, values: None }) };
        let product = |extents: &[Option<u64>]| extents.iter().try_fold(1u64, |all, &extent| all.checked_mul(extent?));
        let value = |pair: Pair<Rule>| {
            let sign = if pair.as_str().starts_with(['-', '\u{2212}']) { -1.0 } else { 1.0 };
            Ok(Number(sign * self.number(&required(&mut pair.into_inner().rev()))?))
        };
        let values = match values.as_rule() {
            _ if shape.contains(&None) => return Err(self.error(place, "a constant needs every extent")),
            Rule::value => Literal::Filled(value(values)?),
            Rule::identity if shape.len() > 1 && product(&shape[1..]) == shape[0] => Literal::Identity,
            Rule::identity => return Err(self.error(place, "an identity's first extent is the product of its others")),
            _ => match parts(values).map(value).collect::<Result<Vec<_>>>()? {
                values if product(&shape) == Some(values.len() as u64) => Literal::Listed(values),
                values => return Err(self.error(place, format!("{} values do not fill this shape", values.len()))),
            },
        };
        Ok(Declaration { name, shape, values: Some(values) })
    }

    fn number(&self, pair: &Pair<Rule>) -> Result<f64> {
        let value = pair.as_str().parse().ok().filter(|value: &f64| value.is_finite());
        value.ok_or_else(|| self.error(span(pair), "this number is too large"))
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
        let mut statement = Statement { name: name(&required(&mut parts)), indices: Vec::new(), terms: Vec::new() };
        for part in parts {
            match part.as_rule() {
                Rule::name => statement.indices.push(name(&part)),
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
        let (mut terms, mut negated) = (Vec::new(), false);
        for part in parts(pair) {
            match part.as_rule() {
                Rule::sign => negated = part.as_str() != "+",
                _ => terms.push(self.term(part, negated)?),
            }
        }
        Ok(terms)
    }

    fn term(&self, pair: Pair<Rule>, negated: bool) -> Result<Term> {
        let (mut term, mut divides) = (Term { negated, factors: Vec::new() }, false);
        for part in parts(pair) {
            match part.as_rule() {
                Rule::sign => term.negated ^= part.as_str() != "+",
                Rule::operator => divides = part.as_str() == "/",
                _ => term.factors.push(Factor { divides, atom: self.atom(part)? }),
            }
        }
        Ok(term)
    }

    fn atom(&self, pair: Pair<Rule>) -> Result<Atom> {
        let mut inner = parts(pair.clone());
        match pair.as_rule() {
            Rule::number => {
                let integer = pair.as_str().parse::<i64>().is_ok_and(|exact| exact <= 1 << 53);
                Ok(Atom::Number { value: self.number(&pair)?, integer })
            }
            Rule::group => Ok(Atom::Group(None, self.expression(required(&mut inner))?)),
            Rule::call => {
                let Name { text, span } = name(&required(&mut inner));
                let function = Function::from_name(&text).ok_or_else(|| {
                    let known = Function::ALL.map(|(name, _)| name).join(" ");
                    let hint = format!("the functions are: {known}; a tensor takes its indices in square brackets");
                    self.error(span, format!("unknown function `{text}`")).with(|message| message.note(hint))
                })?;
                Ok(Atom::Group(Some(function), self.expression(required(&mut parts(required(&mut inner))))?))
            }
            _ => {
                let name = name(&required(&mut inner));
                let subscripts: Vec<_> = inner.map(|part| self.subscript(part)).collect::<Result<_>>()?;
                self.check_order(&name, subscripts.len())?;
                Ok(Atom::Tensor(Access { name, subscripts }))
            }
        }
    }

    fn subscript(&self, pair: Pair<Rule>) -> Result<Subscript> {
        let span = span(&pair);
        if pair.as_rule() == Rule::integer {
            let start = self.integer(&pair)?;
            return Ok(Subscript { index: None, range: Some(Bounds { start, end: Some(start + 1) }), span });
        }
        let mut parts = parts(pair);
        let index = Some(required(&mut parts).as_str().to_owned());
        Ok(Subscript { index, range: parts.next().map(|bounds| self.bounds(bounds)).transpose()?, span })
    }
}
