//! Gives every mode its extent. Modes that share an index must agree, and an extent that a file only implies grows.
//!
//! The modes and indices that must agree form the classes of a union-find forest, as in type inference by unification.

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};
use hashbrown::HashMap;

use super::Program;
use super::names::indices;
use super::syntax::{Access, Bounds, Span, Statement, Subscript, Term};

/// The shape of each tensor, by name.
pub(super) type Shapes = HashMap<String, Vec<u64>>;

/// What is known of an input before it is assembled.
pub struct GivenShape {
    pub shape: Vec<u64>,
    /// Whether the shape was stated, and not taken from the largest indices.
    pub stated: bool,
}

/// An extent, or a lower bound on one, and where it comes from.
#[derive(Clone)]
struct Claim {
    extent: u64,
    exact: bool,
    span: Span,
    reason: String,
}

/// A union-find forest over modes and indices. A root holds the strongest claim of its class.
struct Classes<'a> {
    program: &'a Program,
    parents: Vec<usize>,
    claims: Vec<Option<Claim>>,
}

impl Classes<'_> {
    fn add(&mut self, claim: Option<Claim>) -> usize {
        self.parents.push(self.parents.len());
        self.claims.push(claim);
        self.parents.len() - 1
    }

    fn root(&mut self, mut member: usize) -> usize {
        while self.parents[member] != member {
            self.parents[member] = self.parents[self.parents[member]];
            member = self.parents[member];
        }
        member
    }

    fn extent(&mut self, member: usize) -> u64 {
        let root = self.root(member);
        self.claims[root].as_ref().map_or(0, |claim| claim.extent)
    }

    fn claim(&mut self, member: usize, new: Claim, at: &Subscript) -> Result<()> {
        let root = self.root(member);
        let Some(old) = self.claims[root].take() else {
            self.claims[root] = Some(new);
            return Ok(());
        };
        if old.exact && new.extent > old.extent || new.exact && old.extent > new.extent {
            let source = &self.program.source;
            let written = &source.text[at.span.clone()];
            let mut message =
                Diagnostic::new(format!("extents disagree at `{written}`: {} and {}", old.extent, new.extent));
            if ![&old.span, &new.span].contains(&&at.span) {
                message = message.label(source, at.span.clone(), "they meet here");
            }
            return Err(message.label(source, new.span, new.reason).label(source, old.span, old.reason).into());
        }
        self.claims[root] = Some(if (new.exact, new.extent) > (old.exact, old.extent) { new } else { old });
        Ok(())
    }

    fn join(&mut self, index: usize, mode: usize, at: &Subscript) -> Result<()> {
        let (index, mode) = (self.root(index), self.root(mode));
        self.parents[mode] = index;
        match self.claims[mode].take() {
            Some(claim) => self.claim(index, claim, at),
            None => Ok(()),
        }
    }

    fn add_input(&mut self, access: &Access, given: Option<GivenShape>) -> Result<Vec<usize>> {
        let name = &access.name.text;
        let constant = self.program.constant(name).map(|(shape, _)| GivenShape { shape, stated: true });
        let Some(GivenShape { shape, stated }) = constant.or(given) else {
            return Err(self.program.unknown_name(name));
        };
        if shape.len() != access.subscripts.len() {
            let written = indices(access.subscripts.len());
            let message = Diagnostic::new(format!("`{name}` has {written} here, but its tensor has shape {shape:?}"));
            return Err(Error::from(message.label(&self.program.source, access.name.span.clone(), "")));
        }
        let modes = shape.into_iter().zip(&access.subscripts).map(|(extent, subscript)| {
            let least = if stated { "" } else { "at least " };
            let reason = format!("this mode of `{name}` has extent {least}{extent}");
            self.add(Some(Claim { extent, exact: stated, span: subscript.span.clone(), reason }))
        });
        let modes: Vec<usize> = modes.collect();
        if let Some(declared) = self.program.declarations.get(name) {
            for ((&mode, at), extent) in modes.iter().zip(&access.subscripts).zip(&declared.shape) {
                let Some(extent) = *extent else { continue };
                let reason = format!("it is declared with extent {extent}");
                self.claim(mode, Claim { extent, exact: true, span: declared.name.span.clone(), reason }, at)?;
            }
        }
        Ok(modes)
    }

    fn claim_length(&mut self, index: usize, length: u64, at: &Subscript) -> Result<()> {
        let reason = format!("this range has length {length}");
        self.claim(index, Claim { extent: length, exact: true, span: at.span.clone(), reason }, at)
    }
}

impl Program {
    /// The shape of every tensor that the outputs need, inputs included, by name.
    #[doc(hidden)]
    pub fn shapes(&self, given: &dyn Fn(&str) -> Option<GivenShape>) -> Result<Shapes> {
        let mut classes = Classes { program: self, parents: Vec::new(), claims: Vec::new() };
        let mut tensors: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut open_ranges = Vec::new();
        for statement in self.needed() {
            let left: Vec<usize> = statement.indices.iter().map(|_| classes.add(None)).collect();
            for term in &statement.terms {
                let mut scope: HashMap<&str, usize> = statement.left_indices().zip(left.iter().copied()).collect();
                for access in term.accesses() {
                    let name = access.name.text.as_str();
                    if !tensors.contains_key(name) {
                        tensors.insert(name, classes.add_input(access, given(name))?);
                    }
                    for (at, &mode) in access.subscripts.iter().zip(&tensors[name]) {
                        let index = match &at.index {
                            Some(index) => *scope.entry(index).or_insert_with(|| classes.add(None)),
                            None => classes.add(None),
                        };
                        let Some(Bounds { start, end }) = at.range else {
                            classes.join(index, mode, at)?;
                            continue;
                        };
                        let extent = end.unwrap_or(start);
                        let reason = format!("this needs an extent of at least {extent}");
                        classes.claim(mode, Claim { extent, exact: false, span: at.span.clone(), reason }, at)?;
                        match end {
                            Some(end) => classes.claim_length(index, end - start, at)?,
                            None => open_ranges.push((index, mode, start, at)),
                        }
                    }
                }
            }
            tensors.insert(&statement.name.text, left);
        }
        // The length of an open range follows from its mode's extent. The second round finds any that then changed.
        for &(index, mode, start, at) in open_ranges.iter().chain(&open_ranges) {
            let length = classes.extent(mode).max(classes.extent(index).saturating_add(start)) - start;
            classes.claim_length(index, length, at)?;
            let reason = format!("this needs an extent of {}", start + length);
            classes.claim(mode, Claim { extent: start + length, exact: true, span: at.span.clone(), reason }, at)?;
        }
        let shape = |(name, modes): (&str, Vec<usize>)| {
            (name.to_owned(), modes.into_iter().map(|mode| classes.extent(mode)).collect())
        };
        Ok(tensors.into_iter().map(shape).collect())
    }
}

/// The extent of each index of a statement's left side and of one of its terms, those that sums bind included.
pub(super) fn index_extents<'a>(statement: &'a Statement, term: &'a Term, shapes: &Shapes) -> HashMap<&'a str, u64> {
    let left = statement.left_indices().zip(shapes[&statement.name.text].iter().copied());
    let mut extents: HashMap<&str, u64> = left.collect();
    for access in term.accesses() {
        for (at, &extent) in access.subscripts.iter().zip(&shapes[&access.name.text]) {
            let length = at.range.map_or(extent, |Bounds { start, end }| end.unwrap_or(extent) - start);
            extents.extend(at.index.as_deref().map(|index| (index, length)));
        }
    }
    extents
}
