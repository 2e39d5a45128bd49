//! NumPy's einsum notation, for the library, the command and Python alike.
//!
//! [`Einsum`] is the text as written. What its `...` stands for depends on the operands, so a second step makes
//! [`Subscripts`], in which every mode has a label.

use std::collections::HashMap;
use std::fmt::Display;

use goalc_base::{Error, Result};

use super::Label;

/// The label of a letter is its code point. The modes under `...` have labels from here on, the last mode first.
const FIRST_ELLIPSIS_LABEL: Label = char::MAX as Label + 1;
/// Stretched modes have labels from here on. The gap is far wider than any tensor's order.
const FIRST_STRETCHED_LABEL: Label = 2 * FIRST_ELLIPSIS_LABEL;

/// An expression such as `ij,jk->ik` or `...ij,...j`.
#[derive(Debug, Clone)]
#[doc(hidden)]
pub struct Einsum {
    text: String,
    inputs: Vec<Term>,
    output: Term,
}

/// The indices of one operand, or of the result.
#[derive(Debug, Clone)]
struct Term {
    letters: Vec<Label>,
    /// How many letters stand before the `...`, if there is one.
    ellipsis: Option<usize>,
}

/// A label for every mode of an einsum's operands and result.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Subscripts {
    /// Each operand's labels.
    pub inputs: Vec<Vec<Label>>,
    /// The result's labels.
    pub output: Vec<Label>,
}

impl Term {
    fn parse(text: &str) -> Result<Self, String> {
        let halves = text.split_once("...");
        let (before, after) = halves.unwrap_or((text, ""));
        let letters = before.chars().chain(after.chars());
        // opt_einsum counts through all of Unicode when it runs out of letters.
        if let Some(wrong) = letters.clone().find(|letter| letter.is_ascii() && !letter.is_alphabetic()) {
            let advice =
                if wrong == '.' { "`...` once, as in `...ij,jk`" } else { "one letter an index, as in `ij,jk->ik`" };
            return Err(format!("`{wrong}` is not a letter; write {advice}"));
        }
        Ok(Self { letters: letters.map(Label::from).collect(), ellipsis: halves.map(|_| before.chars().count()) })
    }

    /// Its labels if `...` stands for so many modes. Those are aligned at the right, as NumPy broadcasts.
    fn labels(&self, ellipsis_modes: usize) -> Vec<Label> {
        let (before, after) = self.letters.split_at(self.ellipsis.unwrap_or(0));
        let hidden: Vec<Label> = (FIRST_ELLIPSIS_LABEL..).take(ellipsis_modes).collect();
        before.iter().chain(hidden.iter().rev()).chain(after).copied().collect()
    }
}

impl Einsum {
    /// Without `->`, the result has the modes under `...` and then the letters that stand once, in alphabetical order.
    pub fn parse(text: &str) -> Result<Self> {
        let compact: String = text.split_whitespace().collect();
        let (left, right) = compact.split_once("->").map_or((&compact[..], None), |(left, right)| (left, Some(right)));
        let term = |part: &str| Term::parse(part).map_err(|cause| mistake(text, cause));
        let inputs = left.split(',').map(term).collect::<Result<Vec<_>>>()?;

        let mut letters: Vec<Label> = inputs.iter().flat_map(|input| input.letters.clone()).collect();
        letters.sort_unstable();
        let output = match right {
            Some(right) => term(right)?,
            None => {
                let single = letters.chunk_by(|a, b| a == b).filter(|run| run.len() == 1);
                Term { letters: single.map(|run| run[0]).collect(), ellipsis: Some(0) }
            }
        };
        for (place, &label) in output.letters.iter().enumerate() {
            if output.letters[..place].contains(&label) {
                return Err(mistake(text, format!("the result repeats index {}", name_of(label))));
            } else if letters.binary_search(&label).is_err() {
                return Err(mistake(text, format!("no operand has the result's index {}", name_of(label))));
            }
        }
        Ok(Self { text: text.to_owned(), inputs, output })
    }

    /// Refuses any other number of operands than it has subscripts for.
    pub fn ensure_operands(&self, given: usize) -> Result<()> {
        match self.inputs.len() {
            count if count == given => Ok(()),
            count => Err(Error::usage(format!("`{}` takes {count} operands, not {given}", self.text))),
        }
    }

