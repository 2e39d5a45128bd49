//! The table of a schedule's layouts, and all questions about regions that need it.
//!
//! A region names its layout by number, which keeps it small and `Copy`. Contiguous regions have none, and each query
//! answers for them without looking here.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{Axis, BufferId, Layout, LayoutId, Region};
use crate::blocks::{Block, BlockMap, Fallible, join};

/// No block reaches further, so that sums of addresses cannot overflow. A region that does is out of bounds anyway.
const LAST_ADDRESS: u64 = 1 << 60;

/// Simplified layouts, each of them once. Clones share them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<Layout>>", into = "Vec<Arc<Layout>>")]
pub struct Layouts(Option<Arc<Table>>);

#[derive(Debug, Clone, Default)]
struct Table {
    all: Vec<Arc<Layout>>,
    ids: HashMap<Arc<Layout>, LayoutId>,
}

impl Table {
    fn push(&mut self, layout: Arc<Layout>) -> LayoutId {
        let id = LayoutId(NonZeroU32::MIN.saturating_add(self.all.len() as u32));
        self.all.push(layout.clone());
        self.ids.insert(layout, id);
        id
    }
}

impl From<Vec<Arc<Layout>>> for Layouts {
    fn from(all: Vec<Arc<Layout>>) -> Self {
        let mut layouts = Self::default();
        all.into_iter().for_each(|layout| _ = layouts.table().push(layout));
        layouts
    }
}

impl From<Layouts> for Vec<Arc<Layout>> {
    fn from(layouts: Layouts) -> Self {
        layouts.all().to_vec()
    }
}

impl Layouts {
    pub(super) fn all(&self) -> &[Arc<Layout>] {
        self.0.as_ref().map_or(&[], |table| &table.all)
    }

