//! The formatter. It settles indentation and spacing, and keeps comments, line breaks and parentheses.

use std::fmt::{self, Display, Write};

use goalc_base::Result;
use goalc_base::diagnostic::Source;

use super::ast::*;
use super::read;
use crate::ir::Order;

/// Lays out GOAL text in the standard way. Diagnostics call it `name`.
pub fn format(name: &str, text: &str) -> Result<String> {
    let source = Source::new(name, text.replace("\r\n", "\n").replace('\r', "\n"));
    let mut is_classic = true;
    read::statements(&source, |statement| {
        is_classic &= match &statement.kind {
            StatementKind::Declare(declaration) => matches!(**declaration, Declaration::NumRanks(_)),
            StatementKind::Blocks(blocks) => matches!(blocks[0].0, Head::Rank(_)) && blocks[0].1.iter().all(is_flat),
            _ => false,
        };
        Ok(())
    })?;
    // Classic readers cannot take indentation.
    let indent = if is_classic { "" } else { "  " };
    let mut page =
        Printer { text: &source.text, out: String::new(), indent, depth: 0, reached: 0, after: After::Start };
    read::clauses(&source, |clause| {
        page.clause(&clause);
        Ok(())
    })?;
    page.gap(source.text.len());
    Ok(if page.out.is_empty() { page.out } else { page.out + "\n" })
}

fn is_flat(statement: &Statement) -> bool {
    matches!(statement.kind, StatementKind::Order { .. } | StatementKind::Operate(..))
}

#[derive(Clone, Copy, PartialEq)]
enum After {
    Start,
    Open,
    Close,
    Other,
}

struct Printer<'a> {
    text: &'a str,
    out: String,
    indent: &'a str,
    depth: usize,
    /// How much of the text has been laid out.
    reached: usize,
    after: After,
}

impl Printer<'_> {
    fn new_line(&mut self, leaves_blank: bool) {
        if self.after != After::Start {
            self.out += if leaves_blank && self.after != After::Open { "\n\n" } else { "\n" };
        }
        self.out += &self.indent.repeat(self.depth);
    }

    fn verbatim(&mut self, text: &str) {
        self.out += &text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
    }

    /// Copies the comments before `end`, and says whether a blank line follows them.
    fn gap(&mut self, end: usize) -> bool {
        loop {
            let rest = &self.text[self.reached..end];
            let comment = rest.trim_start();
            let breaks = rest[..rest.len() - comment.len()].matches('\n').count();
            let length = match comment.strip_prefix("/*") {
                _ if comment.is_empty() => return breaks > 1,
                Some(inside) => inside.find("*/").map_or(comment.len(), |close| close + 4),
                None => comment.find('\n').unwrap_or(comment.len()),
            };
            if breaks == 0 && self.after != After::Start {
                self.out.push(' ');
            } else {
                self.new_line(breaks > 1);
            }
            self.verbatim(&comment[..length]);
            (self.reached, self.after) = (end - comment.len() + length, After::Other);
        }
    }

    fn clause(&mut self, clause: &Clause) {
        let (Clause::Statement(Statement { span, .. }) | Clause::Open(_, span) | Clause::Close(span)) = clause;
        let leaves_blank = self.gap(span.start as usize);
        let written = &self.text[span.range()];
        let has_comment = written.contains("//") || written.contains("/*");
        self.reached = span.end as usize;
        let (text, after) = match clause {
            Clause::Close(_) => {
                self.depth -= 1;
                self.new_line(false);
                ("}".to_owned(), After::Close)
            }
            Clause::Open(head, _) => {
                match (&**head, self.after) {
                    (Head::Else(_), After::Close) => self.out.push(' '),
                    _ => self.new_line(leaves_blank),
                }
                self.depth += 1;
                (if has_comment { written.to_owned() } else { format!("{head} {{") }, After::Open)
            }
            Clause::Statement(statement) => {
                self.new_line(leaves_blank);
                let is_kept = has_comment || written.contains('\n');
                (if is_kept { written.to_owned() } else { statement.kind.to_string() }, After::Other)
            }
        };
        self.verbatim(&text);
        self.after = after;
    }
}

fn commas<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Nothing, or `before` and the item.
fn optional(before: &str, item: Option<impl Display>) -> String {
    item.map_or(String::new(), |item| format!("{before}{item}"))
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Display for Iterable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.start, optional("..", self.end.as_ref()))
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.indices.is_empty() { self.name.fmt(f) } else { write!(f, "{}[{}]", self.name, commas(&self.indices)) }
    }
}

