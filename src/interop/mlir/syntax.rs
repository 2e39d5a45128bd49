//! MLIR text as trees of tokens, with what is needed to find an operation's parts in its custom or generic form.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use hashbrown::HashMap;
use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pair;

/// Constants in hexadecimal make files long, so this is well above the limit on programs.
const MAX_BYTES: usize = 64 << 20;
/// The levels of brackets. The parser recurses on them, so this bounds the stack.
const MAX_NESTING: usize = 100;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/mlir.pest"]
struct Grammar;

/// A token, or a bracket with what it holds.
#[derive(Debug)]
pub(super) struct Tree<'a> {
    pub rule: Rule,
    pub text: &'a str,
    pub children: Vec<Tree<'a>>,
}

pub(super) struct File<'a> {
    pub source: &'a Arc<Source>,
    /// The outermost operations, alias definitions and resources.
    items: Vec<Tree<'a>>,
    /// The place among the items of each alias's definition.
    aliases: HashMap<&'a str, usize>,
}

/// A view of an operation's tree.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub name: &'a str,
    results: &'a [Tree<'a>],
    /// All that follows the name.
    pub rest: &'a [Tree<'a>],
}

impl<'a> File<'a> {
    pub fn parse(source: &'a Arc<Source>) -> Result<Self> {
        check_size(source)?;
        let parsed = Grammar::parse(Rule::file, &source.text).map_err(|error| syntax_error(source, &error))?;
        let items: Vec<Tree> = parsed.flat_map(Pair::into_inner).map(Tree::new).collect();
        let defined = items.iter().enumerate().filter(|(_, item)| item.rule == Rule::definition);
        let aliases = defined.map(|(number, item)| (item.children[0].text, number)).collect();
        Ok(Self { source, items, aliases })
    }

