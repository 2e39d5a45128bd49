//! A tensor that is spread over ranks.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use goalc_tensor::storage::forms::coordinates::entry_bytes;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::tiles::TileMap;
use goalc_tensor::{DType, Symmetry, Tensor};

use super::block::Block;
use super::blocks::sample::Sample;
use super::control::Validity;
use super::kept::{Digest, digest};
use super::layout::Layout;
use super::tiles::Tiles;

/// One rank's handle on a tensor that all ranks hold together. Clones share their memory.
#[derive(Debug, Clone)]
pub struct Distributed {
    pub(super) shape: Vec<u64>,
    pub(super) dtype: DType,
    /// `None` if each entry is on one rank, but no grid says which.
    pub(super) layout: Option<Layout>,
    pub(super) kind: Kind,
    /// No two have an entry in common. All else in here is the same on every rank.
    pub(super) blocks: Vec<Block>,
    /// Exact for an array and for tiles. For a list it stands until that is counted, and is 0 only if it is empty.
    pub(super) estimate: Size,
    pub(super) facts: Arc<Facts>,
}

#[derive(Debug, Clone)]
pub enum Kind {
    /// Each rank of the layout has its whole window as one dense block, unless it has failed.
    Array,
    /// A rank has any blocks, dense or sparse.
    List,
    /// A rank has one block of the whole shape, which is zero outside its tiles and their images.
    Tiles(Arc<Tiles>),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// Copies are not counted.
    pub stored: u64,
    /// The memory of the fullest rank.
    pub most_bytes: u64,
}

/// What the ranks have counted of a list.
#[derive(Debug, Clone, Copy)]
pub struct Census {
    pub size: Size,
    /// The entries that are in dense blocks.
    pub dense: u64,
    /// The entries of the fullest rank, or more.
    pub most_stored: u64,
}

/// What all ranks have found out together, and so all have or all lack.
#[derive(Debug, Default)]
pub struct Facts {
    pub census: OnceLock<Census>,
    /// Stands for where each value lies: on which rank, and at which place there.
    pub pattern: OnceLock<Digest>,
    pub sample: OnceLock<Arc<Sample>>,
    pub is_finite: OnceLock<bool>,
    /// The same tensor as it has been asked for. `None` stands for this one itself.
    forms: Mutex<Vec<(Wanted, Option<Distributed>, Validity)>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Wanted {
    Layout(Layout),
    Checked(Symmetry),
    Tiles(Symmetry),
    WithoutTiles,
    OnGpu,
}

/// The forms of one tensor that are kept. The oldest makes way.
const MOST_FORMS: usize = 5;

impl Distributed {
    /// The extent of each mode.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The grid over which it is spread, if there is one.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// This rank's blocks, each with the coordinates from which its indices count.
    pub fn blocks(&self) -> impl Iterator<Item = (&[u64], &Tensor)> {
        self.blocks.iter().map(|block| (&block.origin[..], &block.tensor))
    }

    /// Whether every element is stored.
    pub fn is_dense(&self) -> bool {
        matches!(self.kind, Kind::Array)
    }

    /// An array, of which this rank has no block yet.
    pub(super) fn array(shape: &[u64], dtype: DType, layout: Layout) -> Self {
        let most_bytes = (layout.largest_window(shape) * dtype.size() as f64) as u64;
        Self::new(shape, dtype, Some(layout), Kind::Array, Size { stored: volume(shape) as u64, most_bytes })
    }

    /// A list likewise, with about so many entries on each of so many ranks.
    pub(super) fn list(shape: &[u64], dtype: DType, layout: Option<Layout>, stored: f64, holders: usize) -> Self {
        let stored = stored.min(volume(shape)).ceil();
        let most_bytes = (stored / holders.max(1) as f64 * entry_bytes(shape, dtype) as f64) as u64;
        Self::new(shape, dtype, layout, Kind::List, Size { stored: stored as u64, most_bytes })
    }

    pub(super) fn new(shape: &[u64], dtype: DType, layout: Option<Layout>, kind: Kind, estimate: Size) -> Self {
        Self { shape: shape.to_vec(), dtype, layout, kind, blocks: Vec::new(), estimate, facts: Arc::default() }
    }

