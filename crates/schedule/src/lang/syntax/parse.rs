//! From pest's pairs to clauses.

use std::cell::Cell;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pair;

use super::ast::*;
use super::grammar::{Grammar, Rule, describe, is_punctuation};
use crate::ir::{Access, Order, Role};

/// Operators in an expression and those around it. Each may add a level to the tree.
const MAX_OPERATORS: usize = 200;

/// Parses whole lines of a source.
pub fn clauses(source: &Arc<Source>, piece: Range<usize>) -> Result<Vec<Clause>> {
    let reader = Reader { source, base: piece.start as u32, terms: Cell::new(0) };
    let mut root = Grammar::parse(Rule::piece, &source.text[piece]).map_err(|error| reader.syntax_error(&error))?;
    let mut pairs = parts(root.next().expect("a parse has a root"));
    let mut clauses = Vec::new();
    while let Some(pair) = pairs.next() {
        let span = reader.span(&pair);
        clauses.push(match pair.as_rule() {
            Rule::name => Clause::Statement(reader.literal(reader.name(pair), next(&mut pairs))?),
            Rule::close => Clause::Close(span),
            _ => match reader.head(&pair)? {
                Some(head) => Clause::Open(Box::new(head), span),
                None => Clause::Statement(Statement { kind: reader.statement(pair)?, span }),
            },
        });
    }
    Ok(clauses)
}

fn parts(pair: Pair<'_, Rule>) -> Peekable<impl Iterator<Item = Pair<'_, Rule>>> {
    pair.into_inner().filter(|part| !is_punctuation(part.as_rule())).peekable()
}

fn next<'a>(parts: &mut impl Iterator<Item = Pair<'a, Rule>>) -> Pair<'a, Rule> {
    parts.next().expect("the grammar requires this part")
}

fn take<'a>(parts: &mut Peekable<impl Iterator<Item = Pair<'a, Rule>>>, rule: Rule) -> Option<Pair<'a, Rule>> {
    parts.next_if(|part| part.as_rule() == rule)
}

fn relation(text: &str) -> Order {
    if text.starts_with('i') { Order::IRequires } else { Order::Requires }
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    /// Where the piece starts in the source.
    base: u32,
    /// Operands and operators of the expressions being read.
    terms: Cell<usize>,
}

