//! A sample of a tensor's entries, with the ranks that hold them. All ranks have the same one.

use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::storage::forms::indices::{Index, Indices, each_width};

use crate::distribute::block::Block;
use crate::distribute::layout::Layout;
use crate::distribute::ranks::Ranks;
use crate::distribute::value::Distributed;

/// A sample has one entry in so many and up to so many, by whichever of these rules gives more, and some for each rank.
const RULES: [[f64; 2]; 2] = [[16.0, 2048.0], [128.0, 16384.0]];
const MORE_FOR_EACH_RANK: f64 = 16.0;
/// Every rank sends as much as the fullest. All together may be this many times the sample.
const MOST_PADDING: f64 = 4.0;
/// The points that stand for an array, beside those for each rank.
const POINTS_OF_ARRAY: usize = 256;
/// A forecast counts its parcels from samples, and so takes larger ones.
const ENTRIES_OF_FORECAST: u64 = 1 << 22;

#[derive(Debug, Default)]
pub struct Sample {
    /// The coordinates in each mode.
    pub indices: Vec<Vec<u64>>,
    /// The rank that holds each entry.
    pub holders: Vec<usize>,
    /// The entries that each stands for.
    pub weight: f64,
}

impl Sample {
    fn empty(order: usize, weight: f64) -> Self {
        Self { indices: vec![Vec::new(); order], holders: Vec::new(), weight }
    }

    pub fn len(&self) -> usize {
        self.holders.len()
    }

    /// One of a rank's entries from a random place in each stretch of `step`.
    fn draw(blocks: &[Block], order: usize, step: f64, rank: usize) -> Result<Self> {
        let (mut sample, mut random) = (Self::empty(order, step), fastrand::Rng::with_seed(rank as u64));
        let mut places = (0..).map(|stretch: u64| ((stretch as f64 + random.f64()) * step) as u64).peekable();
        let mut first = 0;
        for Block { origin, tensor } in blocks {
            let stored = tensor.stored();
            let within = std::iter::from_fn(|| places.next_if(|&place| place < first + stored));
            let mut drawn = Vec::from_iter(within.map(|place| place.saturating_sub(first)));
            sample.holders.resize(sample.len() + drawn.len(), rank);
            first += stored;
            #[cfg(feature = "cuda")]
            if tensor.gpu().is_some() && !tensor.is_dense() {
                let found = tensor.device_indices_at(&Vec::from_iter(drawn.iter().map(|&entry| entry as u32)))?;
                for ((indices, own), origin) in sample.indices.iter_mut().zip(found).zip(origin) {
                    indices.extend(own.into_iter().map(|index| origin + u64::from(index)));
                }
                continue;
            }
            let entries = (!tensor.is_dense()).then(|| tensor.coordinates()).transpose()?;
            // Mode by mode, the loads do not wait for one another.
            for (mode, &extent) in tensor.shape().iter().enumerate().rev() {
                let (indices, origin) = (&mut sample.indices[mode], origin[mode]);
                match &entries {
                    Some(entries) => each_width!(Indices, &*entries.indices[mode], all => {
                        indices.extend(drawn.iter().map(|&entry| origin + all[entry as usize].wide()));
                    }),
                    None => indices.extend(
                        drawn.iter_mut().map(|entry| origin + std::mem::replace(entry, *entry / extent) % extent),
                    ),
                }
            }
        }
        Ok(sample)
    }

    /// Points that are spread evenly over the windows of a layout, its copies included. Without one, they lie anywhere.
    fn evenly(shape: &[u64], layout: Option<&Layout>, stored: u64, count: usize, ranks: usize) -> Self {
        let whole = Layout::new().replicated(ranks);
        let layout = layout.unwrap_or(&whole);
        let windows = (0..layout.ranks()).filter_map(|rank| Some((rank, layout.window(rank, shape)?)));
        let windows = Vec::from_iter(windows.filter(|(_, window)| window.iter().all(|range| !range.is_empty())));
        let count = if windows.is_empty() { 0 } else { count.min(stored as usize) };
        let (mut sample, mut random) =
            (Self::empty(shape.len(), stored as f64 / count.max(1) as f64), fastrand::Rng::with_seed(0));
        for (rank, window) in (0..count).map(|point| &windows[point * windows.len() / count]) {
            sample.holders.push(*rank);
            sample.indices.iter_mut().zip(window).for_each(|(all, range)| all.push(random.u64(range.clone())));
        }
        sample
    }

    /// For a forecast, that of a list. A result's entries are not known, and are taken to lie evenly.
    pub fn foreseen(value: &Distributed, ranks: usize) -> Arc<Self> {
        let (stored, count) = (value.size().stored, ENTRIES_OF_FORECAST as usize / 4);
        let even = || Arc::new(Self::evenly(&value.shape, value.layout.as_ref(), stored, count, ranks));
        value.facts.sample.get().cloned().unwrap_or_else(even)
    }

