//! Tells the text formats apart, and reads what stands before their entries.

use super::fields::{self, natural, quoted};
use super::lines::{Line, Lines};
use super::{Fault, Reading};
use crate::storage::tensor::MOST_MODES;

/// More lines of prose than this above the first number mean that the file is no tensor.
const MOST_TITLES: usize = 20;
/// In bytes. Only the rows of dense files are longer, and those follow a header.
const LONGEST_OPENING_LINE: usize = 1 << 20;

/// What indices count from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    /// The format or the file says.
    Stated(u64),
    /// From 0 if any index is 0, and otherwise from 1.
    Detected,
    /// The same, for each mode on its own.
    DetectedByMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Entries,
    FirstIndexFastest,
    LastIndexFastest,
}

#[derive(Debug, Clone)]
pub struct Header {
    pub order: usize,
    pub shape: Option<Vec<u64>>,
    /// The entries, or the values of a dense layout, that follow.
    pub count: Option<u64>,
    /// The numbers in one value: none in a pattern, two if it is complex.
    pub parts: usize,
    pub base: Base,
    pub symmetry: Symmetry,
    pub layout: Layout,
    pub delimiter: u8,
}

impl Header {
    fn new(order: usize, shape: Option<Vec<u64>>, count: Option<u64>, base: Base) -> Self {
        let (symmetry, layout) = (Symmetry::General, Layout::Entries);
        Self { order, shape, count, parts: 1, base, symmetry, layout, delimiter: b' ' }
    }

    /// Leaves `lines` at the first entry.
    pub fn read(lines: &mut Lines, named_mtx: bool) -> Reading<Self> {
        let mut header = identify(lines, named_mtx)?;
        if let Some(first) = peek(lines, 1)?.first() {
            header.delimiter = fields::delimiter(&first.text()) as u8;
        }
        Ok(header)
    }

    fn dense(mut self, layout: Layout, line: u64) -> Reading<Self> {
        let shape = self.shape.as_deref().unwrap_or_default();
        let count = match self.symmetry {
            Symmetry::General => shape.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent)),
            Symmetry::Skew => shape[0].checked_mul(shape[0].saturating_sub(1)).map(|twice| twice / 2),
            _ => shape[0].checked_mul(shape[0].saturating_add(1)).map(|twice| twice / 2),
        };
        self.count =
            Some(count.ok_or_else(|| Fault::At(line, format!("a dense tensor of shape {shape:?} is too large")))?);
        Ok(Self { layout, ..self })
    }
}

fn field_count(line: &Line) -> usize {
    fields::split(&line.text()).len()
}

/// The next line that has fields.
fn significant(lines: &mut Lines, expected: &str) -> Reading<Line> {
    let last = lines.place().0.saturating_sub(1).max(1);
    while let Some(line) = lines.next()? {
        if field_count(&line) > 0 {
            return Ok(line);
        }
    }
    Err(Fault::At(last, format!("the file ends before {expected}")))
}

/// Up to `count` of the next lines that have fields, which stay to be read.
fn peek(lines: &mut Lines, count: usize) -> Reading<Vec<Line>> {
    let (mut seen, mut found) = (Vec::new(), Vec::new());
    while found.len() < count
        && let Some(line) = lines.next()?
    {
        found.extend((field_count(&line) > 0).then(|| line.clone()));
        seen.extend((!found.is_empty()).then_some(line));
    }
    lines.put_back(seen);
    Ok(found)
}

fn naturals(line: &Line, what: &str) -> Reading<Vec<u64>> {
    fields::split(&line.text()).iter().map(|field| natural(field, what).map_err(|cause| line.fault(cause))).collect()
}

fn exactly(lines: &mut Lines, count: usize, what: &str) -> Reading<Vec<u64>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    let line = significant(lines, what)?;
    let numbers = naturals(&line, &format!("part of {what}"))?;
    if numbers.len() != count {
        return Err(line.fault(format!("expected {count} numbers for {what}, but found {}", numbers.len())));
    }
    Ok(numbers)
}

