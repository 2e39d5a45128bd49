//! Splits a line into fields and parses them, in every spelling that people and their programs use.
//!
//! Headers go through this, and so does any line of entries that the fast parser of `body` does not take.

/// The characters of a field that a message shows.
const LONGEST_QUOTATION: usize = 40;
/// What spreadsheets save in place of a number. As comments, they would silently take the rest of their line with them.
const SPREADSHEET_ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// A byte-order mark remains where files were joined, and DOS ends a file with Ctrl-Z.
fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{1a}')
}

fn starts_with_error(text: &str) -> bool {
    SPREADSHEET_ERRORS
        .iter()
        .any(|error| text.get(..error.len()).is_some_and(|start| start.eq_ignore_ascii_case(error)))
}

/// A line without its comment.
fn content(line: &str) -> &str {
    let mark = line.match_indices(['#', '%']).map(|(at, _)| at).find(|&at| !starts_with_error(&line[at..]));
    let end = [mark, line.find("//")].into_iter().flatten().min();
    line[..end.unwrap_or(line.len())].trim_matches(is_blank)
}

fn split_at(content: &str, delimiter: char) -> Vec<&str> {
    let mut quoted = false;
    let separates = |letter: char| {
        quoted ^= letter == '"';
        !quoted && if delimiter == ' ' { is_blank(letter) } else { letter == delimiter }
    };
    let mut fields: Vec<&str> =
        content.split(separates).map(|field| field.trim_matches(|c| is_blank(c) || c == '"')).collect();
    // Spreadsheets pad short lines with empty fields. One amid others stays, to be refused.
    fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1));
    fields.retain(|field| delimiter != ' ' || !field.is_empty());
    fields
}

/// What separates a line's fields. A comma does only if nothing else does, as it may be a decimal one.
pub fn delimiter(line: &str) -> char {
    let content = content(line);
    let separates = |&delimiter: &char| {
        content.contains(delimiter)
            && split_at(content, delimiter)
                .iter()
                .all(|field| !field.contains(is_blank) || !field.starts_with(is_numeric))
    };
    [';', '|', ','].into_iter().find(separates).unwrap_or(' ')
}

fn is_numeric(letter: char) -> bool {
    letter.is_ascii_digit() || matches!(letter, '-' | '+' | '.')
}

/// None for a blank line or a comment.
pub fn split(line: &str) -> Vec<&str> {
    let delimiter = delimiter(line);
    split_at(if delimiter == ' ' { content(line).trim_end_matches([',', ';']) } else { content(line) }, delimiter)
}

/// A field in a message.
pub fn quoted(field: &str) -> String {
    let shown: String = field.chars().take(LONGEST_QUOTATION).flat_map(char::escape_debug).collect();
    if field.is_empty() { "an empty field".into() } else { format!("`{shown}`") }
}

/// A real number, also with Fortran's exponent `D` or a typographic minus sign.
pub fn real(field: &str) -> Result<f64, String> {
    let respelled = || field.replace(['D', 'd'], "e").replace('\u{2212}', "-");
    let value: f64 = fast_float2::parse(field).or_else(|_| fast_float2::parse(respelled())).map_err(|_| {
        let advice = if field.contains(',') { ": write a decimal point, and no thousands separator" } else { "" };
        format!("{} is not a number{advice}", quoted(field))
    })?;
    if value.is_infinite() && field.contains(|letter: char| letter.is_ascii_digit()) {
        return Err(format!("{} is too large for double precision", quoted(field)));
    }
    Ok(value)
}

/// An integer, which may be written as a real number if that is exact.
fn whole(field: &str) -> Option<i128> {
    let without_zero_fraction = match field.split_once('.') {
        Some((digits, fraction)) if fraction.bytes().all(|digit| digit == b'0') => digits,
        _ => field,
    };
    // From 2^53 on, parsing a real number may have rounded it.
    let is_exact = |value: &f64| value.fract() == 0.0 && value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    without_zero_fraction.parse().ok().or_else(|| real(field).ok().filter(is_exact).map(|value| value as i128))
}

pub fn integer(field: &str) -> Result<i64, String> {
    whole(field)
        .and_then(|value| value.try_into().ok())
        .ok_or_else(|| format!("{} is not a 64-bit integer", quoted(field)))
}

/// An index, extent or count.
pub fn natural(field: &str, what: &str) -> Result<u64, String> {
    let value = whole(field).and_then(|value| value.try_into().ok());
    value.ok_or_else(|| format!("{} is not {what}: expected a whole number from 0 to 2^64 - 1", quoted(field)))
}
