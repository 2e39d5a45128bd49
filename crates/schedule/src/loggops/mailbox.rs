//! Finding the oldest receive that matches a message, or the oldest message that matches a receive.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::ir::{ANY_SOURCE, ANY_TAG};

/// This many of the oldest envelopes are searched one by one. If that is ever not enough, an index takes over.
const MAX_LINEAR_SEARCH: usize = 32;

#[derive(Clone, Copy)]
pub struct Envelope {
    pub source: u32,
    pub tag: u64,
    /// The operation, in its rank.
    pub index: u32,
}

impl Envelope {
    fn matches(self, other: Self) -> bool {
        let sources_match = self.source == other.source || self.source == ANY_SOURCE || other.source == ANY_SOURCE;
        let tags_match = self.tag == other.tag || self.tag == ANY_TAG || other.tag == ANY_TAG;
        sources_match && tags_match
    }
}

#[derive(Default)]
pub struct Mailbox {
    plain: VecDeque<Envelope>,
    index: Option<Box<Index>>,
}

impl Mailbox {
    pub fn put(&mut self, envelope: Envelope) {
        match &mut self.index {
            Some(index) => index.put(envelope),
            None => self.plain.push_back(envelope),
        }
    }

    /// A quick guess at the operation that a message will meet.
    pub fn guess(&self, source: u32, tag: u64) -> Option<u32> {
        let Some(index) = &self.index else { return self.plain.front().map(|envelope| envelope.index) };
        index.cells[index.lists.get(&(source, tag))?.0 as usize].envelope.map(|envelope| envelope.index)
    }

    /// `has_wildcards` says whether any envelope, held or wanted, ever has one.
    pub fn take(&mut self, wanted: Envelope, has_wildcards: bool) -> Option<Envelope> {
        if let Some(at) = self.plain.iter().take(MAX_LINEAR_SEARCH).position(|held| held.matches(wanted)) {
            return self.plain.remove(at);
        }
        if self.plain.len() > MAX_LINEAR_SEARCH {
            let lists = HashMap::with_capacity(self.plain.len());
            let index = self.index.insert(Box::new(Index { has_wildcards, lists, ..Index::default() }));
            std::mem::take(&mut self.plain).into_iter().for_each(|envelope| index.put(envelope));
        }
        self.index.as_mut()?.take(wanted)
    }
}

/// The first and last cell of a linked list.
type List = (u32, u32);

/// An envelope has one cell for each list that it is in, side by side. The first holds it until it is taken.
struct Cell {
    envelope: Option<Envelope>,
    next: Option<u32>,
}

/// Lists of envelopes, oldest first. A taken envelope leaves each list when it reaches the front.
#[derive(Default)]
struct Index {
    has_wildcards: bool,
    cells: Vec<Cell>,
    /// By source and tag.
    lists: HashMap<(u32, u64), List>,
    /// For wildcards: the same, where `None` stands for all sources or all tags.
    wide_lists: HashMap<(Option<u32>, Option<u64>), List>,
}

impl Index {
    fn put(&mut self, envelope: Envelope) {
        let Self { cells, lists, wide_lists, .. } = self;
        let mut append = |list: &mut List, envelope| {
            let cell = cells.len() as u32;
            cells.push(Cell { envelope, next: None });
            match cells.get_mut(std::mem::replace(&mut list.1, cell) as usize) {
                Some(last) => last.next = Some(cell),
                None => list.0 = cell,
            }
        };
        const EMPTY: List = (u32::MAX, u32::MAX);
        let Envelope { source, tag, .. } = envelope;
        append(lists.entry((source, tag)).or_insert(EMPTY), Some(envelope));
        if self.has_wildcards {
            for key in [(Some(source), None), (None, Some(tag)), (None, None)] {
                append(wide_lists.entry(key).or_insert(EMPTY), None);
            }
        }
    }

    /// The cell that holds the oldest envelope of a list.
    fn oldest(&mut self, key: (Option<u32>, Option<u64>)) -> Option<usize> {
        let (first, _) = match key {
            (Some(source), Some(tag)) => self.lists.get_mut(&(source, tag)),
            _ => self.wide_lists.get_mut(&key),
        }?;
        loop {
            let holder = if self.has_wildcards { *first / 4 * 4 } else { *first } as usize;
            if self.cells[holder].envelope.is_some() {
                return Some(holder);
            }
            *first = self.cells[*first as usize].next?;
        }
    }

    fn take(&mut self, wanted: Envelope) -> Option<Envelope> {
        let choices = if self.has_wildcards { 2 } else { 1 };
        // A wanted wildcard matches all that are held, and anything that is wanted matches a held wildcard.
        let sources = [(wanted.source != ANY_SOURCE).then_some(wanted.source), Some(ANY_SOURCE)];
        let tags = [(wanted.tag != ANY_TAG).then_some(wanted.tag), Some(ANY_TAG)];
        let keys = sources[..choices].iter().flat_map(|&source| tags[..choices].iter().map(move |&tag| (source, tag)));
        let holder = keys.filter_map(|key| self.oldest(key)).min()?;
        self.cells[holder].envelope.take()
    }
}
