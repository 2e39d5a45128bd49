//! Tells the text formats apart, and reads what stands before their entries.
//!
//! Matrix Market and the Tensor Toolbox have a keyword. Extended FROSTT and ParTI show in the numbers of fields on their
//! first lines. Any other file has no header, and goes to `headerless`.

use super::header::{Base, Header, Layout, Symmetry, checked_order};
use super::headerless::{self, Preamble};
use super::lines::{Line, Lines};
use super::options::ReadAs;
use super::{Fault, Reading, fields, unsupported};

/// In bytes. Only the rows of dense files are longer, and those mostly follow a header.
const LONGEST_OPENING_LINE: usize = 1 << 20;

/// Reads a file's header, and leaves `lines` at the first entry. `ending` is that of the file's name.
pub fn read_header(lines: &mut Lines, ending: &str, read_as: Option<ReadAs>) -> Reading<Header> {
    let mut header = identify(lines, ending, read_as)?;
    if let Some(first) = lines.peek(1)?.first() {
        header.delimiter = fields::delimiter(&first.text()) as u8;
    }
    Ok(header)
}

fn identify(lines: &mut Lines, ending: &str, read_as: Option<ReadAs>) -> Reading<Header> {
    let mut preamble = Preamble::default();
    let mut marked_extended = false;
    while let Some(line) = lines.next()? {
        if line.bytes.len() > LONGEST_OPENING_LINE {
            let limit = LONGEST_OPENING_LINE >> 20;
            return Err(line.fault(format!("a header's line or an entry has at most {limit} MiB")));
        }
        let text = line.text().to_lowercase();
        let is_separator = |letter: char| letter.is_whitespace() || ",;\"".contains(letter);
        let words: Vec<&str> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
        if let Some(description) = unsupported::describe_line(&words) {
            return Err(line.fault(description));
        }
        let fields = fields::split(&text);
        let starts_with_number = fields.first().is_some_and(|field| fields::real(&field.replace(',', "")).is_ok());
        match words[..] {
            ["%%matrixmarket" | "%matrixmarket", ref kind @ ..] => return matrix_market(lines, &line, kind),
            ["%%" | "%", "matrixmarket", ref kind @ ..] if kind.len() == 4 => return matrix_market(lines, &line, kind),
            ["sptensor"] => return toolbox_sparse(lines, Base::Detected),
            ["sptensor", "indices-start-at-zero"] => return toolbox_sparse(lines, Base::Stated(0)),
            ["sptensor", "indices-start-at-one"] => return toolbox_sparse(lines, Base::Stated(1)),
            ["tensor"] if is_order_next(lines)? => {
                return toolbox(lines, Base::Detected)?.dense(Layout::FirstIndexFastest, line.number);
            }
            ["matrix"] if is_order_next(lines)? => return toolbox_matrix(lines, &line, read_as),
            _ if fields.is_empty() => {
                marked_extended |= text.contains("extended frostt");
                preamble.add_comment(&text);
            }
            // DIMACS starts its comments so, and any number of them may precede the line that shows the format.
            ["c", ..] if preamble.is_full() => {}
            _ if starts_with_number || preamble.is_full() => {
                if ending == "mtx" && read_as.is_none() {
                    return Err(line.fault(
                        "a Matrix Market file must start with a line such as \
                         `%%MatrixMarket matrix coordinate real general`; if only that is missing, say --read-as sized",
                    ));
                }
                lines.put_back(vec![line]);
                return match header_by_field_counts(lines, marked_extended, read_as)? {
                    Some(header) => Ok(header),
                    None => headerless::interpret(lines, &preamble, ending, read_as),
                };
            }
            _ => preamble.add_title(line.clone()),
        }
    }
    Err(Fault::At(preamble.first_title_line().unwrap_or(1), "the file has no entries and no header".into()))
}

/// The header of extended FROSTT or ParTI, if the file has one. Only three lines together tell it from entries.
fn header_by_field_counts(lines: &mut Lines, marked: bool, read_as: Option<ReadAs>) -> Reading<Option<Header>> {
    let first = lines.peek(3)?;
    let counts: Vec<u64> = first.iter().map(|line| line.field_count() as u64).collect();
    if read_as.is_some() && !marked && counts.len() < 3 {
        return Ok(None);
    }
    let has_shape = |order: u64| counts.get(1) == Some(&order) && counts.get(2).is_none_or(|&count| count > order);
    let (order, count) = match first[0].naturals("").unwrap_or_default()[..] {
        [2, 0] if !marked && counts == [2, 2] => {
            return Err(first[0].fault(
                "this is either an empty matrix or a vector: \
                 put `# extended FROSTT format` above a header, or say --read-as entries",
            ));
        }
        [2, _] if !marked && counts == [2, 2] => return Ok(None),
        [order, count] if (marked && order == 0) || has_shape(order) => (order, Some(count)),
        [order] if has_shape(order) => (order, None),
        _ => return Ok(None),
    };
    let order = checked_order(order, lines.next_with_fields("the order")?.number)?;
    let base = if marked { Base::Stated(1) } else { Base::Detected };
    let mut header = Header::new(order, Some(lines.naturals(order, "the shape")?), count, base);
    // Complex values are goalc's own extension, which always comes with the mark.
    if marked && lines.peek(1)?.first().is_some_and(|entry| entry.field_count() == order + 2) {
        header.parts = 2;
    }
    Ok(Some(header))
}

