//! A shortcut past the parser, for large generated files.
//!
//! It reads the plainest classic lines several times faster, to the same clauses. It reports no errors: a piece with
//! any other line is left to the grammar.

use std::ops::Range;

use super::ast::*;
use crate::ir::Order;

pub fn clauses(text: &str, piece: Range<usize>) -> Option<Vec<Clause>> {
    let mut clauses = Vec::with_capacity(piece.len() / 24);
    let mut cursor = Cursor { text: &text[..piece.end], at: piece.start, reached: 0 };
    loop {
        cursor.skip(|byte| byte.is_ascii_whitespace() && byte != b'\x0c');
        match cursor.rest() {
            [] => return Some(clauses),
            [b'/', b'/', ..] => _ = cursor.skip(|byte| !matches!(byte, b'\r' | b'\n')),
            _ => clauses.push(cursor.clause().filter(|_| matches!(cursor.rest(), [] | [b'\r' | b'\n', ..]))?),
        }
    }
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
    /// Where the last token ended, before the blanks after it.
    reached: usize,
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn skip(&mut self, fits: impl Fn(u8) -> bool) -> usize {
        let length = self.rest().iter().take_while(|&&byte| fits(byte)).count();
        self.at += length;
        length
    }

    fn since(&self, start: usize) -> Span {
        Span { start: start as u32, end: self.reached as u32 }
    }

    fn end_token(&mut self) {
        self.reached = self.at;
        self.skip(|byte| matches!(byte, b' ' | b'\t'));
    }

    #[inline(always)]
    fn take(&mut self, token: &str) -> Option<()> {
        self.rest().starts_with(token.as_bytes()).then(|| {
            self.at += token.len();
            self.end_token();
        })
    }

    fn word(&mut self) -> Option<&'a str> {
        let start = self.rest().first().filter(|byte| byte.is_ascii_alphabetic()).map(|_| self.at)?;
        self.skip(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        self.end_token();
        Some(&self.text[start..self.reached])
    }

    fn label(&mut self) -> Option<Label> {
        let start = self.at;
        Some(Label { name: Name { text: self.word()?.into(), span: self.since(start) }, indices: Vec::new() })
    }

    fn number(&mut self) -> Option<Expr> {
        let start = self.at;
        self.skip(|byte| byte.is_ascii_digit());
        self.end_token();
        Some(Expr { kind: ExprKind::Integer(self.text[start..self.reached].parse().ok()?), span: self.since(start) })
    }

    fn number_or_any(&mut self) -> Option<Expr> {
        let start = self.at;
        self.take("-1")
            .map(|()| Expr { kind: ExprKind::Integer(-1), span: self.since(start) })
            .or_else(|| self.number())
    }

    #[inline(always)]
    fn option(&mut self, name: &str, value: fn(&mut Self) -> Option<Expr>) -> Option<Option<Expr>> {
        self.take(name).map_or(Some(None), |()| value(self).map(Some))
    }

    fn clause(&mut self) -> Option<Clause> {
        let start = self.at;
        if self.take("}").is_some() {
            return Some(Clause::Close(self.since(start)));
        }
        let first = self.label()?;
        let kind = if self.take(":").is_some() {
            let verb = self.word()?;
            StatementKind::Operate(Some(first), self.operation(verb)?)
        } else if !self.rest().first()?.is_ascii_digit() {
            let order = match self.word()? {
                "requires" => Order::Requires,
                "irequires" => Order::IRequires,
                _ => return None,
            };
            StatementKind::Order { later: first, order, earlier: self.label()? }
        } else if first.name.text == "rank" {
            let head = Box::new(Head::Rank(self.number()?));
            return self.take("{").map(|()| Clause::Open(head, self.since(start)));
        } else {
            StatementKind::Operate(None, self.operation(&first.name.text)?)
        };
        Some(Clause::Statement(Statement { kind, span: self.since(start) }))
    }

    fn operation(&mut self, verb: &str) -> Option<Box<Operation>> {
        let amount = self.number()?;
        if verb == "calc" {
            let units = Units { cpu: self.option("cpu", Self::number)?.map(Box::new), nic: None };
            return Some(Box::new(Operation::Calc { duration: amount, units }));
        }
        self.take("b")?;
        let peer = match verb {
            "send" => self.take("to").and_then(|()| self.number()),
            "recv" => self.take("from").and_then(|()| self.number_or_any()),
            _ => None,
        }?;
        let tag = self.option("tag", Self::number_or_any)?;
        let (cpu, nic) = (self.option("cpu", Self::number)?, self.option("nic", Self::number)?);
        let (is_send, units) = (verb == "send", Units { cpu: cpu.map(Box::new), nic: nic.map(Box::new) });
        Some(Box::new(Operation::Transfer(Transfer { is_send, payload: amount, is_classic: true, peer, tag, units })))
    }
}

#[cfg(test)]
mod tests {
    use crate::lang::syntax::parse;
    use goalc_base::diagnostic::Source;

    const LINES: [&str; 9] = [
        "rank 12 {",
        "}",
        "// note",
        "l1: send 1024b to 7 tag 0 cpu 3nic 1",
        " in : recv 8 b from -1 tag -1\r",
        "calc 5 cpu 2",
        "send 0b to 1\t",
        "rank requires send",
        "a_1 irequires b",
    ];

    /// Whether the shortcut takes the line. If so, it must agree with the grammar, spans included.
    fn is_taken(line: &str) -> bool {
        let source = Source::new("test", format!("{line}\n}}\n"));
        let Some(short) = super::clauses(&source.text, 0..source.text.len()) else { return false };
        assert_eq!(format!("{short:?}"), format!("{:?}", parse::clauses(&source, 0..source.text.len()).unwrap()));
        true
    }

    #[test]
    fn it_agrees_with_the_grammar_on_plain_lines_and_on_all_that_are_one_edit_away() {
        for line in LINES {
            assert!(is_taken(line), "{line}");
            for (at, removed) in (0..line.len()).flat_map(|at| [(at, 0), (at, 1)]) {
                for added in ["", " ", "\n", "\r", "\x0c", "_", "b", "i", "1", "-", "+", ":", "{", "}", "/", "//", "é"]
                {
                    is_taken(&format!("{}{added}{}", &line[..at], &line[at + removed..]));
                }
            }
        }
    }
}