    /// The labels for operands with these numbers of modes.
    pub fn for_orders(&self, orders: &[usize]) -> Result<Subscripts> {
        self.ensure_operands(orders.len())?;
        let mut inputs = Vec::new();
        let mut most_hidden = 0;
        for (number, (term, &order)) in (1..).zip(self.inputs.iter().zip(orders)) {
            let written = term.letters.len();
            if order < written || (order > written && term.ellipsis.is_none()) {
                return Err(mistake(&self.text, format!("operand {number} has {order} modes, but {written} indices")));
            }
            inputs.push(term.labels(order - written));
            most_hidden = most_hidden.max(order - written);
        }
        if most_hidden > 0 && self.output.ellipsis.is_none() {
            let cause = "the operands have modes under `...`, and the result has no `...` for them";
            return Err(mistake(&self.text, cause));
        }
        Ok(Subscripts { inputs, output: self.output.labels(most_hidden) })
    }

    /// The labels for operands of these shapes. A mode of extent 1 is stretched to the extent that its index has in
    /// other operands: it gets a label of its own, over which the product sums.
    pub fn for_shapes(&self, shapes: &[impl AsRef<[u64]>]) -> Result<Subscripts> {
        let shapes: Vec<&[u64]> = shapes.iter().map(AsRef::as_ref).collect();
        let orders: Vec<usize> = shapes.iter().map(|shape| shape.len()).collect();
        let mut subscripts = self.for_orders(&orders)?;
        let extents = broadcast_extents(&subscripts.inputs, &shapes).map_err(|cause| mistake(&self.text, cause))?;
        let modes = subscripts.inputs.iter_mut().flatten().zip(shapes.concat());
        let stretched = modes.filter(|(label, extent)| extents[&**label].extent != *extent);
        for ((label, _), own) in stretched.zip(FIRST_STRETCHED_LABEL..) {
            *label = own;
        }
        Ok(subscripts)
    }
}

impl Subscripts {
    /// The labels of an expression without `...`, which needs no operands.
    pub fn parse(text: &str) -> Result<Self> {
        let einsum = Einsum::parse(text)?;
        if einsum.inputs.iter().any(|input| input.ellipsis.is_some()) {
            return Err(mistake(text, "`...` needs the operands, and they are not known here: name every index"));
        }
        einsum.for_orders(&Vec::from_iter(einsum.inputs.iter().map(|input| input.letters.len())))
    }

    /// What a label is called in a program.
    pub fn index_name(label: Label) -> String {
        match char::from_u32(label) {
            Some(letter) if letter.is_ascii() => letter.to_string(),
            Some(_) => format!("u{label:x}"),
            None if label < FIRST_STRETCHED_LABEL => format!("batch{}", label - FIRST_ELLIPSIS_LABEL),
            None => format!("stretched{}", label - FIRST_STRETCHED_LABEL),
        }
    }
}

/// An index's extent, and the number of the operand that set it.
struct Found {
    extent: u64,
    operand: usize,
}

/// The extent of each label: the one that is not 1, if there is such a one.
fn broadcast_extents(inputs: &[Vec<Label>], shapes: &[&[u64]]) -> Result<HashMap<Label, Found>, String> {
    let mut extents = HashMap::new();
    for (operand, (labels, shape)) in (1..).zip(inputs.iter().zip(shapes)) {
        for (&label, &extent) in labels.iter().zip(*shape) {
            let name = || match label < FIRST_ELLIPSIS_LABEL {
                true => format!("index {}", name_of(label)),
                false => "a mode of `...`".to_owned(),
            };
            // A diagonal is never stretched.
            if let Some((_, other)) = labels.iter().zip(*shape).find(|&(&l, &other)| l == label && other != extent) {
                return Err(format!("{} has extents {extent} and {other} in operand {operand}", name()));
            }
            let found = extents.entry(label).or_insert(Found { extent, operand });
            if found.extent == 1 {
                *found = Found { extent, operand };
            } else if extent != 1 && extent != found.extent {
                let earlier = format!("{} in operand {}", found.extent, found.operand);
                return Err(format!("{} has extent {earlier}, but {extent} in operand {operand}", name()));
            }
        }
    }
    Ok(extents)
}

fn mistake(text: &str, cause: impl Display) -> Error {
    Error::rejected(format!("in `{text}`: {cause}"))
}

/// A label in a message: its letter if it has one.
pub fn name_of(label: Label) -> String {
    char::from_u32(label)
        .filter(|letter| letter.is_alphabetic() || !letter.is_ascii())
        .map_or_else(|| label.to_string(), |letter| format!("`{letter}`"))
}