fn checked_order(order: u64, line: u64) -> Reading<usize> {
    match order <= MOST_MODES as u64 {
        true => Ok(order as usize),
        false => Err(Fault::At(line, format!("order {order} is past the limit of {MOST_MODES} modes"))),
    }
}

fn identify(lines: &mut Lines, named_mtx: bool) -> Reading<Header> {
    let (mut marked_extended, mut titles) = (false, Vec::new());
    while let Some(line) = lines.next()? {
        if line.bytes.len() > LONGEST_OPENING_LINE {
            return Err(
                line.fault(format!("a header's line or an entry has at most {} MiB", LONGEST_OPENING_LINE >> 20))
            );
        }
        let text = line.text().to_lowercase();
        let words: Vec<&str> =
            text.split(|c: char| c.is_whitespace() || ",;\"".contains(c)).filter(|word| !word.is_empty()).collect();
        let fields = fields::split(&text);
        let is_number = |field: &&str| fields::real(&field.replace(',', "")).is_ok();
        match words[..] {
            ["%%matrixmarket", ref kind @ ..] | ["%matrixmarket", ref kind @ ..] => {
                return matrix_market(lines, &line, kind);
            }
            ["%%" | "%", "matrixmarket", ref kind @ ..] if kind.len() == 4 => return matrix_market(lines, &line, kind),
            ["sptensor"] => return toolbox_sparse(lines, Base::Detected),
            ["sptensor", "indices-start-at-zero"] => return toolbox_sparse(lines, Base::Stated(0)),
            ["sptensor", "indices-start-at-one"] => return toolbox_sparse(lines, Base::Stated(1)),
            ["tensor" | "matrix"] if peek(lines, 1)?.first().is_none_or(|next| field_count(next) == 1) => {
                let layout = if words[0] == "tensor" { Layout::FirstIndexFastest } else { Layout::LastIndexFastest };
                return toolbox(lines, Base::Detected)?.dense(layout, line.number);
            }
            ["ktensor", ..] => {
                return Err(line.fault("a ktensor holds factor matrices, not a tensor: save them one a file"));
            }
            _ if fields.is_empty() => marked_extended |= text.contains("extended frostt"),
            _ if is_number(&fields[0]) || titles.len() == MOST_TITLES => {
                if named_mtx {
                    return Err(line.fault("a Matrix Market file must start with a line such as `%%MatrixMarket matrix coordinate real general`"));
                }
                lines.put_back(vec![line]);
                return by_field_counts(lines, marked_extended, &titles);
            }
            _ => titles.push(line.clone()),
        }
    }
    Err(Fault::At(titles.first().map_or(1, |title| title.number), "the file has no entries and no header".into()))
}

/// FROSTT, extended FROSTT or ParTI. Only three lines together tell a header from entries.
fn by_field_counts(lines: &mut Lines, marked_extended: bool, titles: &[Line]) -> Reading<Header> {
    let first = peek(lines, 3)?;
    let counts: Vec<usize> = first.iter().map(field_count).collect();
    let leading = naturals(&first[0], "").unwrap_or_default();
    let has_shape = |order: u64| {
        counts.get(1).is_some_and(|&count| count as u64 == order)
            && counts.get(2).is_none_or(|&count| count as u64 > order)
    };
    let (order, count) = match leading[..] {
        [order, count] if (marked_extended && order == 0) || has_shape(order) => match (order, count, counts.len()) {
            (2, 0, 2) if !marked_extended => {
                return Err(first[0].fault("this is either an empty matrix or a vector: put `# extended FROSTT format` above a header, or swap a vector's lines"));
            }
            (2, _, 2) if !marked_extended => return frostt(&first[0], titles),
            _ => (order, Some(count)),
        },
        [order] if has_shape(order) => (order, None),
        _ if counts.len() > 1 && counts[0] == 1 => {
            return Err(
                first[0].fault("expected indices and a value, or an order followed by a line with that many extents")
            );
        }
        _ => return frostt(&first[0], titles),
    };
    let order = checked_order(order, significant(lines, "the order")?.number)?;
    let base = if marked_extended { Base::Stated(1) } else { Base::Detected };
    let mut header = Header::new(order, Some(exactly(lines, order, "the shape")?), count, base);
    // Complex values are goalc's own extension, which always comes with the mark.
    if marked_extended && peek(lines, 1)?.first().is_some_and(|entry| field_count(entry) == order + 2) {
        header.parts = 2;
    }
    Ok(header)
}

