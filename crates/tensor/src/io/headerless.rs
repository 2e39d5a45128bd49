//! Decides what the lines of a text file without a header hold: entries, a pattern, a graph's edges or dense rows.
//!
//! The caller's word comes first, then the titles of the columns, and then the file's name. Where none of them says, the
//! lines are parsed as FROSTT's entries, and the other readings are noted for `ambiguity` to rule out.

use std::collections::VecDeque;

use super::header::{Base, Header, Layout, OtherReadings, checked_order};
use super::lines::{Line, Lines};
use super::options::ReadAs;
use super::titles::{Columns, announces_edges};
use super::{Reading, fields};
use crate::storage::tensor::MOST_MODES;

/// More lines of prose than this above the first number mean that the file is no tensor. As many comments are kept.
const MOST_TITLES: usize = 20;
/// The endings that graph tools give to lists of edges.
const EDGE_LIST_ENDINGS: [&str; 4] = ["edges", "edgelist", "el", "wel"];

/// The prose and the comments above a file's first number.
#[derive(Default)]
pub struct Preamble {
    titles: Vec<Line>,
    /// The last comments, in lower case and without their marks.
    comments: VecDeque<String>,
}

impl Preamble {
    pub fn add_title(&mut self, line: Line) {
        self.titles.push(line);
    }

    pub fn add_comment(&mut self, line: &str) {
        let comment = line.trim_start_matches(|letter: char| letter.is_whitespace() || "#%/\"".contains(letter));
        if !comment.is_empty() {
            self.comments.push_back(comment.to_owned());
        }
        if self.comments.len() > MOST_TITLES {
            self.comments.pop_front();
        }
    }

    pub fn is_full(&self) -> bool {
        self.titles.len() == MOST_TITLES
    }

    pub fn first_title_line(&self) -> Option<u64> {
        self.titles.first().map(|title| title.number)
    }

    fn announces_edges(&self) -> bool {
        self.titles.iter().any(|title| announces_edges(&title.text().to_lowercase()))
            || self.comments.iter().any(|comment| announces_edges(comment))
    }

    /// What the last line with a title for each field of `first` shows, unless that only holds units.
    fn titled_columns(&self, first: &Line) -> Reading<Option<Columns>> {
        let width = first.field_count();
        let mut found = None;
        let mut titles_above = None;
        for title in &self.titles {
            let text = title.text();
            let names = fields::split(&text);
            if names.len() > width && has_cells(first, names.len()) && has_cells(title, names.len()) {
                return Err(first.fault(format!("there is no number under the title {}", fields::quoted(names[width]))));
            }
            // R's `write.table` quotes the labels, and has no cell for them among the titles.
            if names.len() + 1 == width && first.bytes.starts_with(b"\"") && title.bytes.starts_with(b"\"") {
                found = Some(Columns { has_row_labels: true, ..Columns::of(&names) });
            }
            if names.len() != width {
                continue;
            }
            let columns = Columns::of(&names);
            let is_numeric = width > 1 && names[1..].iter().all(|name| fields::real(name).is_ok());
            let delimiter = fields::delimiter(&text);
            // Under the titles, an empty first cell is a missing unit or number, and does not head a column of labels.
            let is_under_titles = titles_above.replace(delimiter) == Some(delimiter);
            if is_numeric && (is_under_titles || !columns.has_row_labels) {
                let index = fields::quoted(names[0]);
                return Err(title.fault(format!("{index} is not an index; if this line is a title, start it with #")));
            }
            if !is_under_titles || columns.are_known() {
                found = Some(columns);
            }
        }
        Ok(found.filter(|columns| *columns != Columns::default()))
    }

    /// The same for comments, in which SNAP and `numpy.savetxt` put the titles.
    fn commented_columns(&self, width: usize) -> Option<Columns> {
        let names = self.comments.iter().rev().map(|comment| fields::split(comment));
        let mut columns = names.filter(|names| names.len() == width).map(|names| Columns::of(&names));
        columns.find(Columns::are_known)
    }
}

/// Whether a line has so many cells, if empty ones count too.
fn has_cells(line: &Line, cells: usize) -> bool {
    let text = line.text();
    let delimiter = fields::delimiter(&text);
    delimiter != ' ' && text.split(delimiter).count() == cells
}

