//! Brings each rank the tiles that it reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::DType;
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::dense::row_major;
use goalc_tensor::storage::tiles::{TileMap, Tiled};

use super::{Group, Tiles};
use crate::distribute::block::Block;
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::manifest::distance;
use crate::distribute::transfer::{Flow, Manifest, Parcel, Transfer};
use crate::distribute::value::Distributed;

/// Tiles with the same readers share a parcel, which is packed once and can be relayed. If that gives an owner more than
/// so many parcels for each reader, each reader gets one of its own instead.
const MOST_PARCELS_FOR_EACH: usize = 2;

/// The tiles of each parcel, by its owner and its readers.
pub type Contents = BTreeMap<(usize, Vec<usize>), Vec<u32>>;

/// A transfer of tiles.
pub struct Shipping {
    pub transfer: Transfer,
    /// The tiles that this rank sends, parcel after parcel.
    pub sent: TileMap,
    /// Those of each parcel that it reads.
    pub coming: Vec<Vec<u32>>,
}

pub struct Fetch {
    shipping: Shipping,
    /// This rank's own tiles that are copied in front of those that come.
    own: TileMap,
    all: Arc<TileMap>,
}

/// Whether any tile that a rank reads is another's.
pub fn reads_foreign(tiles: &Tiles, readers: &[Group], rank: usize) -> bool {
    readers.iter().zip(&tiles.owners).any(|(group, &owner)| owner as usize != rank && group.contains(&(rank as u32)))
}

/// Writes the tiles of a map from a rank's block, which it may lack, each with its last index fastest.
pub fn read_tiles<T: Scalar>(block: Option<&Block>, map: &TileMap, out: &mut [T]) -> Result<()> {
    let Some(Block { origin, tensor }) = block else {
        out.fill(T::ZERO);
        return Ok(());
    };
    tensor.read_tiles(origin, map, &row_major(map.order()), out)
}

impl Ranks {
    pub(super) fn ship(&mut self, flow: Flow, tiles: &Tiles, dtype: DType, contents: &Contents) -> Result<Shipping> {
        let (rank, size, mut lists) = (self.rank(), self.size(), Vec::from_iter(contents));
        lists.sort_by_key(|((owner, readers), _)| {
            (*owner, readers.iter().map(|&reader| distance(*owner, reader, size)).min())
        });
        let parcel = |number: usize| {
            let ((owner, readers), list) = &lists[number];
            let bytes = list.iter().map(|&tile| tiles.volume(tile as usize)).sum::<u64>() * dtype.size() as u64;
            Parcel { owner: *owner, stage: 0, operand: 0, number, bytes, entries: 0, readers: readers.clone() }
        };
        let manifest = Manifest::new((0..lists.len()).map(parcel).collect(), true);
        let sent = tiles.map.subset(manifest.sent_by(rank).flat_map(|parcel| lists[parcel.number].1).copied())?;
        let [_, read] = manifest.volumes(size);
        let transfer = self.compile(flow, manifest, read.into_iter().max().unwrap_or(0))?;
        let coming = transfer.coming.iter().map(|parcel| lists[parcel.number].1.clone()).collect();
        Ok(Shipping { transfer, sent, coming })
    }

    /// Plans to bring each tile to its readers. Unless `with_own`, this rank's result has only other ranks' tiles.
    pub(super) fn plan_fetch(
        &mut self,
        tiles: &Tiles,
        dtype: DType,
        readers: &[Group],
        with_own: bool,
    ) -> Result<Fetch> {
        let mut shared = Contents::new();
        for (tile, (group, &owner)) in (0..).zip(readers.iter().zip(&tiles.owners)) {
            let mut others =
                Vec::from_iter(group.iter().filter(|&&reader| reader != owner).map(|&reader| reader as usize));
            others.sort_unstable();
            if !others.is_empty() {
                shared.entry((owner as usize, others)).or_default().push(tile);
            }
        }
        let mut contents = Contents::new();
        for of_owner in Vec::from_iter(shared).chunk_by(|a, b| a.0.0 == b.0.0) {
            let mut separate = Contents::new();
            for ((owner, group), list) in of_owner {
                group.iter().for_each(|&reader| separate.entry((*owner, vec![reader])).or_default().extend(list));
            }
            match of_owner.len() > MOST_PARCELS_FOR_EACH * separate.len() {
                true => contents.append(&mut separate),
                false => contents.extend(of_owner.iter().cloned()),
            }
        }
        let (shipping, rank) = (self.ship(Flow::Redistribute, tiles, dtype, &contents)?, self.rank());
        let own = Vec::from_iter(
            tiles.owned_by(rank).filter(|&tile| with_own && readers[tile as usize].contains(&(rank as u32))),
        );
        let all = Arc::new(tiles.map.subset(own.iter().chain(shipping.coming.iter().flatten()).copied())?);
        Ok(Fetch { shipping, own: tiles.map.subset(own)?, all })
    }

    /// None if this rank gets no tile, or has failed.
    pub(super) fn fetch_tiles(&mut self, value: &Distributed, fetch: &Fetch) -> Result<Option<Tiled>> {
        let Fetch { shipping: Shipping { transfer, sent, .. }, own, all } = fetch;
        let (lengths, block) = ([sent, own, all].map(|map| map.stored() as usize), value.blocks.first());
        let values = with_type!(value.dtype, T => {
            self.fetch::<T>(transfer, lengths, |out| read_tiles(block, sent, out), |out| read_tiles(block, own, out))?.map(T::wrap)
        });
        let values = values.filter(|_| all.len() > 0);
        Ok(self
            .control
            .attempt(|| values.map(|values| Tiled::new(all.clone(), row_major(all.order()), values)).transpose())
            .flatten())
    }
}
