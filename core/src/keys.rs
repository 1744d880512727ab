//! Which of a keyed limit's states belongs to a key.

use core::num::NonZeroU64;

use crate::{Memory, Word};

/// A fixed-size table from the hash of a key to a place.
///
/// A place is never taken away, since routes remember it. Once the table is full, a new key shares
/// the place of an older one, which can only make both refuse early.
pub struct Keys<'a, M: Memory> {
    /// The hash that owns each place, or zero.
    owners: &'a [M::Narrow],
}

impl<'a, M: Memory> Keys<'a, M> {
    /// A table with a place for each word of `owners`, which start as zero.
    pub fn new(owners: &'a [M::Narrow]) -> Self {
        Self { owners }
    }

    /// The key's place, which it takes if it had none.
    pub fn claim(&self, hash: NonZeroU64) -> usize {
        self.probe(hash, |owner| {
            owner.change(|current| (current == 0).then_some(hash.get()));
            owner.get() == hash.get()
        })
    }

    /// The key's place, or the one that it would take now.
    pub fn find(&self, hash: NonZeroU64) -> usize {
        self.probe(hash, |owner| [0, hash.get()].contains(&owner.get()))
    }

    /// Whether the key has no place of its own, and can get none.
    pub fn is_full_for(&self, hash: NonZeroU64) -> bool {
        self.owners.get(self.find(hash)).is_none_or(|owner| ![0, hash.get()].contains(&owner.get()))
    }

    /// The places that keys have taken, each with its key's hash.
    pub fn claimed(&self) -> impl Iterator<Item = (usize, NonZeroU64)> + use<'a, M> {
        let owners = self.owners.iter().enumerate();
        owners.filter_map(|(place, owner)| Some((place, NonZeroU64::new(owner.get())?)))
    }

    fn probe(&self, hash: NonZeroU64, accept: impl Fn(&M::Narrow) -> bool) -> usize {
        let home = hash.get().checked_rem(self.owners.len() as u64).unwrap_or(0) as usize;
        let places = || self.owners.iter().enumerate();
        let mut from_home = places().skip(home).chain(places().take(home));
        from_home.find(|(_, owner)| accept(owner)).map_or(home, |(place, _)| place)
    }
}
