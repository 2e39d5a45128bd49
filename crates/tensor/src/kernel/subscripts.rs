//! Einsum notation.

use goalc_base::{Error, Result};

use super::Label;

/// The labels of an expression such as `ij,jk->ik`. The label of a letter is its code point.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Subscripts {
    /// Each operand's labels.
    pub inputs: Vec<Vec<Label>>,
    /// The result's labels.
    pub output: Vec<Label>,
}

impl Subscripts {
    /// Without `->`, the result has the letters that stand once, in alphabetical order, as in NumPy.
    pub fn parse(text: &str) -> Result<Self> {
        let wrong = |cause: String| Error::rejected(format!("in `{text}`: {cause}"));
        let letters = |part: &str| -> Result<Vec<Label>> {
            let label = |letter: char| match letter.is_alphabetic() {
                true => Ok(letter.into()),
                false => {
                    Err(wrong(format!("`{letter}` is not a letter; write one letter an index, as in `ij,jk->ik`")))
                }
            };
            part.chars().filter(|letter| !letter.is_whitespace()).map(label).collect()
        };
        let (left, right) = text.split_once("->").map_or((text, None), |(left, right)| (left, Some(right)));
        let inputs = left.split(',').map(letters).collect::<Result<Vec<_>>>()?;
        let mut all = inputs.concat();
        all.sort_unstable();
        let once = || all.chunk_by(|a, b| a == b).filter(|run| run.len() == 1).map(|run| run[0]).collect();
        let output = right.map_or_else(|| Ok(once()), letters)?;
        for (place, label) in output.iter().enumerate() {
            if output[..place].contains(label) {
                return Err(wrong(format!("the result repeats index {}", name_of(*label))));
            } else if all.binary_search(label).is_err() {
                return Err(wrong(format!("no operand has the result's index {}", name_of(*label))));
            }
        }
        Ok(Self { inputs, output })
    }
}

/// A label in a message: its letter if it has one.
pub fn name_of(label: Label) -> String {
    char::from_u32(label)
        .filter(|letter| letter.is_alphabetic())
        .map_or_else(|| label.to_string(), |letter| format!("`{letter}`"))
}
