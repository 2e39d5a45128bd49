//! Keeps the plans of recent calls, in bounded memory.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::call::{Call, Key};
use crate::Plan;

/// The newest plan is kept even if it alone is larger.
const MAX_BYTES: u64 = 128 << 20;
const MAX_PLANS: usize = 1024;

struct Entry {
    keys: Box<[Key]>,
    hash: u64,
    plan: Plan,
    last_use: u64,
}

#[derive(Default)]
pub struct Cache {
    entries: Vec<Entry>,
    positions: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// Most calls repeat the one before, and then need no hashing.
    latest: usize,
    uses: u64,
}

impl Entry {
    #[inline]
    fn is_for(&self, calls: &[Call<'_>]) -> bool {
        self.keys.len() == calls.len() && calls.iter().zip(&self.keys).all(|(call, key)| call.is_like(key))
    }
}

impl Cache {
    fn hash(&self, calls: &[Call<'_>]) -> u64 {
        let mut state = self.hasher.build_hasher();
        calls.iter().for_each(|call| call.hash_shape(&mut state));
        state.finish()
    }

    #[inline]
    pub fn get(&mut self, calls: &[Call<'_>]) -> Option<&Plan> {
        if !self.entries.get(self.latest)?.is_for(calls) {
            self.latest = *self.positions.find(self.hash(calls), |&position| self.entries[position].is_for(calls))?;
            self.uses += 1;
            self.entries[self.latest].last_use = self.uses;
        }
        Some(&self.entries[self.latest].plan)
    }

    pub fn footprint(&self) -> u64 {
        self.entries.iter().map(|entry| entry.plan.footprint()).sum()
    }

    pub fn insert(&mut self, calls: &[Call<'_>], keys: Box<[Key]>, plan: Plan) {
        self.uses += 1;
        let (hash, mut bytes) = (self.hash(calls), plan.footprint());
        self.entries.push(Entry { keys, hash, plan, last_use: self.uses });
        self.latest = self.entries.len() - 1;
        if self.entries.len() <= MAX_PLANS && self.footprint() <= MAX_BYTES {
            self.positions.insert_unique(hash, self.latest, |&position| self.entries[position].hash);
            return;
        }
        // Making room for many at once keeps a stream of new shapes cheap.
        self.entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.last_use));
        let fits = |entry: &&Entry| {
            bytes += entry.plan.footprint();
            bytes <= MAX_BYTES / 4 * 3
        };
        let kept = 1 + self.entries[1..].iter().take(MAX_PLANS / 4 * 3).take_while(fits).count();
        self.entries.truncate(kept);
        self.latest = 0;
        self.positions.clear();
        for (position, entry) in self.entries.iter().enumerate() {
            self.positions.insert_unique(entry.hash, position, |&position| self.entries[position].hash);
        }
    }
}