    /// For a forecast, that of a whole list whose entries so many ranks share in their order.
    pub fn of_whole(whole: &Block, ranks: usize) -> Result<Self> {
        let step = (whole.tensor.stored() as f64 / ENTRIES_OF_FORECAST as f64).max(1.0);
        let mut sample = Self::draw(std::slice::from_ref(whole), whole.tensor.order(), step, 0)?;
        sample.holders = (0..sample.len()).map(|entry| entry * ranks / sample.len()).collect();
        Ok(sample)
    }
}

/// The stretch from which one entry of a list is drawn, and the most that any rank then draws.
fn step_and_quota(value: &Distributed, ranks: usize) -> (f64, usize) {
    let census = value.facts.census.get().expect("a list is counted before it is sampled");
    let (stored, most) = (census.size.stored as f64, census.most_stored as f64);
    let wanted = RULES.iter().map(|[each, most]| (stored / each).min(*most)).fold(0.0, f64::max)
        + MORE_FOR_EACH_RANK * ranks as f64;
    let step = (stored / wanted).max(most * ranks as f64 / (MOST_PADDING * wanted)).max(1.0);
    // Few different sizes need few plans of the collective.
    let quota = (most / step).ceil() as usize;
    (step, quota.next_multiple_of((quota / 8).next_power_of_two()))
}

impl Ranks {
    /// A sample of each tensor. Those of lists are gathered once, in one collective, and stay with them.
    pub(in crate::distribute) fn samples(&mut self, values: &[&Distributed]) -> Result<Vec<Arc<Sample>>> {
        self.inspect(values.iter().copied())?;
        let (rank, size, mut unknown) = (self.rank(), self.size(), Vec::<&Distributed>::new());
        for &value in values.iter().filter(|value| value.is_list() && value.facts.sample.get().is_none()) {
            unknown.extend(unknown.iter().all(|other| !other.is_same(value)).then_some(value));
        }
        if !unknown.is_empty() {
            let mut slot = Vec::new();
            for value in &unknown {
                let (step, quota) = step_and_quota(value, size);
                let own = self.control.attempt(|| Sample::draw(value.originals(rank), value.shape.len(), step, rank));
                write(&mut slot, &own.unwrap_or_else(|| Sample::empty(value.shape.len(), step)), &value.shape, quota);
            }
            let slots = self.control.gather("sample", &slot)?;
            let mut slots = Vec::from_iter(slots.chunks(slot.len()));
            for value in unknown {
                let (step, quota) = step_and_quota(value, size);
                let mut sample = Sample::empty(value.shape.len(), step);
                slots
                    .iter_mut()
                    .enumerate()
                    .for_each(|(holder, slot)| read(slot, &mut sample, holder, &value.shape, quota));
                value
                    .facts
                    .sample
                    .get_or_init(|| if self.is_forecast() { Sample::foreseen(value, size) } else { Arc::new(sample) });
            }
        }
        let of_array = |value: &Distributed| {
            let count = POINTS_OF_ARRAY + 2 * size;
            Arc::new(Sample::evenly(&value.shape, value.layout.as_ref(), value.size().stored, count, size))
        };
        Ok(values.iter().map(|value| value.facts.sample.get_or_init(|| of_array(value)).clone()).collect())
    }
}

/// The bytes of an index below `extent`.
fn width(extent: u64) -> usize {
    (u64::BITS - extent.saturating_sub(1).leading_zeros()).div_ceil(8) as usize
}

/// Appends a rank's sample, padded to `quota` entries.
fn write(slot: &mut Vec<u8>, sample: &Sample, shape: &[u64], quota: usize) {
    slot.extend((sample.len() as u32).to_le_bytes());
    for (indices, &extent) in sample.indices.iter().zip(shape) {
        let end = slot.len() + quota * width(extent);
        indices.iter().for_each(|index| slot.extend(&index.to_le_bytes()[..width(extent)]));
        slot.resize(end, 0);
    }
}

/// Adds what [`write`] wrote to the sample of all ranks.
fn read(slot: &mut &[u8], sample: &mut Sample, holder: usize, shape: &[u64], quota: usize) {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
    let count = number(slot.split_off(..size_of::<u32>()).unwrap_or_default()) as usize;
    sample.holders.extend(std::iter::repeat_n(holder, count));
    for (indices, width) in sample.indices.iter_mut().zip(shape.iter().map(|&extent| width(extent))) {
        let bytes = slot.split_off(..quota * width).unwrap_or_default();
        indices.extend((0..count).map(|entry| number(&bytes[entry * width..][..width])));
    }
}