    /// One that lies as this does, with other values. This rank has no block of it yet.
    pub(super) fn like(&self, dtype: DType) -> Self {
        let Size { stored, most_bytes } = self.size();
        let most_bytes = most_bytes.saturating_mul(dtype.size().div_ceil(self.dtype.size()) as u64);
        Self::new(&self.shape, dtype, self.layout.clone(), self.kind.clone(), Size { stored, most_bytes })
    }

    /// One that is to have the same entries in the same order, in other memory. This rank has no block of it yet.
    pub(super) fn with_same_facts(&self) -> Self {
        let Facts { census, pattern, sample, is_finite, .. } = &*self.facts;
        let (census, pattern, sample, is_finite) = (census.clone(), pattern.clone(), sample.clone(), is_finite.clone());
        let facts = Arc::new(Facts { census, pattern, sample, is_finite, forms: Mutex::default() });
        Self { facts, ..Self::new(&self.shape, self.dtype, self.layout.clone(), self.kind.clone(), self.estimate) }
    }

    /// The same as a list, whose blocks may become sparse.
    pub(super) fn into_list(self) -> Self {
        Self { kind: Kind::List, ..self }
    }

    pub(crate) fn zeros(shape: &[u64], dtype: DType) -> Self {
        Self::list(shape, dtype, None, 0.0, 1)
    }

    pub(crate) fn size(&self) -> Size {
        self.facts.census.get().map_or(self.estimate, |census| census.size)
    }

    pub(super) fn tiles(&self) -> Option<&Arc<Tiles>> {
        if let Kind::Tiles(tiles) = &self.kind { Some(tiles) } else { None }
    }

    pub(crate) fn tile_map(&self) -> Option<&Arc<TileMap>> {
        self.tiles().map(|tiles| &tiles.map)
    }

    /// Whether its size is an estimate.
    pub(crate) fn is_uncounted(&self) -> bool {
        self.is_list() && self.facts.census.get().is_none()
    }

    /// The memory that it would take on one rank.
    pub(crate) fn whole_bytes(&self) -> f64 {
        self.size().stored as f64 * self.entry_bytes()
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List)
    }

    /// The bytes that an entry takes in memory, at most.
    pub(super) fn entry_bytes(&self) -> f64 {
        entry_bytes(if self.is_list() { &self.shape } else { &[] }, self.dtype) as f64
    }

    pub(super) fn is_everywhere(&self, ranks: usize) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.is_everywhere(ranks))
    }

    /// The blocks of which a rank holds the first copy.
    pub(super) fn originals(&self, rank: usize) -> &[Block] {
        if self.layout.as_ref().is_some_and(|layout| layout.copy_offset(rank) > 0) { &[] } else { &self.blocks }
    }

    /// Equal for tensors whose values lie alike. A list has one only once it has been inspected for that.
    pub(super) fn pattern(&self) -> Option<Digest> {
        let of = |spread: Option<Digest>| digest(&(&self.shape, self.dtype as u8, &self.layout, spread));
        match &self.kind {
            Kind::Array => Some(*self.facts.pattern.get_or_init(|| of(None))),
            Kind::Tiles(tiles) => Some(*self.facts.pattern.get_or_init(|| of(Some(tiles.digest())))),
            Kind::List => self.facts.pattern.get().copied(),
        }
    }

    pub(super) fn kept_form(&self, wanted: &Wanted) -> Option<Self> {
        let forms = self.facts.forms.lock().unwrap_or_else(PoisonError::into_inner);
        forms
            .iter()
            .find(|(known, _, validity)| known == wanted && validity.holds())
            .map(|(_, form, _)| form.as_ref().unwrap_or(self).clone())
    }

    pub(super) fn keep_form(&self, wanted: Wanted, form: &Self, validity: Validity) {
        let mut forms = self.facts.forms.lock().unwrap_or_else(PoisonError::into_inner);
        let excess = (forms.len() + 1).saturating_sub(MOST_FORMS);
        forms.drain(..excess);
        forms.push((wanted, (!form.is_same(self)).then(|| form.clone()), validity));
    }

    /// Equal for a tensor and its clones, and alive as long as one of them is.
    pub(crate) fn identity(&self) -> Weak<Facts> {
        Arc::downgrade(&self.facts)
    }

    /// Whether the two are clones of one tensor.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.facts, &other.facts)
    }
}
