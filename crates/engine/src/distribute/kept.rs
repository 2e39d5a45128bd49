//! What was worked out for an operation, kept for when it comes again on the same patterns.
//!
//! Keys and sizes are the same on all ranks, so all find, miss and forget the same things without talking.

use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use hashbrown::HashMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::control::Validity;

/// A hash that is wide enough never to collide by chance.
pub type Digest = u128;

/// Without a memory limit, this is about the most that a rank keeps.
pub const MOST_BYTES: u64 = 2 << 30;
/// Each thing counts as this much more, which bounds their number.
const BYTES_OF_EACH: u64 = 64 << 10;

pub fn digest(value: &impl Hash) -> Digest {
    struct Wide(Xxh3Default);
    impl Hasher for Wide {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            self.0.digest()
        }
    }
    let mut hasher = Wide(Xxh3Default::new());
    value.hash(&mut hasher);
    hasher.0.digest128()
}

struct Item {
    value: Rc<dyn Any>,
    bytes: u64,
    /// The last call that used it.
    call: u64,
    validity: Validity,
}

#[derive(Default)]
pub struct Kept {
    items: HashMap<(TypeId, Digest), Item>,
    bytes: u64,
    call: u64,
}

impl Kept {
    pub fn start_call(&mut self) {
        self.call += 1;
    }

    pub fn find<T: Any>(&mut self, key: Option<Digest>) -> Option<Rc<T>> {
        let item = self.items.get_mut(&(TypeId::of::<T>(), key?)).filter(|item| item.validity.holds())?;
        item.call = self.call;
        item.value.clone().downcast().ok()
    }

    pub fn forget<T: Any>(&mut self, key: Option<Digest>) {
        self.bytes -= key.and_then(|key| self.items.remove(&(TypeId::of::<T>(), key))).map_or(0, |item| item.bytes);
    }

    /// Makes room by forgetting what has gone unused for longest. What this call has used stays, or else a program that
    /// needs more than `room` would lose each thing just before its next use.
    pub fn keep<T: Any>(&mut self, key: Option<Digest>, value: &Rc<T>, bytes: u64, room: u64, validity: Validity) {
        let bytes = bytes.saturating_add(BYTES_OF_EACH);
        self.forget::<T>(key);
        let Some(key) = key.filter(|_| bytes <= room) else { return };
        while self.bytes + bytes > room {
            let oldest = self.items.values().map(|item| item.call).min().filter(|&call| call < self.call);
            let Some(oldest) = oldest else { return };
            self.bytes -= self.items.extract_if(|_, item| item.call == oldest).map(|(_, item)| item.bytes).sum::<u64>();
        }
        self.bytes += bytes;
        self.items.insert((TypeId::of::<T>(), key), Item { value: value.clone(), bytes, call: self.call, validity });
    }
}
