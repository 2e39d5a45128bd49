//! Diagnostics that point at the statement behind an operation, for the proofs, the simulators and the runtime.

use goalc_base::diagnostic::Diagnostic;

use super::{Frame, Op, Origin, Schedule};

impl Schedule {
    /// Adds the statement behind an operation to a diagnostic, with the rank and loop values that ran it.
    #[doc(hidden)]
    pub fn blame(&self, diagnostic: Diagnostic, rank: u32, op: &Op, remark: &str) -> Diagnostic {
        let remark = if remark.is_empty() { String::new() } else { format!(" ({remark})") };
        self.point(diagnostic, Some(rank), op.origin, &format!("{}{remark}", self.show(&op.action)))
    }

    /// Labels the statement at `origin` with `text`. A schedule without source text gets a note instead.
    #[doc(hidden)]
    pub fn point(&self, diagnostic: Diagnostic, rank: Option<u32>, origin: Origin, text: &str) -> Diagnostic {
        let innermost_first: Vec<&Frame> = self.origins.enclosing(origin.scope).map(|(_, frame)| frame).collect();
        let context = Frame::describe(rank, innermost_first.iter().rev().copied());
        let text = if context.is_empty() { text.to_owned() } else { format!("{context}: {text}") };

        let file = innermost_first.iter().find_map(|frame| match frame {
            Frame::File(name) => Some(name),
            _ => None,
        });
        let source = file.and_then(|name| self.origins.sources.iter().find(|source| source.name == *name));
        let start = origin.offset as usize;
        let Some((source, rest)) = source.and_then(|source| Some((source, source.text.get(start..)?))) else {
            return diagnostic.note(text);
        };
        let line = rest.lines().next().unwrap_or("");
        let statement = line.split("//").next().unwrap_or(line).trim_end();
        diagnostic.label(source, start..start + statement.len(), text)
    }
}