fn frostt(first: &Line, titles: &[Line]) -> Reading<Header> {
    let count = field_count(first);
    let mut parts = 1;
    for title in titles {
        let text = title.text().to_lowercase();
        match &fields::split(&text)[..] {
            names if names.len() > count && is_padded_to(first, names.len()) && is_padded_to(title, names.len()) => {
                return Err(first.fault(format!("there is no number under the title {}", quoted(names[count]))));
            }
            names if names.len() != count => {}
            ["", ..] => return Err(title.fault("the first column has no title: if it numbers the rows, remove it")),
            [index, rest @ ..] if !rest.is_empty() && rest.iter().all(|field| fields::real(field).is_ok()) => {
                return Err(
                    title.fault(format!("{} is not an index; if this line is a title, start it with #", quoted(index)))
                );
            }
            [.., "re" | "real", "im" | "imag"] => parts = 2,
            _ => {}
        }
    }
    Ok(Header {
        parts,
        ..Header::new(checked_order((count - parts) as u64, first.number)?, None, None, Base::DetectedByMode)
    })
}

/// Whether a line has so many cells, if empty ones count too.
fn is_padded_to(line: &Line, cells: usize) -> bool {
    let text = line.text();
    fields::delimiter(&text) != ' ' && text.split(fields::delimiter(&text)).count() == cells
}

fn toolbox(lines: &mut Lines, base: Base) -> Reading<Header> {
    let order = checked_order(exactly(lines, 1, "the order")?[0], lines.place().0 - 1)?;
    Ok(Header::new(order, Some(exactly(lines, order, "the shape")?), None, base))
}

fn toolbox_sparse(lines: &mut Lines, base: Base) -> Reading<Header> {
    let header = toolbox(lines, base)?;
    Ok(Header { count: Some(exactly(lines, 1, "the number of entries")?[0]), ..header })
}

fn matrix_market(lines: &mut Lines, banner: &Line, kind: &[&str]) -> Reading<Header> {
    let unknown = |word: &str, known: &str| banner.fault(format!("{} is none of {known}", quoted(word)));
    let &[object, layout, field, symmetry] = kind else {
        return Err(banner.fault("the banner must name an object, a layout, a field and a symmetry, such as `matrix coordinate real general`"));
    };
    let is_sparse = match layout {
        "coordinate" => true,
        "array" => false,
        _ => return Err(unknown(layout, "coordinate and array")),
    };
    let parts = match field {
        "pattern" if is_sparse => 0,
        "real" | "double" | "integer" | "unsigned-integer" => 1,
        "complex" => 2,
        _ => return Err(unknown(field, "real, integer, complex and, for coordinates, pattern")),
    };
    let symmetry = match symmetry {
        "general" => Symmetry::General,
        "symmetric" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::Skew,
        "hermitian" => Symmetry::Hermitian,
        _ => return Err(unknown(symmetry, "general, symmetric, skew-symmetric and hermitian")),
    };
    let order = match object {
        "matrix" => 2,
        "vector" => 1,
        "tensor" => peek(lines, 1)?.first().map_or(1, |sizes| field_count(sizes) - usize::from(is_sparse)),
        _ => return Err(unknown(object, "matrix, vector and tensor")),
    };
    let order = checked_order(order as u64, banner.number)?;
    let what = if is_sparse { "the shape and the number of entries" } else { "the shape" };
    let mut shape = exactly(lines, order + usize::from(is_sparse), what)?;
    let (count, line) = (if is_sparse { shape.pop() } else { None }, lines.place().0 - 1);
    if symmetry != Symmetry::General && (order != 2 || shape[0] != shape[1]) {
        return Err(Fault::At(line, format!("only a square matrix can be {}, and the shape is {shape:?}", kind[3])));
    }
    let header = Header { parts, symmetry, ..Header::new(order, Some(shape), count, Base::Stated(1)) };
    if is_sparse { Ok(header) } else { header.dense(Layout::FirstIndexFastest, line) }
}
