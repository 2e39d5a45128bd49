//! IEEE 754's comparisons of two values. `elementwise` applies them to tensors.

use std::cmp::Ordering;

use crate::storage::element::Scalar;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
/// One of the values is NaN, or they are complex and differ.
const UNORDERED: u8 = 8;

/// A comparison, as the set of relations for which it holds (IEEE 754-2019, section 5.11).
///
/// Any two values are in exactly one of four relations, so each comparison has an exact opposite, also for NaN.
/// Saved plans and `dense.cu` use the same bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Comparison(u8);

impl Comparison {
    pub const LESS: Self = Self(LESS);
    pub const AT_MOST: Self = Self(LESS | EQUAL);
    pub const GREATER: Self = Self(GREATER);
    pub const AT_LEAST: Self = Self(GREATER | EQUAL);
    pub const EQUAL: Self = Self(EQUAL);
    pub const NOT_EQUAL: Self = Self(LESS | GREATER | UNORDERED);

    /// Those that have a symbol. The opposite of `<` has none, because unlike `>=` it holds for NaN.
    const SYMBOLS: [(&str, Self); 6] = [
        ("<", Self::LESS),
        ("<=", Self::AT_MOST),
        (">", Self::GREATER),
        (">=", Self::AT_LEAST),
        ("==", Self::EQUAL),
        ("!=", Self::NOT_EQUAL),
    ];

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Self::SYMBOLS.iter().find(|known| known.0 == symbol).map(|known| known.1)
    }

    fn symbol(self) -> Option<&'static str> {
        Self::SYMBOLS.iter().find(|known| known.1 == self).map(|known| known.0)
    }

    /// The comparison of two expressions as programs write it: `a < b`, or `not (a < b)`.
    pub fn text(self, left: &str, right: &str) -> String {
        match self.symbol() {
            Some(symbol) => format!("{left} {symbol} {right}"),
            None => format!("not ({left} {} {right})", self.negated().symbol().unwrap_or("?")),
        }
    }

    /// The comparison that holds exactly where this one does not.
    pub fn negated(self) -> Self {
        Self(self.0 ^ (LESS | EQUAL | GREATER | UNORDERED))
    }

    /// The same comparison with its sides exchanged.
    pub fn swapped(self) -> Self {
        if self.needs_order() { Self(self.0 ^ (LESS | GREATER)) } else { self }
    }

    /// Whether it tells less from greater, which complex numbers cannot.
    pub fn needs_order(self) -> bool {
        self.holds_for(Some(Ordering::Less)) != self.holds_for(Some(Ordering::Greater))
    }

    /// Whether it holds for values in this relation. `None` is unordered.
    #[inline(always)]
    pub fn holds_for(self, relation: Option<Ordering>) -> bool {
        let bit = match relation {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        };
        self.0 & bit != 0
    }

    #[inline(always)]
    pub fn holds<T: Scalar>(self, left: T, right: T) -> bool {
        // Without branches, so that loops over it are vectorised.
        let (less, equal, greater) = (left.below(right), left == right, right.below(left));
        let admits = |relation: u8| self.0 & relation != 0;
        less & admits(LESS)
            | equal & admits(EQUAL)
            | greater & admits(GREATER)
            | !(less | equal | greater) & admits(UNORDERED)
    }

    #[cfg(feature = "cuda")]
    pub(super) fn bits(self) -> u8 {
        self.0
    }
}

/// Where an elementwise operation is evaluated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    /// At every element. The result is dense.
    Everywhere,
    /// Where the first operand is not zero. The result is zero elsewhere, so it is as sparse as that operand.
    Nonzeros,
}
