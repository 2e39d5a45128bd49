//! Stable parallel sorting by integer keys. The result never depends on the number of threads.
//!
//! Small keys take one counting sort. Wide ones take a counting sort on their high bits ([`partition`]), which leaves
//! buckets that fit the cache, and then a least-significant-digit [`radix_sort`] of each bucket.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Zeroable;
use goalc_base::Result;
use rayon::prelude::*;

use super::keys::Keys;
use crate::storage::memory::budget::Claim;
use crate::storage::memory::{self, CHUNK, Scattered};
use crate::storage::simd;

/// The items a bucket should have, so that it and a copy stay in the second-level cache.
const BUCKET_ITEMS: usize = 1 << 13;
/// The most key bits that choose a bucket. Writing to more buckets at once would thrash the cache.
const MOST_BUCKET_BITS: u32 = 11;
/// The most bits of a radix pass, whose counters then fit the first-level cache.
const MOST_DIGIT_BITS: u32 = 11;
/// With more buckets than this, the places to write to are prefetched.
const CACHED_BUCKETS: usize = 256;
/// How many items ahead they are prefetched, which covers a cache miss.
const AHEAD: usize = 16;

/// The counting pass of a parallel counting sort.
struct BucketOffsets {
    /// Each thread's range of the input, and where its items start in each bucket.
    shares: Vec<(Range<usize>, Vec<u32>)>,
    /// Where each bucket starts, and then the number of items.
    starts: Vec<u32>,
}

impl BucketOffsets {
    /// `count` adds up, for a range of items, how many go to each bucket.
    fn new(len: usize, buckets: usize, count: &(dyn Fn(Range<usize>, &mut [u32]) + Sync)) -> Result<Self> {
        // Each share has a counter a bucket, which must not outweigh the items.
        let shares = rayon::current_num_threads().min(len / CHUNK).min(4 * len / buckets.max(1)).max(1);
        let of_share = |share: usize| Ok((share * len / shares..(share + 1) * len / shares, memory::zeroed(buckets)?));
        let mut shares: Vec<(Range<usize>, Vec<u32>)> = (0..shares).map(of_share).collect::<Result<_>>()?;
        shares.par_iter_mut().for_each(|(items, counts)| count(items.clone(), counts));

        let totals = memory::map_chunks(buckets, &|chunk| {
            shares.iter().map(|(_, counts)| counts[chunk.clone()].iter().sum::<u32>()).sum::<u32>()
        });
        let mut starts = memory::zeroed(buckets + 1)?;
        starts[buckets] = len as u32;
        let mut columns: Vec<_> = shares.iter_mut().map(|(_, counts)| counts.chunks_mut(CHUNK)).collect();
        let mut before = 0;
        let mut chunks = Vec::new();
        for (starts, total) in starts[..buckets].chunks_mut(CHUNK).zip(totals) {
            chunks.push((before, starts, columns.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>()));
            before += total;
        }
        chunks.into_par_iter().for_each(|(mut place, starts, mut counts)| {
            for (bucket, start) in starts.iter_mut().enumerate() {
                *start = place;
                for counts in &mut counts {
                    place += std::mem::replace(&mut counts[bucket], place);
                }
            }
        });
        Ok(Self { shares, starts })
    }
}

/// Two arrays grouped by small keys, and where each key's items start.
pub struct Bucketed<T> {
    pub starts: Vec<u32>,
    pub tags: Vec<u32>,
    pub values: Vec<T>,
}

/// A counting sort of `tags` and `values` by `keys`, which are below `buckets`.
pub fn by_small_keys<T: Zeroable + Copy + Send + Sync>(
    keys: &[u32],
    buckets: usize,
    tags: &[u32],
    values: &[T],
) -> Result<Bucketed<T>> {
    let BucketOffsets { shares, starts } = BucketOffsets::new(keys.len(), buckets, &|items, counts| {
        keys[items].iter().for_each(|&key| counts[key as usize] += 1);
    })?;
    let mut sorted = Bucketed { starts, tags: memory::zeroed(keys.len())?, values: memory::zeroed(keys.len())? };
    let (to_tags, to_values) = (Scattered::new(&mut sorted.tags), Scattered::new(&mut sorted.values));
    shares.into_par_iter().for_each(|(items, mut places)| {
        let own = &keys[items.clone()];
        for (item, ((&key, &tag), &value)) in own.iter().zip(&tags[items.clone()]).zip(&values[items]).enumerate() {
            if let Some(later) = own.get(item + AHEAD..=item + 2 * AHEAD).filter(|_| buckets > CACHED_BUCKETS) {
                simd::prefetch(&places, later[AHEAD] as usize);
                to_tags.prefetch(places[later[0] as usize] as usize);
                to_values.prefetch(places[later[0] as usize] as usize);
            }
            let place = &mut places[key as usize];
            // SAFETY: each share was given as many places of its own in each bucket as it has such keys.
            unsafe {
                to_tags.write(*place as usize, tag);
                to_values.write(*place as usize, value);
            }
            *place += 1;
        }
    });
    Ok(sorted)
}

