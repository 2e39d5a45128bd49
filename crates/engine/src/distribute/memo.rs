//! What was worked out for an operation, kept for when it comes again with the same patterns.

use goalc_base::Result;
use goalc_tensor::DType;

use super::block::Block;
use super::layout::Layout;
use super::post::Post;
use super::value::Distributed;

/// The operations remembered. One that comes later than these is worked out each time.
const MOST_KEPT: usize = 256;

/// Everything that a kept value depends on: what was asked for, and the patterns of the operands.
pub struct Key<R> {
    request: R,
    outlines: Vec<(Vec<u64>, DType, Option<Layout>)>,
    /// This rank's blocks of each operand. Only the places of their values count.
    blocks: Vec<Vec<Block>>,
}

impl<R: PartialEq> Key<R> {
    pub fn new<'a>(request: R, operands: impl Iterator<Item = &'a Distributed> + Clone) -> Self {
        Self {
            request,
            outlines: operands.clone().map(|value| (value.shape.clone(), value.dtype, value.layout.clone())).collect(),
            blocks: operands.map(|value| value.blocks.iter().map(Block::pattern).collect()).collect(),
        }
    }

    fn matches(&self, other: &Self) -> bool {
        let same = |(a, b): (&Vec<Block>, &Vec<Block>)| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.has_pattern_of(b))
        };
        self.request == other.request
            && self.outlines == other.outlines
            && self.blocks.iter().zip(&other.blocks).all(same)
    }
}

/// All ranks keep the same operations, in the same order.
pub struct Memo<R, T> {
    kept: Vec<(Key<R>, T)>,
}

impl<R: PartialEq, T> Memo<R, T> {
    pub fn new() -> Self {
        Self { kept: Vec::new() }
    }

    /// What was kept, if the patterns are unchanged on every rank.
    pub fn find(&self, post: &mut Post, key: &Key<R>) -> Result<Option<&T>> {
        let mut flags = [0; MOST_KEPT / 64];
        for (place, _) in self.kept.iter().enumerate().filter(|(_, (known, _))| known.matches(key)) {
            flags[place / 64] |= 1 << (place % 64);
        }
        let all = post.share_numbers(Ok(flags))?;
        let is_agreed = |place: &usize| all.iter().all(|flags| flags[place / 64] >> (place % 64) & 1 == 1);
        Ok((0..self.kept.len()).find(is_agreed).map(|place| &self.kept[place].1))
    }

    pub fn has_room(&self) -> bool {
        self.kept.len() < MOST_KEPT
    }

    pub fn keep(&mut self, key: Key<R>, value: T) {
        if self.has_room() {
            self.kept.push((key, value));
        }
    }
}
