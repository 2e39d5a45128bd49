//! What a template needs in order to become a schedule.

use std::str::FromStr;

use goalc_base::Error;

use crate::ir::{ElementType, Hosts, ReduceOp};

/// A value for a `param`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Parameter {
    /// An integer, which also serves as a list of one.
    Integer(i64),
    /// A list of integers.
    List(Vec<i64>),
    /// An element type or a reduction.
    Name(String),
    /// A floating-point number, which must be finite.
    Real(f64),
}

impl Eq for Parameter {}

/// Reads `4096`, `1,2`, `[1, 2]`, `0.5` or `f32`.
impl FromStr for Parameter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Ok(Self::Name(text.to_owned()));
        }
        if let Some(value) = text.parse().ok().filter(|value: &f64| value.is_finite() && text.contains(['.', 'e', 'E']))
        {
            return Ok(Self::Real(value));
        }
        let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let list = || items.trim().split_terminator(',').map(|item| item.trim().parse()).collect::<Result<_, _>>();
        (text.parse().map(Self::Integer).or_else(|_| list().map(Self::List)))
            .map_err(|_| Error::usage(format!("`{text}` is not a 64-bit number, a list such as 1,2, or a name")))
    }
}

macro_rules! parameter_from {
    ($($from:ty => |$value:ident| $parameter:expr;)*) => {$(
        impl From<$from> for Parameter {
            fn from($value: $from) -> Self {
                $parameter
            }
        }
    )*};
}

parameter_from! {
    i32 => |value| Self::Integer(value.into());
    i64 => |value| Self::Integer(value);
    f64 => |value| Self::Real(value);
    usize => |value| Self::Integer(value.try_into().unwrap_or(i64::MAX));
    Vec<i64> => |items| Self::List(items);
    &[usize] => |items| Self::List(items.iter().map(|&item| item.try_into().unwrap_or(i64::MAX)).collect());
    ElementType => |element| Self::Name(element.to_string());
    ReduceOp => |op| Self::Name(op.to_string());
}

/// Whose operations to expand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::lang) enum RankSelection {
    All,
    One(u32),
    None,
}

#[derive(Debug, Clone)]
pub(in crate::lang) struct Definition {
    pub name: String,
    pub value: Parameter,
    /// Whether it is a mistake if the schedule has no such parameter.
    pub is_required: bool,
}

/// A rank count, parameters and a placement of ranks on hosts.
#[derive(Debug, Clone)]
pub struct Instance {
    pub(in crate::lang) ranks: Option<usize>,
    pub(in crate::lang) hosts: Option<Hosts>,
    pub(in crate::lang) definitions: Vec<Definition>,
    pub(in crate::lang) held: RankSelection,
    pub(in crate::lang) max_operations: u64,
}

impl Default for Instance {
    fn default() -> Self {
        Self {
            ranks: None,
            hosts: None,
            definitions: Vec::new(),
            held: RankSelection::All,
            max_operations: Self::DEFAULT_MAX_OPERATIONS,
        }
    }
}

impl Instance {
    #[doc(hidden)]
    pub const DEFAULT_MAX_OPERATIONS: u64 = 6_000_000;

    /// The text's own rank count and defaults, with each rank on a host of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the rank count. A text that fixes another is refused.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), hosts: None, ..self }
    }

    /// Sets the rank count, and what `host` and `ranks_on` say.
    pub fn hosts(self, hosts: Hosts) -> Self {
        Self { ranks: Some(hosts.num_ranks()), hosts: Some(hosts), ..self }
    }

    /// Overrides a parameter, which must exist.
    pub fn define(mut self, name: &str, value: impl Into<Parameter>) -> Self {
        self.definitions.retain(|definition| definition.name != name);
        self.definitions.push(Definition { name: name.to_owned(), value: value.into(), is_required: true });
        self
    }

    /// Overrides a parameter if it exists.
    #[doc(hidden)]
    pub fn offer(mut self, name: &str, value: impl Into<Parameter>) -> Self {
        self.definitions.push(Definition { name: name.to_owned(), value: value.into(), is_required: false });
        self
    }

    /// Expands only this rank's part, in time proportional to its operations.
    pub fn only_rank(self, rank: usize) -> Self {
        Self { held: RankSelection::One(rank.try_into().unwrap_or(u32::MAX)), ..self }
    }

    /// Changes how many operations loops and calls may add to those written out. The default is six million.
    pub fn max_operations(self, operations: u64) -> Self {
        Self { max_operations: operations.min(1 << 30), ..self }
    }
}

impl RankSelection {
    pub fn one(self) -> Option<u32> {
        if let Self::One(rank) = self { Some(rank) } else { None }
    }
}
