//! The `.ein` language: statements over tensors, their checks, and their lowering to a graph for the planner.
//!
//! Text goes through `parse` to the tree of `syntax`. `indices` resolves the names in it, and `names`, `ambiguity` and
//! `symmetry` make the checks that need no tensors. Once the inputs are known, `extents` gives every index its extent and `lower`
//! builds the graph. `gradient` writes one program from another.

mod ambiguity;
mod extents;
mod gradient;
mod indices;
mod lower;
mod names;
mod network;
mod parse;
mod print;
mod product;
mod symmetry;
mod syntax;
mod training;
mod types;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

pub use extents::GivenShape;
use syntax::{Declaration, Statement};

use crate::ir::graph::Literal;
use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result, files};
use goalc_tensor::{DType, Label, Subscripts};

/// An error lists at most this many of a program's names, so that it stays readable.
const MOST_NAMES_SHOWN: usize = 50;

/// The shape and type of each input, by name.
pub type InputTypes<'a> = &'a dyn Fn(&str) -> Option<(Vec<u64>, DType)>;

/// A tensor program: statements such as `E[K,i,a] = I[K,m,n] * C[m,i] * P[n,a]`, and which of them are wanted.
#[derive(Debug, Clone)]
pub struct Program {
    source: Arc<Source>,
    declarations: HashMap<String, Declaration>,
    symmetries: HashMap<String, symmetry::Declared>,
    statements: Vec<Statement>,
    outputs: Vec<String>,
}

impl Program {
    /// Parses and checks a program. Its outputs are the tensors that no later statement uses.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_source(Source::new("program", text))
    }

    /// Migrates the text in a version 1 pickle to one that means the same today.
    #[doc(hidden)]
    pub fn migrate(text: &str) -> Result<String> {
        let source = Source::new("program", text);
        let parse::Lines { declarations, mut statements, .. } = parse::parse(&source)?;
        indices::resolve(&declarations, &mut statements);
        Ok(ambiguity::with_outer_sums(&source, &statements))
    }

    /// Reads a `.ein` file.
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_source(Source::new(path.display().to_string(), files::read_text_within(path, parse::MAX_BYTES)?))
    }

    /// The program of an einsum such as `ij,jk->ik`. Its inputs are `operand0`, `operand1` and so on, and its output
    /// is `result`. It may not have `...`, whose meaning depends on the operands.
    pub fn einsum(subscripts: &str) -> Result<Self> {
        Self::from_subscripts(&Subscripts::parse(subscripts)?)
    }

    #[doc(hidden)]
    pub fn from_subscripts(subscripts: &Subscripts) -> Result<Self> {
        Self::from_source(Source::new("einsum", Self::text_of(subscripts)))
    }

    #[doc(hidden)]
    pub fn text_of(Subscripts { inputs, output, .. }: &Subscripts) -> String {
        let list = |labels: &[Label]| Vec::from_iter(labels.iter().copied().map(Subscripts::index_name)).join(",");
        let operand = |(number, labels): (usize, &Vec<Label>)| format!("operand{number}[{}]", list(labels));
        let factors: Vec<String> = inputs.iter().enumerate().map(operand).collect();
        format!("result[{}] = {}", list(output), factors.join(" * "))
    }

    #[doc(hidden)]
    pub fn from_source(source: Arc<Source>) -> Result<Self> {
        let parse::Lines { declarations, symmetries, mut statements } = parse::parse(&source)?;
        if statements.is_empty() {
            return Err(Error::rejected(format!("{} has no statements", source.name)));
        }
        indices::resolve(&declarations, &mut statements);
        names::check(&source, &declarations, &statements)?;
        statements.iter().try_for_each(|statement| ambiguity::check(&source, statement))?;
        let declarations = declarations.into_iter().map(|declared| (declared.name.text.clone(), declared)).collect();
        let used: HashSet<&String> = statements.iter().flat_map(Statement::accesses).map(|a| &a.name.text).collect();
        let outputs = statements.iter().map(|s| &s.name.text).filter(|name| !used.contains(name)).cloned().collect();
        drop(used);
        let mut program = Self { source, declarations, symmetries: HashMap::new(), statements, outputs };
        program.declare_symmetries(&symmetries)?;
        Ok(program)
    }

    /// Chooses the outputs. Statements that they do not need are never run, and need no inputs.
    pub fn with_outputs(mut self, names: &[impl AsRef<str>]) -> Result<Self> {
        self.outputs.clear();
        for name in names.iter().map(AsRef::as_ref) {
            let assigned = self.statements.iter().map(|statement| statement.name.text.as_str());
            if !assigned.clone().any(|known| known == name) {
                let (program, known) = (&self.source.name, Vec::from_iter(assigned.take(MOST_NAMES_SHOWN)).join(" "));
                return Err(Error::usage(format!("{program} does not assign `{name}`; it assigns: {known}")));
            }
            if !self.outputs.iter().any(|known| known == name) {
                self.outputs.push(name.to_owned());
            }
        }
        Ok(self)
    }

    /// The names of the results.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }

    /// The names that the outputs need and that no statement assigns, in order of first use.
    pub fn inputs(&self) -> Vec<&str> {
        let mut seen: HashSet<&str> = self.statements.iter().map(|statement| statement.name.text.as_str()).collect();
        let used = self.needed().into_iter().flat_map(Statement::accesses).map(|access| access.name.text.as_str());
        used.filter(|name| seen.insert(name) && self.constant(name).is_none()).collect()
    }

    /// Whether some statement, needed or not, uses an input of this name, or one is declared.
    #[doc(hidden)]
    pub fn takes(&self, input: &str) -> bool {
        (self.declarations.contains_key(input) || self.first_use(input).is_some())
            && self.constant(input).is_none()
            && self.statements.iter().all(|statement| statement.name.text != input)
    }

    /// The shape and values of a declared constant.
    fn constant(&self, name: &str) -> Option<(Vec<u64>, &Literal)> {
        let Declaration { shape, values, .. } = self.declarations.get(name)?;
        Some((shape.iter().flatten().copied().collect(), values.as_ref()?))
    }

    /// The type to which an input is converted, if its declaration has one.
    fn declared_type(&self, name: &str) -> Option<DType> {
        self.declarations.get(name)?.dtype
    }

    /// The statements that the outputs need, in order.
    fn needed(&self) -> Vec<&Statement> {
        let mut wanted: HashSet<&str> = self.outputs.iter().map(String::as_str).collect();
        let mut needed = Vec::new();
        for statement in self.statements.iter().rev() {
            if wanted.contains(statement.name.text.as_str()) {
                wanted.extend(statement.accesses().map(|access| access.name.text.as_str()));
                needed.push(statement);
            }
        }
        needed.reverse();
        needed
    }

    fn first_use(&self, name: &str) -> Option<&syntax::Access> {
        self.statements.iter().flat_map(Statement::accesses).find(|access| access.name.text == name)
    }

    /// The error for an input that is not to be had, pointing at its first use.
    #[doc(hidden)]
    pub fn unknown_name(&self, name: &str) -> Error {
        let span = self.first_use(name).map_or(0..0, |access| access.name.span.clone());
        let cause = "no statement assigns it, and no input has this name";
        Diagnostic::new(format!("unknown name `{name}`")).label(&self.source, span, cause).into()
    }
}

/// The program's text.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source.text)
    }
}