    /// The operations outside any function, those in modules too.
    pub fn operations(&'a self) -> Vec<Operation<'a>> {
        fn collect<'a>(trees: &'a [Tree<'a>], found: &mut Vec<Operation<'a>>) {
            for operation in operations(trees) {
                match operation.name {
                    "module" | "builtin.module" => collect(operation.region().unwrap_or_default(), found),
                    _ => found.push(operation),
                }
            }
        }
        let mut found = Vec::new();
        collect(&self.items, &mut found);
        found
    }

    /// What an alias stands for, or else the tree alone.
    pub fn resolve(&'a self, tree: &'a Tree<'a>) -> &'a [Tree<'a>] {
        let (mut trees, mut before) = (std::slice::from_ref(tree), usize::MAX);
        // An alias can only name earlier ones, which also rules out cycles.
        while let [only] = trees
            && let Some(&number) = self.aliases.get(only.text).filter(|&&number| number < before)
        {
            (trees, before) = (&self.items[number].children[1..], number);
        }
        trees
    }

    /// The data that `dense_resource<name>` refers to.
    #[cfg(feature = "tensor")]
    pub fn resource(&self, name: &str) -> Option<&str> {
        let resources = self.items.iter().find(|item| item.rule == Rule::resources)?;
        Some(after(&resources.children, name, ":")?.first()?.unquoted())
    }

    /// An error that points at a piece of the file's own text.
    pub fn error(&self, place: &str, message: impl Into<String>) -> Error {
        let start = place.as_ptr().addr() - self.source.text.as_ptr().addr();
        at(self.source, start..start + place.find('\n').unwrap_or(place.len()), message)
    }
}

fn at(source: &Arc<Source>, span: Range<usize>, message: impl Into<String>) -> Error {
    Diagnostic::new(message).label(source, span, "").into()
}

/// The parser recurses on brackets, so their depth is bounded before it starts.
fn check_size(source: &Arc<Source>) -> Result<()> {
    if source.text.len() > MAX_BYTES {
        return Err(Error::rejected(format!("{} is too long: an MLIR file has at most 64 MiB", source.name)));
    }
    let (bytes, mut offset, mut depth) = (source.text.as_bytes(), 0, 0usize);
    let until = |from: usize, ends: &[u8]| from + bytes[from..].iter().take_while(|b| !ends.contains(b)).count();
    while offset < bytes.len() {
        match bytes[offset..] {
            [b'/', b'/', ..] => offset = until(offset, b"\n\r"),
            [b'"', ..] => {
                offset = until(offset + 1, b"\"\\\n");
                while bytes.len() > offset + 1 && bytes[offset] == b'\\' {
                    offset = until(offset + 2, b"\"\\\n");
                }
            }
            [b'-', b'>', ..] | [b'<' | b'>', b'=', ..] => offset += 1,
            [b'(' | b'[' | b'{' | b'<', ..] if depth == MAX_NESTING => {
                return Err(at(source, offset..offset + 1, format!("brackets nest at most {MAX_NESTING} deep")));
            }
            [b'(' | b'[' | b'{' | b'<', ..] => depth += 1,
            [b')' | b']' | b'}' | b'>', ..] => depth = depth.saturating_sub(1),
            _ => {}
        }
        offset += 1;
    }
    Ok(())
}

fn syntax_error(source: &Arc<Source>, error: &pest::error::Error<Rule>) -> Error {
    if source.text.starts_with("ML\u{fffd}R") {
        return Error::rejected(format!("{} is MLIR bytecode: print it as text with mlir-opt", source.name));
    }
    let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = error.location;
    let closers = [
        (Rule::close_round, "`)`"),
        (Rule::close_square, "`]`"),
        (Rule::close_angle, "`>`"),
        (Rule::close_curly, "`}`"),
    ];
    let wanted = |rule: &Rule| matches!(&error.variant, ErrorVariant::ParsingError { positives, .. } if positives.contains(rule));
    let expected = closers.iter().find(|(rule, _)| wanted(rule)).map_or("an operation", |closer| closer.1);
    let (found, length) = match source.text[offset..].chars().next() {
        Some(character) => (format!("`{}`", character.escape_debug()), character.len_utf8()),
        None => ("the end of the file".to_owned(), 0),
    };
    at(source, offset..offset + length, format!("expected {expected}, but found {found}"))
}

impl<'a> Tree<'a> {
    fn new(pair: Pair<'a, Rule>) -> Self {
        let (rule, text) = (pair.as_rule(), pair.as_str().trim_end());
        let silent = [Rule::location, Rule::close_round, Rule::close_square, Rule::close_angle, Rule::close_curly];
        let kept = pair.into_inner().filter(|child| !silent.contains(&child.as_rule()) && child.as_str() != ",");
        Self { rule, text, children: kept.map(Self::new).collect() }
    }

    /// A string or a symbol without its quotes and sigil.
    pub fn unquoted(&self) -> &'a str {
        self.text.trim_start_matches('@').trim_matches('"')
    }
}

/// The tokens of one kind among some trees and within their brackets, but not within regions.
pub(super) fn tokens<'a>(trees: &'a [Tree<'a>], rule: Rule) -> Vec<&'a Tree<'a>> {
    let within = |tree: &'a Tree<'a>| match tree.rule {
        own if own == rule => vec![tree],
        Rule::region => Vec::new(),
        _ => tokens(&tree.children, rule),
    };
    trees.iter().flat_map(within).collect()
}

/// What follows `key` and `sign`, at any depth outside regions.
fn after<'a>(trees: &'a [Tree<'a>], key: &str, sign: &str) -> Option<&'a [Tree<'a>]> {
    let own = trees.windows(2).position(|pair| pair[0].unquoted() == key && pair[1].text == sign);
    let mut nested = trees.iter().filter(|tree| tree.rule != Rule::region);
    own.map(|place| &trees[place + 2..]).or_else(|| nested.find_map(|tree| after(&tree.children, key, sign)))
}

/// The integers of an attribute: `3`, `[1, 2]`, `array<i64: 1, 2>` or `dense<[1, 2]>`.
pub(super) fn integers<T: std::str::FromStr>(attribute: &[Tree]) -> Option<Vec<T>> {
    let value = attribute.iter().take(2).find(|tree| tree.rule != Rule::word)?;
    tokens(std::slice::from_ref(value), Rule::number).iter().map(|number| number.text.parse().ok()).collect()
}

pub(super) fn operations<'a>(trees: &'a [Tree<'a>]) -> impl Iterator<Item = Operation<'a>> {
    trees.iter().filter(|tree| tree.rule == Rule::operation).map(|tree| {
        let (results, rest) = match &tree.children[..] {
            [results, rest @ ..] if results.rule == Rule::results => (&results.children[..], rest),
            all => (&[][..], all),
        };
        Operation { name: rest[0].unquoted(), results, rest: &rest[1..] }
    })
}

impl<'a> Operation<'a> {
    /// The name and number of each group of results.
    pub fn results(self) -> Vec<(&'a str, usize)> {
        let mut groups: Vec<(&str, usize)> = Vec::new();
        for tree in self.results {
            match groups.last_mut().filter(|_| tree.rule == Rule::number) {
                Some((_, count)) => *count = tree.text.parse().unwrap_or(usize::MAX),
                None => groups.push((tree.text, 1)),
            }
        }
        groups
    }

    /// The values that it names, in order.
    pub fn operands(self) -> Vec<&'a str> {
        tokens(self.rest, Rule::value).iter().map(|value| value.text).collect()
    }

    /// The trees from an attribute's value on.
    pub fn attribute(self, key: &str) -> Option<&'a [Tree<'a>]> {
        after(self.rest, key, "=")
    }

    /// The contents of each region that is not empty.
    pub fn regions(self) -> Vec<&'a [Tree<'a>]> {
        tokens(self.rest, Rule::region).iter().map(|region| &region.children[..]).collect()
    }

    pub fn region(self) -> Option<&'a [Tree<'a>]> {
        self.regions().first().copied()
    }
}
