//! Adds the ranks' terms of each tile at its owner.

use std::sync::Arc;

use goalc_base::Result;
use goalc_tensor::DType;
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::dense::row_major;
use goalc_tensor::storage::tiles::{TileMap, Tiled};
use hashbrown::HashMap;

use super::fetch::{Contents, Shipping, read_tiles};
use super::{Group, Tiles};
use crate::distribute::block::Block;
use crate::distribute::canvas;
use crate::distribute::ranks::Ranks;
use crate::distribute::transfer::{Flow, Parcel, Reader};

pub struct Collection {
    pub tiles: Arc<Tiles>,
    shipping: Shipping,
    owned: Arc<TileMap>,
    places: Places,
}

/// By the number of each parcel that comes, where its tiles lie among the owned ones.
type Places = HashMap<usize, Vec<std::ops::Range<usize>>>;

struct Adder<'a, T> {
    places: &'a Places,
    total: &'a mut [T],
}

impl<T: Scalar> Reader for Adder<'_, T> {
    fn read(&mut self, parcel: &Parcel, bytes: &[u8]) -> Result<()> {
        let terms = canvas::elements::<T>(bytes);
        let mut rest = &terms[..];
        for place in &self.places[&parcel.number] {
            let terms = rest.split_off(..place.len()).unwrap_or_default();
            self.total[place.clone()].iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
        }
        Ok(())
    }

    fn end_stage(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Ranks {
    /// `holders` are the ranks that have a term of each tile.
    pub(super) fn plan_collection(&mut self, tiles: Arc<Tiles>, dtype: DType, holders: &[Group]) -> Result<Collection> {
        let mut contents = Contents::new();
        for (tile, (group, &owner)) in (0..).zip(holders.iter().zip(&tiles.owners)) {
            let others = group.iter().filter(|&&holder| holder != owner);
            others.for_each(|&holder| contents.entry((holder as usize, vec![owner as usize])).or_default().push(tile));
        }
        let shipping = self.ship(Flow::Sum, &tiles, dtype, &contents)?;
        let (mut spans, mut end) = (HashMap::new(), 0);
        for tile in tiles.owned_by(self.rank()) {
            spans.insert(tile, end..end + tiles.volume(tile as usize) as usize);
            end = spans[&tile].end;
        }
        let places = |(parcel, list): (&Parcel, &Vec<u32>)| {
            (parcel.number, list.iter().map(|tile| spans[tile].clone()).collect())
        };
        let places = shipping.transfer.coming.iter().zip(&shipping.coming).map(places).collect();
        Ok(Collection { owned: Arc::new(tiles.map.subset(tiles.owned_by(self.rank()))?), tiles, shipping, places })
    }

    /// This rank's block of the sum, given its terms. Those that `are_tiles` of the map already are not copied needlessly.
    pub(super) fn collect(
        &mut self,
        collection: &Collection,
        dtype: DType,
        terms: Option<Block>,
        are_tiles: bool,
    ) -> Result<Option<Block>> {
        let Collection { shipping: Shipping { transfer, sent, coming }, owned, .. } = collection;
        if are_tiles && sent.len() == 0 && coming.is_empty() {
            self.control.confirm()?;
            return self.transfer(transfer, None).map(|()| terms);
        }
        let values = with_type!(dtype, T => {
            let (outbox, span) = (&mut self.outbox, self.control.trace.span("pack"));
            let mut total = self.control.attempt(|| {
                Self::empty_outbox(outbox, sent.stored() as usize * size_of::<T>())?;
                read_tiles::<T>(terms.as_ref(), sent, canvas::extended(outbox, sent.stored() as usize))?;
                let mut total = Tiled::allocate::<T>(owned, None)?;
                read_tiles(terms.as_ref(), owned, &mut total).map(|()| total)
            });
            drop(span);
            terms.into_iter().for_each(|block| self.recycle(block.tensor));
            self.control.confirm()?;
            let mut adder = total.as_mut().map(|total| Adder { places: &collection.places, total });
            self.transfer(transfer, adder.as_mut().map(|adder| adder as &mut dyn Reader))?;
            total.filter(|_| owned.len() > 0).map(T::wrap)
        });
        let block = |values| {
            Tiled::new(owned.clone(), row_major(owned.order()), values).map(|own| Block::whole(own.into_tensor()))
        };
        Ok(self.control.attempt(|| values.map(block).transpose()).flatten())
    }
}
