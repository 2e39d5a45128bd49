//! Refuses the two forms in which readers disagree on where an implied sum is taken, and shows both explicit forms.
//!
//! In `u[i,e] * (F[b,e] - t[m,b] * G[m,e])`, a textbook sums over `m` inside the bracket. The rule that a term sums
//! over its indices would sum outside it, and so count `F` once for each `m`. Likewise `n = x[i] > 0` could compare a
//! sum, or count comparisons.

use std::slice;
use std::sync::Arc;

use goalc_base::Result;
use goalc_base::diagnostic::{Diagnostic, Source};
use hashbrown::HashMap;

use super::print::{Terms, summed_over};
use super::syntax::{Atom, Factor, Statement, Term, distinct};

pub(super) fn check(source: &Arc<Source>, statement: &Statement) -> Result<()> {
    for term in &statement.terms {
        let summed = summed_uses(statement, term);
        let checker = Checker { source, outermost: term, summed: counts(&summed) };
        if let [factor @ Factor { atom: Atom::Compare(..), .. }] = &term.factors[..] {
            checker.comparison(factor, &distinct(summed))?;
        }
        checker.term(term, false)?;
    }
    Ok(())
}

/// The source with an explicit sum around each term that has an ambiguous bracket, which is how release 1 read it.
pub(super) fn with_outer_sums(source: &Arc<Source>, statements: &[Statement]) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for statement in statements {
        for term in &statement.terms {
            let summed = summed_uses(statement, term);
            if (Checker { source, outermost: term, summed: counts(&summed) }).term(term, false).is_err() {
                let span = term.factors[0].span.start..term.factors[term.factors.len() - 1].span.end;
                text += &source.text[copied..span.start];
                copied = span.end;
                text += &summed_over(&distinct(summed), &source.text[span]);
            }
        }
    }
    text + &source.text[copied..]
}

/// Each use of an index that a term of the statement sums over without saying so.
fn summed_uses<'a>(statement: &Statement, term: &'a Term) -> Vec<&'a str> {
    let left: Vec<&str> = statement.left_indices().collect();
    term.index_uses().into_iter().filter(|index| !left.contains(index)).collect()
}

fn counts<'a>(indices: &[&'a str]) -> HashMap<&'a str, usize> {
    let mut counts = HashMap::new();
    indices.iter().for_each(|&index| *counts.entry(index).or_default() += 1);
    counts
}

fn quoted(indices: &[&str]) -> String {
    Vec::from_iter(indices.iter().map(|index| format!("`{index}`"))).join(", ")
}

/// An expression in which each term is under a `sum` over those of `indices` that it has.
fn summed_by_term(terms: &[Term], indices: &[&str]) -> String {
    let mut text = String::new();
    for term in terms {
        let uses = term.index_uses();
        let own = Vec::from_iter(indices.iter().copied().filter(|index| uses.contains(index)));
        let unsigned = Term { negated: false, ..term.clone() };
        text += match (text.is_empty(), term.negated) {
            (true, false) => "",
            (true, true) => "-",
            (false, false) => " + ",
            (false, true) => " - ",
        };
        text += &summed_over(&own, &Terms(&[unsigned]).to_string());
    }
    text
}

struct Checker<'a> {
    source: &'a Arc<Source>,
    /// A term of the statement itself.
    outermost: &'a Term,
    /// The indices that it sums over without saying so, and how often each occurs.
    summed: HashMap<&'a str, usize>,
}

impl Checker<'_> {
    /// `in_product` says that the term is all there is in a bracket that is a factor.
    fn term(&self, term: &Term, in_product: bool) -> Result<()> {
        let in_product = in_product || term.factors.len() > 1;
        for factor in &term.factors {
            match &factor.atom {
                Atom::Bracket(terms) if terms.len() == 1 => self.term(&terms[0], in_product)?,
                atom => {
                    if let (Atom::Bracket(terms), true) = (atom, in_product) {
                        self.bracket(factor, terms)?;
                    }
                    atom.inner_terms().try_for_each(|inner| self.term(inner, false))?;
                }
            }
        }
        Ok(())
    }

    fn bracket(&self, bracket: &Factor, terms: &[Term]) -> Result<()> {
        let uses = bracket.atom.index_uses();
        let inside = counts(&uses);
        let holders = counts(&Vec::from_iter(terms.iter().flat_map(|term| distinct(term.index_uses()))));
        let is_ambiguous = |index: &&str| self.summed.get(index) == inside.get(index) && holders[index] < terms.len();
        let ambiguous = Vec::from_iter(distinct(uses).into_iter().filter(is_ambiguous));
        if ambiguous.is_empty() {
            return Ok(());
        }
        let names = quoted(&ambiguous);
        let whole = Terms(slice::from_ref(self.outermost)).to_string();
        let within = whole.replacen(&bracket.atom.to_string(), &format!("({})", summed_by_term(terms, &ambiguous)), 1);
        let around = summed_by_term(slice::from_ref(self.outermost), &ambiguous);
        Err(Diagnostic::new(format!("this bracket is ambiguous: only some of its terms have the summed {names}"))
            .label(self.source, bracket.span.clone(), "")
            .note(format!("to sum inside the bracket, as textbooks do, write: {within}"))
            .note(format!("to sum the whole term, which repeats the bracket's other terms, write: {around}"))
            .into())
    }

    /// A comparison that is the whole right side.
    fn comparison(&self, factor: &Factor, summed: &[&str]) -> Result<()> {
        let (Atom::Compare(left, comparison, right), [_, ..]) = (&factor.atom, summed) else { return Ok(()) };
        let of_sums = comparison.text(&summed_by_term(left, summed), &summed_by_term(right, summed));
        let count = summed_over(summed, &factor.atom.to_string());
        let names = quoted(summed);
        Err(Diagnostic::new(format!(
            "this comparison is ambiguous: the sum over {names} could come before or after it"
        ))
        .label(self.source, factor.span.clone(), "")
        .note(format!("to compare the sums, write: {of_sums}"))
        .note(format!("to count where it holds, write: {count}"))
        .into())
    }
}
