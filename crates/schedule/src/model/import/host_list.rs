//! Slurm's lists of names, such as `rack[1-2]n[01-16,20],login`.

/// The most names that one list, or all those of a file, may stand for.
pub(super) const MAX_NAMES: usize = 1 << 20;
/// Bytes in a name as it is written, outside its brackets. It is the limit of DNS.
const MAX_NAME_BYTES: usize = 255;

/// The names of a list, in its order. Commas and white space separate them.
pub(super) fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    let mut names = Vec::new();
    for pattern in list.split(is_separator).filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern, MAX_NAMES - names.len())?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let (endings, after) = match rest.strip_prefix('[') {
            Some(bracketed) => {
                let (ranges, after) = bracketed.split_once(']').ok_or_else(|| format!("`{pattern}` lacks a `]`"))?;
                (expand_ranges(ranges, room)?, after)
            }
            None => {
                let (text, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
                if text.contains(']') {
                    return Err(format!("`{pattern}` lacks a `[`"));
                }
                (vec![text.to_owned()], after)
            }
        };
        if names.len() * endings.len() > room {
            return Err(too_many());
        } else if names[0].len() + endings[0].len() > MAX_NAME_BYTES {
            return Err(format!("a name is past the limit of {MAX_NAME_BYTES} bytes"));
        }
        names = names.iter().flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}"))).collect();
        rest = after;
    }
    Ok(names)
}

/// Expands `01-16,20`. Numbers are as wide as the first of their range.
fn expand_ranges(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.trim().len();
        match [first, last].map(|number| number.trim().parse::<u64>()) {
            [Ok(first), Ok(last)] if first <= last && width <= MAX_NAME_BYTES => {
                if last - first >= (room - numbers.len()) as u64 {
                    return Err(too_many());
                }
                numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
            }
            _ => return Err(format!("`{range}` is not a number or a rising range such as 01-16")),
        }
    }
    Ok(numbers)
}

pub(super) fn too_many() -> String {
    format!("the lists are past the limit of {MAX_NAMES} names")
}
