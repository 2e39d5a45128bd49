//! Inspects lists: how many entries they have, and a digest of where those lie. It takes one round for any number of them.

use goalc_base::Result;
use goalc_tensor::storage::tensor::Storage;
use xxhash_rust::xxh3::xxh3_128;

use super::block::Block;
use super::control::Word;
use super::kept::{Digest, digest};
use super::ranks::Ranks;
use super::value::{Census, Distributed, Size};

const WORDS_OF_EACH: usize = 6;

impl Ranks {
    /// Counts the lists among some tensors. If things are kept, it finds their patterns too.
    pub(super) fn inspect<'a>(&mut self, values: impl IntoIterator<Item = &'a Distributed>) -> Result<()> {
        let is_known = |value: &Distributed| {
            !value.is_list() || value.facts.census.get().is_some() && (!self.reuses() || value.pattern().is_some())
        };
        let unknown = Vec::from_iter(values.into_iter().filter(|value| !is_known(value)));
        let (everywhere, spread): (Vec<_>, Vec<_>) = unknown.into_iter().partition(|value| self.knows_alone(value));
        everywhere.into_iter().for_each(|value| self.learn(value, &self.own_words(value, true).map(|word| word.own())));
        if spread.is_empty() { Ok(()) } else { self.inspect_with(&spread, &[]).map(drop) }
    }

    /// Whether a list needs no round, as one that is empty does not.
    fn knows_alone(&self, value: &Distributed) -> bool {
        self.is_forecast() && value.facts.sample.get().is_some() || value.estimate.stored == 0
    }

    /// Inspects lists in a round that also combines `more` words, and returns those.
    pub(super) fn inspect_with(&mut self, lists: &[&Distributed], more: &[Word]) -> Result<Vec<u64>> {
        let own = lists.iter().flat_map(|value| self.own_words(value, false));
        let mut words = self.control.round(&Vec::from_iter(more.iter().copied().chain(own)))?;
        for (value, words) in lists.iter().zip(words[more.len()..].chunks(WORDS_OF_EACH)) {
            self.learn(value, words);
        }
        words.truncate(more.len());
        Ok(words)
    }

    fn own_words(&self, value: &Distributed, is_alone: bool) -> [Word; WORDS_OF_EACH] {
        let originals = value.originals(self.rank()).iter().map(|block| &block.tensor);
        let stored: u64 = originals.clone().map(|tensor| tensor.stored()).sum();
        let dense = originals.filter(|tensor| tensor.is_dense()).map(|tensor| tensor.stored()).sum();
        let bytes = value.blocks.iter().map(|block| block.tensor.bytes()).sum();
        let hash = if self.reuses() && !is_alone { pattern_of(self.rank(), &value.blocks) } else { 0 };
        let [low, high] = [hash as u64, (hash >> 64) as u64].map(Word::Sum);
        [Word::Sum(stored), Word::Sum(dense), Word::Max(stored), Word::Max(bytes), low, high]
    }

    fn learn(&self, value: &Distributed, words: &[u64]) {
        let &[stored, dense, most_stored, most_bytes, low, high] = words else {
            unreachable!("each list has its words")
        };
        let census = match self.is_forecast() {
            true => Census {
                size: value.estimate,
                dense: 0,
                most_stored: value.estimate.stored.div_ceil(self.size() as u64),
            },
            false => Census { size: Size { stored, most_bytes }, dense, most_stored },
        };
        value.facts.census.get_or_init(|| census);
        if self.reuses() {
            value.facts.pattern.get_or_init(|| digest(&(&value.shape, value.dtype as u8, &value.layout, low, high)));
        }
    }
}

/// A hash of where a rank's values lie. It is the same for new values in the same places.
pub fn pattern_of(rank: usize, blocks: &[Block]) -> Digest {
    let of_block = |Block { origin, tensor }: &Block| {
        let indices = match tensor.storage() {
            Storage::Dense(_) => Vec::new(),
            #[cfg(feature = "cuda")]
            Storage::Device(_) => vec![digest(&tensor.device_pattern().ok())],
            // A rank that cannot list its entries cannot send them either, and then says so.
            _ => tensor.coordinates().iter().flat_map(|all| &all.indices).map(|own| xxh3_128(own.as_bytes())).collect(),
        };
        digest(&(origin, tensor.shape(), tensor.stored(), tensor.is_dense(), indices))
    };
    digest(&(rank, Vec::from_iter(blocks.iter().map(of_block))))
}