fn is_order_next(lines: &mut Lines) -> Reading<bool> {
    Ok(lines.peek(1)?.first().is_none_or(|next| next.field_count() == 1))
}

/// The order and the shape, which follow each keyword of the Tensor Toolbox.
fn toolbox(lines: &mut Lines, base: Base) -> Reading<Header> {
    let order = lines.naturals(1, "the order")?[0];
    let order = checked_order(order, lines.next_number() - 1)?;
    Ok(Header::new(order, Some(lines.naturals(order, "the shape")?), None, base))
}

fn toolbox_sparse(lines: &mut Lines, base: Base) -> Reading<Header> {
    let header = toolbox(lines, base)?;
    let count = lines.naturals(1, "the number of entries")?[0];
    Ok(Header { count: Some(count), ..header })
}

/// With one value a line, MATLAB's toolbox writes a `matrix` column by column, and pyttb row by row.
fn toolbox_matrix(lines: &mut Lines, keyword: &Line, read_as: Option<ReadAs>) -> Reading<Header> {
    let header = toolbox(lines, Base::Detected)?;
    let shape = header.shape.as_deref().unwrap_or_default();
    let order_matters = shape.iter().filter(|&&extent| extent > 1).count() > 1;
    let values_per_line = lines.peek(1)?.first().map_or(0, Line::field_count) as u64;
    let layout = match read_as {
        _ if values_per_line > 1 && shape.last() == Some(&values_per_line) => Layout::LastIndexFastest,
        Some(ReadAs::Rows) => Layout::LastIndexFastest,
        Some(ReadAs::Columns) => Layout::FirstIndexFastest,
        _ if values_per_line == 1 && order_matters => {
            return Err(keyword.fault(
                "a `matrix` with one value a line is ambiguous: \
                 say --read-as columns if MATLAB's Tensor Toolbox wrote it, or --read-as rows if pyttb did",
            ));
        }
        _ => Layout::LastIndexFastest,
    };
    header.dense(layout, keyword.number)
}

/// `kind` has the words of the banner after its first.
fn matrix_market(lines: &mut Lines, banner: &Line, kind: &[&str]) -> Reading<Header> {
    let unknown = |word: &str, known: &str| banner.fault(format!("{} is none of {known}", fields::quoted(word)));
    let &[object, layout, field, symmetry_name] = kind else {
        return Err(banner.fault(
            "the banner must name an object, a layout, a field and a symmetry, such as `matrix coordinate real general`",
        ));
    };
    let is_sparse = match layout {
        "coordinate" => true,
        "array" => false,
        _ => return Err(unknown(layout, "coordinate and array")),
    };
    let (parts, is_floating_point) = match field {
        "pattern" if is_sparse => (0, false),
        "integer" | "unsigned-integer" => (1, false),
        "real" | "double" | "float" => (1, true),
        "complex" => (2, true),
        _ => return Err(unknown(field, "real, integer, complex and, for coordinates, pattern")),
    };
    let symmetry = match symmetry_name {
        "general" => Symmetry::General,
        "symmetric" => Symmetry::Symmetric,
        "skew-symmetric" => Symmetry::Skew,
        "hermitian" => Symmetry::Hermitian,
        _ => return Err(unknown(symmetry_name, "general, symmetric, skew-symmetric and hermitian")),
    };

    let counts: Vec<usize> = lines.peek(2)?.iter().map(Line::field_count).collect();
    let extents = counts.first().map(|sizes| sizes - usize::from(is_sparse));
    let order = match (object, extents) {
        // Some writers of .ttx files call a tensor of any order a matrix. The first entry tells that from a faulty line of sizes.
        ("matrix", Some(extents @ 1..)) if !is_sparse || counts.get(1) == Some(&(extents + parts)) => extents,
        ("matrix", _) => 2,
        ("vector", _) => 1,
        ("tensor", _) => extents.unwrap_or(1),
        _ => return Err(unknown(object, "matrix, vector and tensor")),
    };
    let order = checked_order(order as u64, banner.number)?;
    let what = if is_sparse { "the shape and the number of entries" } else { "the shape" };
    let mut shape = lines.naturals(order + usize::from(is_sparse), what)?;
    let count = if is_sparse { shape.pop() } else { None };
    let size_line = lines.next_number() - 1;
    if symmetry != Symmetry::General && (order != 2 || shape[0] != shape[1]) {
        let cause = format!("only a square matrix can be {symmetry_name}, and the shape is {shape:?}");
        return Err(Fault::At(size_line, cause));
    }
    let header =
        Header { parts, is_floating_point, symmetry, ..Header::new(order, Some(shape), count, Base::Stated(1)) };
    if is_sparse { Ok(header) } else { header.dense(Layout::FirstIndexFastest, size_line) }
}
