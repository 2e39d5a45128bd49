//! Messages that point into source text.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use codespan_reporting::{diagnostic as report, files::SimpleFiles, term};

/// Longer lines are named but not quoted, so that a generated file cannot flood the terminal.
const LONGEST_QUOTED_LINE: usize = 400;

/// A named text that diagnostics can quote.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Leading byte-order marks are dropped, so spans index [`Source::text`] and not the argument.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        let mut text = text.into();
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Arc::new(Self { name: name.into(), text })
    }

    /// The line, from 1, that holds a byte offset.
    pub fn line_of(&self, offset: usize) -> usize {
        1 + self.text.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count()
    }

    fn line_length_at(&self, offset: usize) -> usize {
        let (before, after) = self.text.split_at(offset);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        offset - start + after.find('\n').unwrap_or(after.len())
    }
}

#[derive(Debug, Clone)]
struct Label {
    source: Arc<Source>,
    span: Range<usize>,
    text: String,
}

/// A message, the places that it is about (the first is the main one), and notes.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    pub message: String,
    labels: Vec<Label>,
    notes: Vec<String>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), labels: Vec::new(), notes: Vec::new() }
    }

    pub fn label(mut self, source: &Arc<Source>, span: Range<usize>, text: impl Into<String>) -> Self {
        self.labels.push(Label { source: source.clone(), span, text: text.into() });
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// The message comes first, without `error:` or `warning:`, which is for the caller to say.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut files = SimpleFiles::new();
        let mut added: Vec<&Arc<Source>> = Vec::new();
        let mut excerpt = report::Diagnostic::error();
        for Label { source, span, text } in &self.labels {
            if source.line_length_at(span.start) > LONGEST_QUOTED_LINE {
                excerpt.notes.push(format!("{}:{}: {text}", source.name, source.line_of(span.start)));
                continue;
            }
            let file = added.iter().position(|known| Arc::ptr_eq(known, source)).unwrap_or_else(|| {
                added.push(source);
                files.add(source.name.as_str(), source.text.as_str())
            });
            let style =
                if excerpt.labels.is_empty() { report::LabelStyle::Primary } else { report::LabelStyle::Secondary };
            excerpt.labels.push(report::Label::new(style, file, span.clone()).with_message(text));
        }
        excerpt.notes.extend(self.notes.iter().cloned());
        let rendered = term::emit_into_string(&term::Config::default(), &files, &excerpt).map_err(|_| fmt::Error)?;
        f.write_str(&self.message)?;
        rendered.trim_end().lines().skip(1).try_for_each(|line| write!(f, "\n{}", line.trim_end()))
    }
}