impl Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", optional(" cpu ", self.cpu.as_ref()), optional(" nic ", self.nic.as_ref()))
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            ExprKind::Integer(value) => value.fmt(f),
            ExprKind::Real(real) => real.1.fmt(f),
            ExprKind::Name(name) => name.fmt(f),
            ExprKind::Group(inner) => write!(f, "({inner})"),
            ExprKind::Negate(inner) => write!(f, "-{inner}"),
            ExprKind::Not(inner) => write!(f, "!{inner}"),
            ExprKind::Complement(inner) => write!(f, "~{inner}"),
            ExprKind::Binary(operator, sides) => {
                let symbol = OPERATORS.iter().find(|entry| entry.1 == *operator).ok_or(fmt::Error)?.0;
                write!(f, "{} {symbol} {}", sides[0], sides[1])
            }
            ExprKind::Choice(parts) => match &**parts {
                [condition, yes, no @ Expr { kind: ExprKind::Choice(_), .. }] => {
                    write!(f, "if {condition} {{ {yes} }} else {no}")
                }
                [condition, yes, no] => write!(f, "if {condition} {{ {yes} }} else {{ {no} }}"),
            },
            ExprKind::Apply(function, arguments) => write!(f, "{function}({})", commas(arguments)),
            ExprKind::List(items) => write!(f, "[{}]", commas(items)),
            ExprKind::Generate(g) => {
                write!(f, "[{} for {} in {}{}]", g.item, g.variable, g.over, optional(" if ", g.filter.as_ref()))
            }
            ExprKind::Index(whole, subscripts) => write!(f, "{whole}[{}]", commas(subscripts)),
            ExprKind::Part(parts) => write!(f, "{}.part({}, {})", parts[0], parts[1], parts[2]),
        }
    }
}

impl Display for Subscript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => value.fmt(f),
            Self::Range { start, end, step } => {
                let [start, end] = [start, end].map(|bound| optional("", bound.as_ref()));
                write!(f, "{start}..{end}{}", optional(" by ", step.as_ref()))
            }
        }
    }
}

impl Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::Ranks(variable, over) => write!(f, "rank {variable} in {over}"),
            Self::For(variable, over) => write!(f, "for {variable} in {over}"),
            Self::If(condition) => write!(f, "if {condition}"),
            Self::Else(condition) => write!(f, "else{}", optional(" if ", condition.as_ref())),
            Self::Procedure(name, parameters) => write!(f, "fn {name}({})", commas(parameters)),
        }
    }
}

impl Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NumRanks(count) => write!(f, "num_ranks {count}"),
            Self::Param { is_local, name, default } => {
                write!(f, "{}param {name} = {default}", if *is_local { "local " } else { "" })
            }
            // `in` lines up with the `out` that usually follows it.
            Self::Buffer { role, name, element, extents } => {
                write!(f, "{:3} {name}: {element}[{}]", role.to_string(), commas(extents.iter()))
            }
            Self::Import(path) => write!(f, "import \"{path}\""),
            Self::Claim { collective, arguments } => write!(f, "implements {collective}({})", commas(arguments)),
            Self::Function(function) => match &function.body {
                Body::Value(value) => write!(f, "fn {}({}) = {value}", function.name, commas(&function.parameters)),
                Body::Statements(_) => unreachable!("the formatter sees clauses, where a body is still flat"),
            },
        }
    }
}

impl Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transfer(Transfer { is_send, payload, is_classic, peer, tag, units }) => {
                let (verb, way) = if *is_send { ("send", "to") } else { ("recv", "from") };
                let mut payload = payload.to_string();
                if *is_classic {
                    let touches = payload.ends_with(')') || payload.bytes().all(|byte| byte.is_ascii_digit());
                    write!(payload, "{}b", if touches { "" } else { " " })?;
                }
                write!(f, "{verb} {payload} {way} {peer}{}{units}", optional(" tag ", tag.as_ref()))
            }
            Self::Copy { from, to } => write!(f, "copy {from} to {to}"),
            Self::Reduce { op, first, second, into } => {
                write!(f, "reduce {op} {first}{} into {into}", optional(", ", second.as_ref()))
            }
            Self::Exec { kernel, operands, cost } => {
                let operands =
                    operands.iter().map(|(access, value)| access.map_or(value.to_string(), |a| format!("{a} {value}")));
                write!(f, "exec {kernel}({}){}", commas(operands), optional(" cost ", cost.as_ref()))
            }
            Self::Calc { duration, units } => write!(f, "calc {duration}{units}"),
            Self::Call(call) => {
                let quote = if call.is_path { "\"" } else { "" };
                let bindings =
                    call.bindings.iter().map(|(name, value)| format!("{name}{}", optional(": ", value.as_ref())));
                write!(
                    f,
                    "call {quote}{}{quote}({}){}",
                    call.callee,
                    commas(bindings),
                    optional(" on ", call.on.as_ref())
                )
            }
            Self::Invoke { function, arguments } => write!(f, "{function}({})", commas(arguments)),
        }
    }
}

impl Display for StatementKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declare(declaration) => declaration.fmt(f),
            Self::Let(name, value) => write!(f, "let {name} = {value}"),
            Self::Assert(condition, None) => write!(f, "assert {condition}"),
            Self::Assert(condition, Some(reason)) => write!(f, "assert {condition}, \"{reason}\""),
            Self::Ensure(ensure) => write!(f, "ensure {} == {} of {}", ensure.region, ensure.source, ensure.owner),
            Self::Order { later, order: Order::IRequires, earlier } => write!(f, "{later} irequires {earlier}"),
            Self::Order { later, earlier, .. } => write!(f, "{later} requires {earlier}"),
            Self::Operate(Some(label), operation) => write!(f, "{label}: {operation}"),
            Self::Operate(None, operation) => operation.fmt(f),
            Self::Blocks(_) => unreachable!("the formatter sees clauses, where blocks are still flat"),
        }
    }
}