impl Reader<'_> {
    fn span(&self, pair: &Pair<Rule>) -> Span {
        // A rule that ends in an absent option takes the blanks after it.
        let (start, text) = (self.base + pair.as_span().start() as u32, pair.as_str().trim_ascii_end());
        Span { start, end: start + text.len() as u32 }
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Error {
        Diagnostic::new(message).label(self.source, span.range(), "").into()
    }

    fn syntax_error(&self, error: &pest::error::Error<Rule>) -> Error {
        let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = error.location;
        let start = self.base + offset as u32;
        let rest = &self.source.text[start as usize..];
        let word = rest.bytes().take(40).take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
        let found = &rest[..rest.chars().next().map_or(0, char::len_utf8).max(word)];
        let expected = match &error.variant {
            ErrorVariant::ParsingError { positives, .. } => format!("expected {}", describe(positives)),
            ErrorVariant::CustomError { message } => message.clone(),
        };
        let instead = match found {
            "" => "the file ends".to_owned(),
            "\r" | "\n" => "the line ends".to_owned(),
            "#" => "found `#`; comments start with `//`".to_owned(),
            ";" => "found `;`; a statement ends with its line".to_owned(),
            "\0" | "\u{fffd}" => "found bytes that are not UTF-8 text".to_owned(),
            _ => format!("found `{}`", found.escape_debug()),
        };
        self.error(Span { start, end: start + found.trim_end().len() as u32 }, format!("{expected}, but {instead}"))
    }

    fn name(&self, pair: Pair<Rule>) -> Name {
        Name { span: self.span(&pair), text: pair.as_str().trim_matches('"').into() }
    }

    fn names(&self, pair: Pair<Rule>) -> Vec<Name> {
        parts(pair).map(|name| self.name(name)).collect()
    }

    fn literal(&self, name: Name, rest: Pair<Rule>) -> Result<Statement> {
        let span = Span { start: name.span.start, end: self.span(&rest).end };
        let label = Label { name, indices: Vec::new() };
        let kind = if rest.as_rule() == Rule::classic_order {
            let order = relation(rest.as_str());
            let earlier = Label { name: self.name(next(&mut rest.into_inner())), indices: Vec::new() };
            StatementKind::Order { later: label, order, earlier }
        } else {
            StatementKind::Operate(Some(label), Box::new(self.operation(rest)?))
        };
        Ok(Statement { kind, span })
    }

    fn head(&self, pair: &Pair<Rule>) -> Result<Option<Head>> {
        let p = &mut parts(pair.clone());
        Ok(Some(match pair.as_rule() {
            Rule::rank_one => Head::Rank(self.expr(next(p))?),
            Rule::rank_range => Head::Ranks(self.name(next(p)), self.iterable(next(p))?),
            Rule::for_loop => Head::For(self.name(next(p)), self.iterable(next(p))?),
            Rule::if_block => Head::If(self.expr(next(p))?),
            Rule::else_if | Rule::else_block => Head::Else(self.optional(p.next())?),
            Rule::procedure => Head::Procedure(self.name(next(p)), self.names(next(p))),
            _ => return Ok(None),
        }))
    }

    fn statement(&self, pair: Pair<Rule>) -> Result<StatementKind> {
        let p = &mut parts(pair.clone());
        let declaration = match pair.as_rule() {
            Rule::num_ranks => Declaration::NumRanks(self.expr(next(p))?),
            Rule::param => {
                let is_local = take(p, Rule::local).is_some();
                Declaration::Param { is_local, name: self.name(next(p)), default: self.expr(next(p))? }
            }
            Rule::buffer => {
                let role = match next(p).as_str() {
                    "in" => Role::In,
                    "out" => Role::Out,
                    "inout" => Role::InOut,
                    _ => Role::Scratch,
                };
                Declaration::Buffer {
                    role,
                    name: self.name(next(p)),
                    element: self.name(next(p)),
                    extents: self.exprs(p)?.into(),
                }
            }
            Rule::claim => {
                Declaration::Claim { collective: self.name(next(p)), arguments: self.exprs(parts(next(p)))? }
            }
            Rule::function => {
                let (name, parameters) = (self.name(next(p)), self.names(next(p)));
                Declaration::Function(Arc::new(Function { name, parameters, body: Body::Value(self.expr(next(p))?) }))
            }
            Rule::import => Declaration::Import(self.name(next(p))),
            Rule::ensure => {
                let Expr { kind, span } = self.expr(next(p))?;
                let ExprKind::Binary(Operator::Equal, sides) = kind else {
                    return Err(self.error(span, "expected two regions with `==` between them"));
                };
                let [region, source] = *sides;
                return Ok(StatementKind::Ensure(Box::new(Ensure { region, source, owner: self.expr(next(p))? })));
            }
            Rule::constant => return Ok(StatementKind::Let(self.name(next(p)), Box::new(self.expr(next(p))?))),
            Rule::assertion => {
                return Ok(StatementKind::Assert(
                    Box::new(self.expr(next(p))?),
                    p.next().map(|s| self.name(s).text.into()),
                ));
            }
            Rule::order => {
                let (later, order) = (self.label(next(p))?, relation(next(p).as_str()));
                return Ok(StatementKind::Order { later, order, earlier: self.label(next(p))? });
            }
            Rule::labelled => {
                return Ok(StatementKind::Operate(Some(self.label(next(p))?), Box::new(self.operation(next(p))?)));
            }
            _ => return Ok(StatementKind::Operate(None, Box::new(self.operation(pair)?))),
        };
        Ok(StatementKind::Declare(Box::new(declaration)))
    }

    fn label(&self, pair: Pair<Rule>) -> Result<Label> {
        let p = &mut parts(pair);
        Ok(Label { name: self.name(next(p)), indices: self.exprs(p)? })
    }

    fn operation(&self, pair: Pair<Rule>) -> Result<Operation> {
        let rule = pair.as_rule();
        let p = &mut parts(pair);
        Ok(match rule {
            Rule::classic_bare => self.operation(next(p))?,
            Rule::classic_send | Rule::classic_recv | Rule::send | Rule::recv => {
                let payload = self.expr(next(p))?;
                let is_classic = !matches!(rule, Rule::send | Rule::recv) || take(p, Rule::bytes).is_some();
                let peer = self.expr(next(p))?;
                let (tag, units) = self.options(p)?;
                let is_send = matches!(rule, Rule::classic_send | Rule::send);
                Operation::Transfer(Transfer { is_send, payload, is_classic, peer, tag, units })
            }
            Rule::classic_calc | Rule::calc => {
                Operation::Calc { duration: self.expr(next(p))?, units: self.options(p)?.1 }
            }
            Rule::copy => Operation::Copy { from: self.expr(next(p))?, to: self.expr(next(p))? },
            Rule::reduce => {
                let (op, first, after) = (self.name(next(p)), self.expr(next(p))?, self.expr(next(p))?);
                match self.optional(p.next())? {
                    Some(into) => Operation::Reduce { op, first, second: Some(Box::new(after)), into },
                    None => Operation::Reduce { op, first, second: None, into: after },
                }
            }
            Rule::exec => {
                let kernel = self.name(next(p));
                let operands = std::iter::from_fn(|| take(p, Rule::operand)).map(|operand| self.operand(operand));
                Operation::Exec { kernel, operands: operands.collect::<Result<_>>()?, cost: self.optional(p.next())? }
            }
            Rule::call => {
                let callee = next(p);
                let is_path = callee.as_rule() == Rule::string;
                let bindings = std::iter::from_fn(|| take(p, Rule::binding)).map(|binding| {
                    let p = &mut parts(binding);
                    Ok((self.name(next(p)), self.optional(p.next())?))
                });
                let bindings = bindings.collect::<Result<_>>()?;
                let on = p.next().map(|on| self.iterable(on)).transpose()?;
                Operation::Call(Box::new(Call { callee: self.name(callee), is_path, bindings, on }))
            }
            _ => Operation::Invoke { function: self.name(next(p)), arguments: self.exprs(parts(next(p)))? },
        })
    }

    fn operand(&self, pair: Pair<Rule>) -> Result<(Option<Access>, Expr)> {
        let p = &mut parts(pair);
        let access = take(p, Rule::access).map(|access| match access.as_str() {
            "in" => Access::Read,
            "out" => Access::Write,
            _ => Access::Update,
        });
        Ok((access, self.expr(next(p))?))
    }

    fn options<'a>(&self, options: impl Iterator<Item = Pair<'a, Rule>>) -> Result<(Option<Expr>, Units)> {
        let (mut tag, mut units) = (None, Units::default());
        for option in options {
            let (rule, span) = (option.as_rule(), self.span(&option));
            let spelled_out = matches!(rule, Rule::tag | Rule::cpu | Rule::nic);
            let value = self.expr(if spelled_out { next(&mut parts(option)) } else { option })?;
            let repeated = match rule {
                Rule::tag | Rule::classic_tag => tag.replace(value).is_some(),
                Rule::cpu | Rule::classic_cpu => units.cpu.replace(Box::new(value)).is_some(),
                _ => units.nic.replace(Box::new(value)).is_some(),
            };
            if repeated {
                return Err(self.error(span, "this option is given twice"));
            }
        }
        Ok((tag, units))
    }

    fn iterable(&self, pair: Pair<Rule>) -> Result<Iterable> {
        let p = &mut parts(pair);
        Ok(Iterable { start: self.expr(next(p))?, end: self.optional(p.next())? })
    }

    fn optional(&self, pair: Option<Pair<Rule>>) -> Result<Option<Expr>> {
        pair.map(|pair| self.expr(pair)).transpose()
    }

    fn exprs<'a>(&self, pairs: impl Iterator<Item = Pair<'a, Rule>>) -> Result<Vec<Expr>> {
        pairs.map(|pair| self.expr(pair)).collect()
    }

    fn expr(&self, pair: Pair<Rule>) -> Result<Expr> {
        let span = self.span(&pair);
        let kind = match pair.as_rule() {
            Rule::expr => {
                let around = self.terms.replace(self.terms.get() + pair.clone().into_inner().len());
                if self.terms.get() > 2 * MAX_OPERATORS + 1 {
                    return Err(self.error(span, format!("an expression may have {MAX_OPERATORS} operators")));
                }
                return self.binary(&mut parts(pair), 0).inspect(|_| self.terms.set(around));
            }
            Rule::name => ExprKind::Name(pair.as_str().into()),
            Rule::real => match pair.as_str().parse::<f64>() {
                Ok(value) if value.is_finite() => ExprKind::Real(Box::new((value, pair.as_str().into()))),
                _ => return Err(self.error(span, "this number is too large for an f64")),
            },
            Rule::group => ExprKind::Group(Box::new(self.expr(next(&mut parts(pair)))?)),
            Rule::choice => {
                let p = &mut parts(pair);
                ExprKind::Choice(Box::new([self.expr(next(p))?, self.expr(next(p))?, self.expr(next(p))?]))
            }
            Rule::apply => {
                let p = &mut parts(pair);
                ExprKind::Apply(Box::new(self.name(next(p))), self.exprs(parts(next(p)))?)
            }
            Rule::list => {
                let p = &mut parts(pair);
                let mut items = self.exprs(std::iter::from_fn(|| take(p, Rule::expr)))?;
                match p.next().map(parts) {
                    Some(mut p) => {
                        let (variable, over) = (self.name(next(&mut p)), self.iterable(next(&mut p))?);
                        let filter = self.optional(p.next())?;
                        ExprKind::Generate(Box::new(Generator { item: items.remove(0), variable, over, filter }))
                    }
                    None => ExprKind::List(items),
                }
            }
            _ => ExprKind::Integer(
                pair.as_str().parse().map_err(|_| self.error(span, "this number needs more than 63 bits"))?,
            ),
        };
        Ok(Expr { kind, span })
    }

    /// Precedence climbing over operators that bind more tightly than `weakest`.
    fn binary<'a>(&self, p: &mut Peekable<impl Iterator<Item = Pair<'a, Rule>>>, weakest: u8) -> Result<Expr> {
        let mut left = self.unary(p)?;
        let look_up = |pair: &Pair<Rule>| OPERATORS.into_iter().find(|entry| entry.0 == pair.as_str());
        let mut last = 0;
        while let Some((_, operator, strength)) = p.peek().and_then(look_up).filter(|entry| entry.2 > weakest) {
            let symbol = self.span(&next(p));
            if strength == COMPARISON && last == COMPARISON {
                return Err(self.error(symbol, "comparisons do not chain; join them with `&&`"));
            }
            let right = self.binary(p, strength)?;
            let span = Span { start: left.span.start, end: right.span.end };
            (left, last) = (Expr { kind: ExprKind::Binary(operator, Box::new([left, right])), span }, strength);
        }
        Ok(left)
    }

    fn unary<'a>(&self, p: &mut Peekable<impl Iterator<Item = Pair<'a, Rule>>>) -> Result<Expr> {
        if let Some(prefix) = take(p, Rule::prefix) {
            let operand = self.unary(p)?;
            let span = Span { start: self.span(&prefix).start, end: operand.span.end };
            let kind = match (prefix.as_str(), &operand.kind) {
                ("-", &ExprKind::Integer(value)) if value > 0 => ExprKind::Integer(-value),
                ("-", _) => ExprKind::Negate(Box::new(operand)),
                ("~", _) => ExprKind::Complement(Box::new(operand)),
                _ => ExprKind::Not(Box::new(operand)),
            };
            return Ok(Expr { kind, span });
        }
        let mut value = self.expr(next(p))?;
        while let Some(postfix) = p.next_if(|pair| pair.as_rule() != Rule::infix) {
            let (rule, span) = (postfix.as_rule(), Span { start: value.span.start, end: self.span(&postfix).end });
            let p = &mut parts(postfix);
            let kind = match rule {
                Rule::part => ExprKind::Part(Box::new([value, self.expr(next(p))?, self.expr(next(p))?])),
                _ => ExprKind::Index(Box::new(value), p.map(|pair| self.subscript(pair)).collect::<Result<_>>()?),
            };
            value = Expr { kind, span };
        }
        if p.next_if(|pair| pair.as_str() == "**").is_some() {
            let exponent = self.unary(p)?;
            let span = Span { start: value.span.start, end: exponent.span.end };
            value = Expr { kind: ExprKind::Binary(Operator::Power, Box::new([value, exponent])), span };
        }
        Ok(value)
    }

    fn subscript(&self, pair: Pair<Rule>) -> Result<Subscript> {
        let p = &mut parts(pair);
        let start = self.optional(take(p, Rule::expr))?;
        let Some(mut upto) = p.next().map(parts) else {
            return Ok(Subscript::Value(start.expect("the grammar requires a value or a range")));
        };
        let end = self.optional(take(&mut upto, Rule::expr))?;
        let step = self.optional(upto.next().map(|step| next(&mut parts(step))))?;
        Ok(Subscript::Range { start, end, step })
    }
}
