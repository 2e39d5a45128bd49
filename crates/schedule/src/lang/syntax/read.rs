//! Cuts a source into pieces for the parser, and nests the clauses that come back.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};

use super::ast::*;
use super::{classic_lines, parse};

/// pest keeps every token of a parse, so pieces are small enough for those to stay in cache.
const PIECE_BYTES: usize = 16 << 10;
/// Blocks, or brackets, inside one another.
const MAX_NESTING: usize = 64;
/// Offsets are 32 bits.
pub const MAX_BYTES: usize = u32::MAX as usize;

/// Hands over each top-level statement as soon as it is complete.
pub fn statements(source: &Arc<Source>, mut take: impl FnMut(Statement) -> Result<()>) -> Result<()> {
    let mut nest = BlockStack { source, open: Vec::new(), top: Vec::new() };
    clauses(source, |clause| {
        nest.add(clause)?;
        // The last may still get an `else`.
        if nest.top.len() > 1 { take(nest.top.remove(0)) } else { Ok(()) }
    })?;
    if let Some((_, span, _)) = nest.open.last() {
        return Err(error(source, span.range(), "this block is never closed"));
    }
    nest.top.into_iter().try_for_each(take)
}

/// Hands over every clause in order.
pub fn clauses(source: &Arc<Source>, mut take: impl FnMut(Clause) -> Result<()>) -> Result<()> {
    let pieces = pieces(source)?;
    let is_large = pieces.len() > 1;
    pieces.into_iter().try_for_each(|piece| {
        let plain = is_large.then(|| classic_lines::clauses(&source.text, piece.clone())).flatten();
        plain.map_or_else(|| parse::clauses(source, piece), Ok)?.into_iter().try_for_each(&mut take)
    })
}

fn error(source: &Arc<Source>, span: Range<usize>, message: impl Into<String>) -> Error {
    Diagnostic::new(message).label(source, span, "").into()
}

const IS_DELIMITER: [bool; 256] = {
    let (mut table, mut rest) = ([false; 256], b"\n/\"()[]f".as_slice());
    while let [byte, others @ ..] = rest {
        (table[*byte as usize], rest) = (true, others);
    }
    table
};

/// Finds line ends outside brackets and comments, and refuses nesting that would exhaust the parser's stack.
fn pieces(source: &Arc<Source>) -> Result<Vec<Range<usize>>> {
    let (text, bytes) = (source.text.as_str(), source.text.as_bytes());
    if text.len() > MAX_BYTES {
        return Err(Error::rejected(format!("{} is larger than 4 GiB", source.name)));
    }
    let mut pieces = Vec::new();
    // `if` expressions nest without brackets, and go on past a line end only with `else`.
    let (mut start, mut at, mut brackets, mut choices) = (0, 0, 0_usize, 0);
    while let Some(skipped) = bytes[at..].iter().position(|&byte| IS_DELIMITER[usize::from(byte)]) {
        at += skipped;
        let (here, rest) = (at..at + 1, &text[at + 1..]);
        at += 1 + match bytes[at] {
            b'/' if rest.starts_with('/') => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            b'/' if rest.starts_with('*') => {
                rest[1..].find("*/").ok_or_else(|| error(source, here.clone(), "this comment is never closed"))? + 3
            }
            b'"' => rest.find(['"', '\n']).map_or(0, |end| end + usize::from(rest[end..].starts_with('"'))),
            _ => 0,
        };
        match bytes[here.start] {
            b'(' | b'[' => brackets += 1,
            b')' | b']' => brackets = brackets.saturating_sub(1),
            b'f' if text[..here.start].ends_with('i') && !rest.starts_with(char::is_alphanumeric) => choices += 1,
            b'\n' if brackets == 0 && !(choices > 0 && continues_choice(rest)) => {
                choices = 0;
                if at - start >= PIECE_BYTES && ends_clause(&text[start..at], rest) {
                    pieces.push(start..at);
                    start = at;
                }
            }
            _ => {}
        }
        if brackets.max(choices) > MAX_NESTING {
            return Err(error(source, here, format!("expressions nest more than {MAX_NESTING} deep")));
        }
    }
    pieces.push(start..text.len());
    Ok(pieces)
}

/// Whether the next line starts with `else`, or with nothing that would rule it out.
fn continues_choice(after: &str) -> bool {
    let next = after.trim_start_matches([' ', '\t']);
    next.starts_with(['\r', '\n', '/']) || next.starts_with("else")
}

/// A clause goes on past a line end after `,` or `=`, and before `{`.
fn ends_clause(before: &str, after: &str) -> bool {
    let line = before.trim_end().rsplit('\n').next().unwrap_or("");
    let next = after.trim_start_matches([' ', '\t']);
    !line.contains('/') && !line.ends_with([',', '=']) && next.starts_with(|c: char| c.is_alphabetic() || c == '}')
}

struct BlockStack<'a> {
    source: &'a Arc<Source>,
    open: Vec<(Head, Span, Vec<Statement>)>,
    top: Vec<Statement>,
}

impl BlockStack<'_> {
    fn current(&mut self) -> &mut Vec<Statement> {
        self.open.last_mut().map_or(&mut self.top, |block| &mut block.2)
    }

    fn add(&mut self, clause: Clause) -> Result<()> {
        let source = self.source;
        match clause {
            Clause::Statement(statement) => self.current().push(statement),
            Clause::Open(_, span) if self.open.len() == MAX_NESTING => {
                return Err(error(source, span.range(), format!("blocks nest more than {MAX_NESTING} deep")));
            }
            Clause::Open(head, span) => self.open.push((*head, span, Vec::new())),
            Clause::Close(span) => {
                let (head, span, body) =
                    self.open.pop().ok_or_else(|| error(source, span.range(), "this `}` closes nothing"))?;
                let kind = match head {
                    Head::Else(_) => {
                        return match self.current().last_mut().map(|statement| &mut statement.kind) {
                            Some(StatementKind::Blocks(blocks))
                                if matches!(blocks.last(), Some((Head::If(_) | Head::Else(Some(_)), _))) =>
                            {
                                blocks.push((head, body));
                                Ok(())
                            }
                            _ => Err(error(source, span.range(), "this `else` follows no `if`")),
                        };
                    }
                    Head::Procedure(name, parameters) => {
                        let function = Function { name, parameters, body: Body::Statements(body) };
                        StatementKind::Declare(Box::new(Declaration::Function(Arc::new(function))))
                    }
                    head => StatementKind::Blocks(vec![(head, body)]),
                };
                self.current().push(Statement { kind, span });
            }
        }
        Ok(())
    }
}