    fn table(&mut self) -> &mut Table {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn intern(&mut self, layout: Arc<Layout>) -> LayoutId {
        let known = self.0.as_ref().and_then(|table| table.ids.get(&layout).copied());
        known.unwrap_or_else(|| self.table().push(layout))
    }

    /// A region's layout, unless it is contiguous.
    #[inline]
    pub fn get(&self, region: Region) -> Option<&Arc<Layout>> {
        region.layout.map(|id| &self.all()[id.index()])
    }

    /// Whether a region that comes from outside refers to positions of a layout that is here.
    pub(super) fn has(&self, region: Region) -> bool {
        region.layout.is_none_or(|id| self.all().get(id.index()).is_some_and(|layout| region.end <= layout.len()))
    }

    /// The region of all elements of a layout.
    pub fn region(&mut self, buffer: BufferId, layout: &Layout) -> Region {
        if layout.is_empty() {
            return buffer.region(0..0);
        }
        let layout = layout.simplified();
        let len = layout.len();
        if layout.is_contiguous() {
            return buffer.region(layout.start..layout.start + len);
        }
        Region { buffer, layout: Some(self.intern(Arc::new(layout))), start: 0, end: len }
    }

    /// The elements of `buffer` at a block's values, in the order of its keys.
    pub(crate) fn region_of_values(&mut self, buffer: BufferId, block: &Block) -> Region {
        let mut layout = Layout { start: block.value as u64, axes: Vec::new() };
        for axis in block.axes() {
            let (count, stride) = (axis.count as u64, axis.value.unsigned_abs());
            if axis.value >= 0 {
                layout.axes.push(Axis::Strided { count, stride });
            } else {
                layout.start -= (count - 1) * stride;
                layout.axes.push(Axis::Listed((0..count).rev().map(|index| index * stride).collect()));
            }
        }
        self.region(buffer, &layout)
    }

    /// A region of another table, as one of this.
    #[inline]
    pub fn adopt(&mut self, other: &Self, region: Region) -> Region {
        Region { layout: other.get(region).map(|layout| self.intern(layout.clone())), ..region }
    }

    /// Moves a region along with the element at address `from`, which comes to lie where the contiguous `to` starts.
    pub fn moved(&mut self, region: Region, from: u64, to: Region) -> Region {
        match self.get(region) {
            None => to.slice(region.start - from..region.end - from),
            Some(layout) => {
                let layout = Layout { start: layout.start - from + to.start, axes: layout.axes.clone() };
                Region { buffer: to.buffer, layout: Some(self.intern(Arc::new(layout))), ..region }
            }
        }
    }

    /// A contiguous region that holds this one, and all others of its layout.
    #[inline]
    pub fn hull(&self, region: Region) -> Region {
        self.get(region).map_or(region, |layout| region.buffer.region(layout.hull()))
    }

    /// The address of a region's element.
    pub fn address(&self, region: Region, position: u64) -> u64 {
        self.get(region).map_or(region.start + position, |layout| layout.address(region.start + position))
    }

    /// Pairs a region's positions, from 0 on, with its addresses.
    #[inline]
    pub(crate) fn blocks(&self, region: Region) -> Fallible<SmallVec<[Block; 1]>> {
        let Range { start, end } = region.start.min(LAST_ADDRESS)..region.end.min(LAST_ADDRESS);
        match self.get(region) {
            _ if start == end => Ok(SmallVec::new()),
            None => Ok(smallvec![Block::run(0..(end - start) as i64, start as i64)]),
            Some(layout) => layout.blocks(start..end),
        }
    }

    /// Visits a region's addresses as sets, which may overlap if it names an element twice.
    #[inline]
    pub(crate) fn for_each_set(&self, region: Region, mut visit: impl FnMut(Block) -> Fallible<()>) -> Fallible<()> {
        self.blocks(region)?.iter().try_for_each(|block| visit(block.inverse().keys()))
    }

    /// Whether two regions share an element. Those that are too irregular to tell are taken to.
    #[inline]
    pub fn overlap(&self, a: Region, b: Region) -> bool {
        let (hull_a, hull_b) = (self.hull(a), self.hull(b));
        let hulls_overlap = a.buffer == b.buffer && hull_a.start < hull_b.end && hull_b.start < hull_a.end;
        hulls_overlap && (a.is_contiguous() && b.is_contiguous() || self.share_address(a, b).unwrap_or(true))
    }

    fn share_address(&self, a: Region, b: Region) -> Fallible<bool> {
        let mut addresses = BlockMap::default();
        self.for_each_set(a, |set| addresses.insert(set, ()))?;
        let mut is_shared = false;
        self.for_each_set(b, |set| addresses.meets(&set).map(|meets| is_shared |= meets))?;
        Ok(is_shared)
    }

    /// Whether two regions have the same elements in the same order, however they were written.
    pub fn are_same(&self, a: Region, b: Region) -> bool {
        if a == b || a.is_contiguous() && b.is_contiguous() || a.buffer != b.buffer || a.len() != b.len() {
            return a == b;
        }
        let labelled = |region| Ok(Vec::from_iter(self.blocks(region)?.into_iter().map(|block| (block, ()))));
        let mut is_same = true;
        let compared = labelled(a).and_then(|left| {
            join(&left, &labelled(b)?, |overlap, (), ()| is_same &= overlap.left_to_right().shift() == Some(0))
        });
        compared.is_ok() && is_same
    }

    /// An address that a region names twice, if there is one.
    pub(crate) fn repeated_address(&self, region: Region) -> Fallible<Option<u64>> {
        if region.is_contiguous() {
            return Ok(None);
        }
        let mut seen = BlockMap::default();
        for block in self.blocks(region)? {
            if block.axes().any(|axis| axis.value == 0) {
                return Ok(Some(block.value as u64));
            }
            for part in block.inverse().into_nested()? {
                let mut repeated = None;
                seen.find(&part, |overlap, ()| repeated = Some(overlap.left().key as u64))?;
                if repeated.is_some() {
                    return Ok(repeated);
                }
                seen.insert(part.keys(), ())?;
            }
        }
        Ok(None)
    }
}
