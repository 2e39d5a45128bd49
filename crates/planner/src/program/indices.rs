//! Resolves the names in a statement that depend on their scope, straight after parsing.
//!
//! - The indices of a reduction are its own. One that has the name of another index is given primes, so that later passes
//!   can take an index's name as its identity.
//! - A bare name in a comparison is a position if it names an index.
//! - A bare `inf` is infinity, unless the program declares or assigns a tensor of that name.

use hashbrown::HashSet;

use super::syntax::{Access, Atom, Declaration, Name, Statement, Term};
use crate::ir::number::Number;

pub(super) const INFINITY: &str = "inf";

pub(super) fn resolve(declarations: &[Declaration], statements: &mut [Statement]) {
    let mut defined = declarations.iter().map(|declared| &declared.name).chain(statements.iter().map(|s| &s.name));
    let inf_is_tensor = defined.any(|name| name.text == INFINITY);
    for statement in statements {
        let left: Vec<String> = statement.left_indices().map(str::to_owned).collect();
        let used = statement.terms.iter().flat_map(Term::index_uses).map(str::to_owned);
        let mut taken: HashSet<String> = used.chain(left.iter().cloned()).collect();
        for term in &mut statement.terms {
            let free = term.index_uses().into_iter().map(str::to_owned).chain(left.iter().cloned()).collect();
            let mut scope = Scope { free, bound: Vec::new(), taken: &mut taken, inf_is_tensor };
            scope.terms(std::slice::from_mut(term), false);
        }
    }
}

struct Scope<'a> {
    /// The indices of the left side, and those that the outermost term sums over.
    free: HashSet<String>,
    /// The indices of the enclosing sums, the innermost last: each as written, and as renamed.
    bound: Vec<(String, String)>,
    /// Every name that an index of the statement has so far.
    taken: &'a mut HashSet<String>,
    inf_is_tensor: bool,
}

impl Scope<'_> {
    /// The resolved name of the index that is written so, if there is one.
    fn index(&self, written: &str) -> Option<String> {
        let bound = self.bound.iter().rfind(|(own, _)| own == written).map(|(_, renamed)| renamed);
        bound.or_else(|| self.free.get(written)).cloned()
    }

    fn bind(&mut self, index: &mut Name) {
        let written = index.text.clone();
        let mut count = 1;
        while !self.taken.insert(index.text.clone()) {
            index.text =
                if count == 1 { format!("{written}'") } else { format!("{written}'{}", self.taken.len() + count) };
            count += 1;
        }
        self.bound.push((written, index.text.clone()));
    }

    fn terms(&mut self, terms: &mut [Term], in_comparison: bool) {
        for factor in terms.iter_mut().flat_map(|term| &mut term.factors) {
            self.atom(&mut factor.atom, in_comparison);
        }
    }

    fn access(&self, access: &mut Access) {
        for subscript in &mut access.subscripts {
            subscript.index = subscript.index.as_deref().and_then(|written| self.index(written));
            subscript.gather.iter_mut().for_each(|positions| self.access(positions));
        }
    }

    fn atom(&mut self, atom: &mut Atom, in_comparison: bool) {
        match atom {
            Atom::Number { .. } | Atom::Imaginary(_) | Atom::Position(_) => {}
            Atom::Tensor(access) if access.is_bare => {
                if let Some(index) = self.index(&access.name.text).filter(|_| in_comparison) {
                    *atom = Atom::Position(index);
                } else if access.name.text == INFINITY && !self.inf_is_tensor {
                    *atom = Atom::Number { value: Number::Float(f64::INFINITY), integer: false };
                }
            }
            Atom::Tensor(access) => self.access(access),
            Atom::Bracket(terms) | Atom::Call(_, terms) | Atom::Convert(_, terms) => self.terms(terms, in_comparison),
            Atom::Sum(indices, terms) => {
                let outer = self.bound.len();
                indices.iter_mut().for_each(|index| self.bind(index));
                self.terms(terms, in_comparison);
                self.bound.truncate(outer);
            }
            Atom::Reduce(reduce) => {
                let outer = self.bound.len();
                reduce.bound.iter_mut().for_each(|index| self.bind(index));
                self.terms(&mut reduce.body, in_comparison);
                self.terms(&mut reduce.conditions, in_comparison);
                self.bound.truncate(outer);
                self.terms(&mut reduce.otherwise, in_comparison);
            }
            Atom::Binary(_, left, right) => {
                self.terms(left, in_comparison);
                self.terms(right, in_comparison);
            }
            Atom::Compare(left, _, right) => {
                self.terms(left, true);
                self.terms(right, true);
            }
        }
    }
}
