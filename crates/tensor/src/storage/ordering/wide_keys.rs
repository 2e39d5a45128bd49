//! Makes sort keys for any modes, also where their indices need more than 64 bits.
//!
//! Leading modes are then replaced by the rank of their coordinates among the entries. Ranks sort alike and have at most
//! 32 bits, but finding them takes a sort of its own.

use std::borrow::Cow;
use std::ops::Range;

use goalc_base::Result;

use super::groups::Groups;
use super::keys::{Keys, Mode, ensure_countable};
use crate::storage::forms::indices::{Indices, bits_for};

impl<'a> Keys<'a> {
    /// The keys of `len` entries, with the first of the modes most significant.
    pub fn new(modes: &[Mode<'a>], len: usize) -> Result<Self> {
        ensure_countable(len)?;
        let fields = modes.iter().map(|&(indices, extent)| (Cow::Borrowed(indices), bits_for(extent))).collect();
        let mut keys = Self { fields, len };
        while keys.bits() > u64::BITS {
            let widths: Vec<u32> = keys.fields.iter().map(|field| field.1).collect();
            let fitting = (1..widths.len()).take_while(|&end| widths[..end].iter().sum::<u32>() <= u64::BITS).count();
            // If not even two fields fit, the wider has over 32 bits and its ranks have fewer.
            let wider = usize::from(widths[1] > widths[0]);
            keys.replace_by_rank(if fitting >= 2 { 0..fitting } else { wider..wider + 1 })?;
        }
        Ok(keys)
    }

    fn replace_by_rank(&mut self, fields: Range<usize>) -> Result<()> {
        let groups = Groups::of(&Self { fields: self.fields.drain(fields.clone()).collect(), len: self.len })?;
        self.fields.insert(fields.start, (Cow::Owned(Indices::U32(groups.numbers()?)), bits_for(groups.len() as u64)));
        Ok(())
    }
}
