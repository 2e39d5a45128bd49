//! Finds the functions of a file, and chooses the one to import.

use goalc_base::{Error, Result};

use super::types::is_tensor;
use crate::interop::mlir::syntax::{File, Operation, Rule, Tree, tokens};

/// An error lists at most this many functions, so that it stays readable.
const MOST_NAMES_SHOWN: usize = 50;

#[derive(Clone)]
pub(super) struct Argument<'a> {
    /// With its `%`.
    pub name: &'a str,
    /// The trees from its type on.
    pub written_type: &'a [Tree<'a>],
}

/// A function that has a body.
#[derive(Clone)]
pub(super) struct Definition<'a> {
    pub name: &'a str,
    is_private: bool,
    pub arguments: Vec<Argument<'a>>,
    pub body: &'a [Tree<'a>],
}

impl<'a> Definition<'a> {
    /// The function that an operation defines, in the custom or the generic form.
    pub fn of(operation: Operation<'a>) -> Option<Self> {
        let body = operation.region().filter(|_| operation.name == "func.func")?;
        let name = operation
            .attribute("sym_name")
            .and_then(<[_]>::first)
            .or(tokens(operation.rest, Rule::symbol).first().copied())?;
        let visibility = operation.attribute("sym_visibility").unwrap_or(operation.rest).first()?;
        let header =
            body.first().filter(|block| block.rule == Rule::block).map_or(operation.rest, |block| &block.children);
        let list = header.iter().find(|tree| tree.rule == Rule::round).map_or(&[][..], |list| &list.children);
        let argument_at = |place: usize| match &list[place..] {
            [name, _colon, written_type @ ..] if name.rule == Rule::value && !written_type.is_empty() => {
                Some(Argument { name: name.text, written_type })
            }
            _ => None,
        };
        let arguments = (0..list.len()).filter_map(argument_at).collect();
        Some(Self { name: name.unquoted(), is_private: visibility.unquoted() == "private", arguments, body })
    }
}

impl Argument<'_> {
    /// Its name in the program. MLIR's names may start with a digit and hold `.`, `-` and `$`.
    pub fn input_name(&self) -> String {
        let name = self.name[1..].replace(['.', '-', '$'], "_");
        let clashes = name.trim_end_matches(|digit: char| digit.is_ascii_digit()) == "result";
        if clashes || name.starts_with(|first: char| first.is_ascii_digit()) { format!("_{name}") } else { name }
    }
}

/// The function of the `wanted` name, or else the only one that takes tensors. Public ones come before private ones.
pub(super) fn choose<'f, 'a>(
    file: &'a File<'a>,
    functions: &'f [Definition<'a>],
    wanted: Option<&str>,
) -> Result<&'f Definition<'a>> {
    let is_candidate = |function: &&Definition<'a>| match wanted {
        Some(name) => function.name == name.trim_start_matches('@'),
        None => function.arguments.iter().any(|argument| is_tensor(file, argument.written_type)),
    };
    let mut candidates: Vec<&Definition> = functions.iter().filter(is_candidate).collect();
    if candidates.iter().any(|function| !function.is_private) {
        candidates.retain(|function| !function.is_private);
    }
    let path = &file.source.name;
    let all = Vec::from_iter(functions.iter().take(MOST_NAMES_SHOWN).map(|function| function.name)).join(" ");
    match (&candidates[..], wanted) {
        ([only], _) => Ok(only),
        _ if functions.is_empty() => Err(Error::rejected(format!("{path} defines no function"))),
        (_, Some(name)) => Err(Error::usage(format!("{path} has no single function `{name}`; it defines: {all}"))),
        (some, None) => Err(Error::usage(format!(
            "{} functions of {path} take tensors: choose with --function from: {all}",
            some.len()
        ))),
    }
}