/// As [`by_small_keys`], for keys in several pieces. `item` gets a piece and a position in it.
pub fn pieces_by_small_keys<T: Zeroable + Copy + Send>(
    pieces: &[&[u32]],
    buckets: usize,
    item: impl Fn(usize, usize) -> T + Sync,
) -> Result<(Vec<u32>, Vec<T>)> {
    let mut firsts: Vec<u32> = pieces.iter().map(|piece| piece.len() as u32).collect();
    let len = counts_to_starts(&mut firsts) as usize;
    let starting_in = |items: Range<usize>| {
        let edge = |item: usize| firsts.partition_point(|&first| (first as usize) < item);
        edge(items.start)..edge(items.end)
    };
    let BucketOffsets { shares, starts } = BucketOffsets::new(len, buckets, &|items, counts| {
        pieces[starting_in(items)].iter().for_each(|keys| keys.iter().for_each(|&key| counts[key as usize] += 1));
    })?;
    let mut items = memory::zeroed(len)?;
    let to_items = Scattered::new(&mut items);
    shares.into_par_iter().for_each(|(own, mut places)| {
        for piece in starting_in(own) {
            for (position, &key) in pieces[piece].iter().enumerate() {
                // SAFETY: each share was given as many places of its own in each bucket as it has such keys.
                unsafe { to_items.write(places[key as usize] as usize, item(piece, position)) };
                places[key as usize] += 1;
            }
        }
    });
    Ok((starts, items))
}

/// For each of 16 numbers, how many of `all` are smaller. This rank sort is quadratic, but has no branches and fills
/// vector registers, so it is the fastest for short lists.
#[inline(always)]
pub fn ranks(group: &[i32; 16], all: &[i32]) -> [u32; 16] {
    let mut ranks = [0; 16];
    for &other in all {
        // Otherwise the compiler vectorises across `all`, which is too short for that.
        std::hint::black_box(());
        (0..16).for_each(|lane| ranks[lane] += u32::from(other < group[lane]));
    }
    ranks
}

/// Items in buckets by the high bits of their keys.
pub struct Partition<P> {
    pub items: Vec<(u64, P)>,
    pub lengths: Vec<usize>,
    /// The keys of one bucket differ only in this many low bits.
    pub low_bits: u32,
}

/// Claims the copies that sorting takes, if all threads sort the longest of these buckets at once.
pub fn claim_spare_buckets<P>(lengths: &[usize]) -> Result<Claim> {
    let mut lengths = lengths.to_vec();
    lengths.sort_unstable();
    memory::claim_array::<(u64, P)>(lengths.iter().rev().take(rayon::current_num_threads()).sum())
}

/// Cuts entries into buckets that fit the cache, leaving at least `unsplit_bits` low bits of the keys out of the choice.
pub fn partition<P: Zeroable + Copy + Send>(
    keys: &Keys,
    unsplit_bits: u32,
    payload: impl Fn(usize) -> P + Sync,
) -> Result<Partition<P>> {
    let wanted = (keys.len() / BUCKET_ITEMS).next_power_of_two().ilog2().clamp(1, MOST_BUCKET_BITS);
    let low_bits = keys.bits().saturating_sub(wanted).max(unsplit_bits).min(u64::BITS - 1);
    let buckets = 1 << keys.bits().saturating_sub(low_bits);
    let BucketOffsets { shares, starts } = BucketOffsets::new(keys.len(), buckets, &|entries, counts| {
        // Neighbours often share a bucket, and each increment of one counter would wait for the last. So a bucket has
        // four.
        let mut lanes = vec![[0; 4]; buckets];
        keys.for_blocks(entries, |_, block| {
            block.iter().enumerate().for_each(|(at, key)| lanes[(key >> low_bits) as usize][at % 4] += 1);
        });
        counts.iter_mut().zip(lanes).for_each(|(count, lanes)| *count = lanes.iter().sum());
    })?;
    let mut items = memory::zeroed(keys.len())?;
    let to_items = Scattered::new(&mut items);
    shares.into_par_iter().for_each(|(entries, mut places)| {
        keys.for_blocks(entries, |start, block| {
            for (entry, &key) in (start..).zip(block) {
                let place = &mut places[(key >> low_bits) as usize];
                // SAFETY: each share was given as many places of its own in each bucket as it has such keys.
                unsafe { to_items.write(*place as usize, (key, payload(entry))) };
                *place += 1;
            }
        });
    });
    Ok(Partition { items, lengths: starts.windows(2).map(|pair| (pair[1] - pair[0]) as usize).collect(), low_bits })
}

/// Sorts one bucket by the `bits` low bits of its keys, with `spare` as the second buffer. A pass is skipped if all
/// keys agree in its digit.
pub fn radix_sort<P: Zeroable + Copy>(items: &mut [(u64, P)], bits: u32, spare: &mut Vec<(u64, P)>) {
    if items.len() < 128 {
        return items.sort_by_key(|item| item.0);
    }
    spare.resize(items.len().max(spare.len()), Zeroable::zeroed());
    let passes = bits.div_ceil(MOST_DIGIT_BITS.min(items.len().ilog2()));
    let digit_bits = bits.div_ceil(passes.max(1));
    let (mut to, mut from, mut in_spare) = (&mut spare[..items.len()], items, false);
    for pass in 0..passes {
        let digit =
            |key: u64| (key >> (pass * digit_bits)) as usize & ((1 << digit_bits) - 1) & ((1 << MOST_DIGIT_BITS) - 1);
        let mut places = [0u32; 1 << MOST_DIGIT_BITS];
        from.iter().for_each(|item| places[digit(item.0)] += 1);
        if places[digit(from[0].0)] as usize == from.len() {
            continue;
        }
        counts_to_starts(&mut places[..1 << digit_bits]);
        for item in from.iter() {
            let place = &mut places[digit(item.0)];
            to[*place as usize] = *item;
            *place += 1;
        }
        (from, to, in_spare) = (to, from, !in_spare);
    }
    if in_spare {
        to.copy_from_slice(from);
    }
}

/// Replaces each count by the sum of those before it, and returns the sum of all.
pub fn counts_to_starts(counts: &mut [u32]) -> u32 {
    counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start))
}
