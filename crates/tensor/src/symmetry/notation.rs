//! A symmetry as text, such as `ijab = -jiab = -ijba` or `ij = conj(ji)`: a letter for each mode, and then generators.

use std::fmt;
use std::str::FromStr;

use goalc_base::{Error, Result};

use super::{Phase, Relation, Symmetry};
use crate::storage::tensor::ensure_order;

impl Relation {
    /// The relation that `T[first]` is `phase(T[other])`, if both list the same indices once each.
    pub fn between<I: PartialEq>(first: &[I], other: &[I], phase: Phase) -> Option<Self> {
        let modes: Vec<usize> =
            other.iter().map(|index| first.iter().position(|own| own == index)).collect::<Option<_>>()?;
        let is_permutation = modes.len() == first.len() && (0..first.len()).all(|mode| modes.contains(&mode));
        is_permutation.then(|| Self::new(modes, phase))
    }
}

impl Phase {
    /// The text of a value with this phase.
    pub fn around(self, value: &str) -> String {
        let sign = if self.negates { "-" } else { "" };
        if self.conjugates { format!("{sign}conj({value})") } else { format!("{sign}{value}") }
    }
}

impl Symmetry {
    /// The tensor and its generators, joined by `=`. `write` gets the mode whose index stands at each place.
    #[doc(hidden)]
    pub fn written(&self, write: impl Fn(&mut dyn Iterator<Item = usize>) -> String) -> String {
        let sides = self.relations[..1].iter().cloned().chain(self.generators());
        let side = |relation: Relation| relation.phase.around(&write(&mut relation.modes.into_iter().map(usize::from)));
        Vec::from_iter(sides.map(side)).join(" = ")
    }
}

impl FromStr for Symmetry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |cause: String| {
            let example = "a symmetry has a letter for each mode, as in `ijab = -jiab = -ijba` or `ij = conj(ji)`";
            Error::rejected(format!("in the symmetry `{text}`, {cause}")).with(|message| message.note(example))
        };
        let squeezed: String = text.split_whitespace().collect();
        let mut sides = squeezed.split('=');
        let first: Vec<char> = sides.next().unwrap_or_default().chars().collect();
        ensure_order(first.len())?;
        if !first.iter().all(|c| c.is_alphabetic()) || Relation::between(&first, &first, Phase::NONE).is_none() {
            return Err(wrong("the first side must be letters that all differ".into()));
        }
        let generator = |side: &str| {
            let unsigned = side.strip_prefix(['-', '+']).unwrap_or(side);
            let inner = unsigned.strip_prefix("conj(").and_then(|rest| rest.strip_suffix(')'));
            let phase = Phase { negates: side.starts_with('-'), conjugates: inner.is_some() };
            Relation::between(&first, &Vec::from_iter(inner.unwrap_or(unsigned).chars()), phase)
                .ok_or_else(|| wrong(format!("`{side}` is not a permutation of `{}`", String::from_iter(&first))))
        };
        Self::generated(first.len(), &sides.map(generator).collect::<Result<Vec<_>>>()?)
    }
}

impl fmt::Display for Symmetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = Vec::from_iter(('i'..='z').chain('a'..='h').chain('A'..='Z').chain('α'..='ω'));
        f.write_str(&self.written(|modes| modes.map(|mode| letters[mode]).collect()))
    }
}

impl fmt::Debug for Symmetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Symmetry({self})")
    }
}

impl From<Symmetry> for String {
    fn from(symmetry: Symmetry) -> Self {
        symmetry.to_string()
    }
}

impl TryFrom<String> for Symmetry {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
