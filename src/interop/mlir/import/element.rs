//! MLIR's element types, and the types of goalc that hold their values.

use std::fmt;
use std::ops::RangeInclusive;

use goalc_tensor::{DType, Function};

use super::refusal::Refusal;

/// The widest of the narrow integers, in bits. An `f64` holds all their values, which wrapping relies on.
const WIDEST_NARROW: u32 = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Element {
    /// A type that goalc has.
    Native(DType),
    /// `i1`. It is held as the 1 or 0 of a comparison, which takes the type of whatever it multiplies.
    Truth,
    /// An integer such as `i32` or `ui8`. It is held in an `i64`, and wrapped into its range after arithmetic.
    Narrow { bits: u32, is_signed: bool },
}

impl Element {
    /// The element of this name. `part` is what stands in the brackets of `complex<..>`.
    pub fn named(name: &str, part: Option<&str>) -> Result<Self, Refusal> {
        let family = name.trim_end_matches(|digit: char| digit.is_ascii_digit());
        Ok(match (family, name[family.len()..].parse().ok(), part) {
            ("f", Some(32), _) => Self::Native(DType::F32),
            ("f", Some(64), _) => Self::Native(DType::F64),
            ("complex", None, Some("f32")) => Self::Native(DType::C64),
            ("complex", None, Some("f64")) => Self::Native(DType::C128),
            ("i" | "si", Some(64), _) | ("index", None, _) => Self::Native(DType::I64),
            ("i", Some(1), _) => Self::Truth,
            ("i" | "si" | "ui", Some(bits @ 2..=WIDEST_NARROW), _) => Self::Narrow { bits, is_signed: family != "ui" },
            _ => return Err(format!("goalc cannot compute in `{}`", part.unwrap_or(name))),
        })
    }

    /// The type in which its values are held.
    pub fn dtype(self) -> DType {
        match self {
            Self::Native(dtype) => dtype,
            Self::Truth | Self::Narrow { .. } => DType::I64,
        }
    }

    pub fn is_integer(self) -> bool {
        self.dtype() == DType::I64
    }

    pub fn is_complex(self) -> bool {
        self.dtype().is_complex()
    }

    pub fn is_single_precision(self) -> bool {
        matches!(self.dtype(), DType::F32 | DType::C64)
    }

    /// The type of a function's result.
    pub fn after(self, function: Function) -> Self {
        if self.is_complex() { Self::Native(function.result_type(self.dtype())) } else { self }
    }

    /// The values of a narrow integer.
    pub fn range(self) -> Option<RangeInclusive<f64>> {
        let Self::Narrow { bits, is_signed } = self else { return None };
        let count = f64::from(bits).exp2();
        let least = if is_signed { -count / 2.0 } else { 0.0 };
        Some(least..=least + count - 1.0)
    }

    /// What a number becomes when it is converted to this type. For an integer type, it must be whole.
    pub fn converted(self, number: f64) -> f64 {
        match self.range() {
            Some(range) => {
                let (least, count) = (*range.start() as i64, (range.end() - range.start()) as i64 + 1);
                ((number as i64 - least).rem_euclid(count) + least) as f64
            }
            None if self == Self::Truth => f64::from(number != 0.0),
            None if self.is_single_precision() => f64::from(number as f32),
            None => number,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Native(dtype) => dtype.fmt(f),
            Self::Truth => f.write_str("i1"),
            Self::Narrow { bits, is_signed } => write!(f, "{}{bits}", if is_signed { "i" } else { "ui" }),
        }
    }
}