/// The header that the file lacks. `lines` is at its first line of numbers, and `ending` is that of its name.
pub fn interpret(lines: &mut Lines, preamble: &Preamble, ending: &str, read_as: Option<ReadAs>) -> Reading<Header> {
    let opening = lines.peek(2)?;
    let first = &opening[0];
    let titled = preamble.titled_columns(first)?;
    let mut columns = titled.or_else(|| preamble.commented_columns(first.field_count())).unwrap_or_default();
    let width = first.field_count() - usize::from(columns.has_row_labels);
    if width == 0 {
        return Err(first.fault("the line has a label and no numbers"));
    }

    match read_as {
        Some(ReadAs::Rows) => return Ok(table(Layout::LastIndexFastest, width, columns)),
        Some(ReadAs::Columns) => return Ok(table(Layout::FirstIndexFastest, width, columns)),
        Some(ReadAs::Sized) => return sized(lines, opening.get(1)),
        Some(ReadAs::Entries) => {
            let parts = columns.value_parts.unwrap_or(1).max(1);
            columns = Columns { value_parts: Some(parts), is_graph: columns.is_graph && width == 3, ..columns };
        }
        Some(ReadAs::Pattern) => columns = Columns { value_parts: Some(0), is_graph: false, ..columns },
        Some(ReadAs::Edges) if (2..=3).contains(&width) => {
            columns = Columns { value_parts: Some(width - 2), is_graph: true, ..columns };
        }
        Some(ReadAs::Edges) => {
            return Err(first.fault(format!("an edge has two vertices and perhaps a weight, not {width} fields")));
        }
        None => {
            ensure_could_be_entries(first, opening.get(1), columns)?;
            let is_edge_list = EDGE_LIST_ENDINGS.contains(&ending) || preamble.announces_edges();
            if is_edge_list && columns.value_parts.is_none() && (2..=3).contains(&width) {
                columns = Columns { value_parts: Some(width - 2), is_graph: true, ..columns };
            }
        }
    }

    let parts = columns.value_parts.unwrap_or(1);
    let mut other_readings = OtherReadings { first_line: first.number, ..OtherReadings::default() };
    if read_as.is_none() && titled.is_none() && parts == 1 && width > 1 {
        other_readings.size = first.naturals("").ok();
    }
    if columns.value_parts.is_none() && width > 1 {
        other_readings.table = !is_named_frostt(ending, first) && !value_stands_out(first);
    }
    let base = if columns.is_graph { Base::Detected } else { Base::DetectedIfModesAgree };
    Ok(Header {
        parts,
        has_row_labels: columns.has_row_labels,
        is_graph: columns.is_graph,
        other_readings,
        ..Header::new(checked_order((width - parts) as u64, first.number)?, None, None, base)
    })
}

/// Refuses a file whose first lines cannot be entries, and names the reading that would fit.
fn ensure_could_be_entries(first: &Line, second: Option<&Line>, columns: Columns) -> Reading<()> {
    let width = first.field_count();
    let is_uneven = second.is_some_and(|second| second.field_count().abs_diff(width) == 1);
    if columns.has_misplaced_value {
        Err(first.fault("the titles put the values first, and they must be in the last column"))
    } else if width == 1 && second.is_some() {
        Err(first.fault(
            "expected indices and a value, or an order followed by a line with that many extents; \
             if the file lists the values of a dense vector, say --read-as rows",
        ))
    } else if width > MOST_MODES + 1 {
        Err(first.fault(format!(
            "order {} is past the limit of {MOST_MODES} modes; if the file is a dense table, say --read-as rows",
            width - 1
        )))
    } else if let Some(second) = second.filter(|_| is_uneven && first.naturals("").is_ok()) {
        Err(second.fault(format!(
            "expected {width} fields as on line {}, but found {}; if that line is the size, say --read-as sized",
            first.number,
            second.field_count()
        )))
    } else {
        Ok(())
    }
}

/// A pipe's name has no ending, and is taken for FROSTT if it has FROSTT's blanks.
fn is_named_frostt(ending: &str, first: &Line) -> bool {
    ending == "tns" || (ending.is_empty() && fields::delimiter(&first.text()) == ' ')
}

/// Whether only the last field is written as a real number, as in `1 2 3.0`. A table's columns are all written alike.
fn value_stands_out(line: &Line) -> bool {
    let text = line.text();
    let fields = fields::split(&text);
    let integers = fields.iter().take_while(|field| field.parse::<i128>().is_ok()).count();
    integers + 1 == fields.len()
}

/// A dense table. Like `numpy.loadtxt`, it makes a vector of one value a line.
fn table(layout: Layout, width: usize, columns: Columns) -> Header {
    let order = if width == 1 { 1 } else { 2 };
    let header = Header::new(order, None, None, Base::Detected);
    Header { layout, table_width: Some(width), has_row_labels: columns.has_row_labels, ..header }
}

/// Reads a first line that has the size. The fields of the first entry tell what else the lines have.
fn sized(lines: &mut Lines, entry: Option<&Line>) -> Reading<Header> {
    let line = lines.next_with_fields("the size")?;
    let mut shape = line.naturals("part of the size")?;
    let entry_width = entry.map_or(shape.len(), Line::field_count);
    let parts = if entry_width < shape.len() { 0 } else { 1 };
    let count = if entry_width > shape.len() { None } else { shape.pop() };
    let order = checked_order(shape.len() as u64, line.number)?;
    Ok(Header { parts, ..Header::new(order, Some(shape), count, Base::Detected) })
}
