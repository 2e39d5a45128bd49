//! Keeps the plans of recent calls, in bounded memory. When it is full, the least recently used go.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::call::Call;
use super::key::Key;
use crate::plan::Plan;

/// A small share of a rank's memory, mostly scratch. The newest plan is kept even if it alone is larger.
const MAX_BYTES: u64 = 128 << 20;
/// More shapes of call than a program's main loop has.
const MAX_PLANS: usize = 1024;
/// Eviction goes down to three quarters of both limits, so that a stream of new shapes seldom pays for it.
const BYTES_AFTER_EVICTION: u64 = MAX_BYTES / 4 * 3;
const PLANS_AFTER_EVICTION: usize = MAX_PLANS / 4 * 3;

struct Entry {
    keys: Box<[Key]>,
    hash: u64,
    plan: Plan,
    last_use: u64,
}

#[derive(Default)]
pub struct Cache {
    entries: Vec<Entry>,
    /// The position of each entry, by its hash.
    positions: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// The position of the entry used last. Most calls repeat the one before, and then need no hashing.
    latest: usize,
    /// Counts changes of `latest`, to order the entries by their last use.
    clock: u64,
}

impl Entry {
    #[inline(always)]
    fn is_for(&self, calls: &[Call<'_>]) -> bool {
        match (calls, &*self.keys) {
            ([call], [key]) => call.has_key(key),
            (_, keys) => keys.len() == calls.len() && calls.iter().zip(keys).all(|(call, key)| call.has_key(key)),
        }
    }
}

impl Cache {
    fn hash(&self, calls: &[Call<'_>]) -> u64 {
        let mut state = self.hasher.build_hasher();
        calls.iter().for_each(|call| call.hash_key(&mut state));
        state.finish()
    }

    #[inline(always)]
    pub fn get(&mut self, calls: &[Call<'_>]) -> Option<&Plan> {
        if !self.entries.get(self.latest)?.is_for(calls) {
            self.make_latest(calls)?;
        }
        Some(&self.entries[self.latest].plan)
    }

    #[inline(never)]
    fn make_latest(&mut self, calls: &[Call<'_>]) -> Option<()> {
        self.latest = *self.positions.find(self.hash(calls), |&position| self.entries[position].is_for(calls))?;
        self.clock += 1;
        self.entries[self.latest].last_use = self.clock;
        Some(())
    }

    /// Roughly the bytes that the plans take.
    pub fn footprint(&self) -> u64 {
        self.entries.iter().map(|entry| entry.plan.footprint()).sum()
    }

    pub fn insert(&mut self, calls: &[Call<'_>], keys: Box<[Key]>, plan: Plan) {
        self.clock += 1;
        let hash = self.hash(calls);
        self.entries.push(Entry { keys, hash, plan, last_use: self.clock });
        self.latest = self.entries.len() - 1;
        if self.entries.len() <= MAX_PLANS && self.footprint() <= MAX_BYTES {
            self.positions.insert_unique(hash, self.latest, |&position| self.entries[position].hash);
        } else {
            self.evict();
        }
    }

    fn evict(&mut self) {
        self.entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.last_use));
        let mut bytes = self.entries[0].plan.footprint();
        let fits = |entry: &&Entry| {
            bytes += entry.plan.footprint();
            bytes <= BYTES_AFTER_EVICTION
        };
        let kept = 1 + self.entries[1..].iter().take(PLANS_AFTER_EVICTION).take_while(fits).count();
        self.entries.truncate(kept);
        self.latest = 0;
        self.positions.clear();
        for (position, entry) in self.entries.iter().enumerate() {
            self.positions.insert_unique(entry.hash, position, |&position| self.entries[position].hash);
        }
    }
}
