//! The state of one limit, for all of its keys, in memory of its own.

use std::marker::PhantomData;
use std::num::NonZeroU64;

use memmap2::{MmapOptions, MmapRaw};
use siphasher::sip::SipHasher13;
use tickgate_core::{Atomic, Keys, Limit, Line, Local, Memory, Meter, State};

use crate::Error;

/// The two forms of a limiter: thread-safe ([`Atomic`]) and single-owner ([`Local`]).
pub trait Form: Memory + sealed::PlainWords {}

impl Form for Atomic {}
impl Form for Local {}

mod sealed {
    /// Words with interior mutability for which any bits are valid.
    pub trait PlainWords {}
    impl PlainWords for super::Atomic {}
    impl PlainWords for super::Local {}
}

/// Smaller tables are made resident at once, so that admission meets no page fault.
const RESIDENT_BYTES: usize = 128 << 10;

/// The mapping holds, in this order, a line for each place, a ring for each place, and the hash of
/// each key. Place 0 is the limit itself; a keyed limit has one more for each key.
pub(crate) struct Table<M: Form> {
    name: Box<str>,
    limit: Limit<'static>,
    keys: usize,
    marks: usize,
    map: MmapRaw,
    /// Makes the table as thread-safe as its words.
    words: PhantomData<Line<M>>,
}

impl<M: Form> Table<M> {
    /// `marks` is zero or a power of two.
    pub fn new(limit: Limit, keys: usize, marks: usize) -> Result<Self, Error> {
        limit.check().map_err(Error::of_limit(limit.name))?;
        let bytes = Self::owners_offset(keys, marks) + keys * size_of::<M::Narrow>();
        let mut options = MmapOptions::new();
        if bytes <= RESIDENT_BYTES {
            options.populate();
        }
        let map = options.len(bytes).no_reserve_swap().map_anon().map_err(Error::Memory)?.into();
        let (name, limit) = (limit.name.into(), Limit { name: "", ..limit });
        Ok(Self { name, limit, keys, marks, map, words: PhantomData })
    }

    /// An unused table like this one, with the same size, reserve and pause.
    pub fn sibling(&self) -> Result<Self, Error> {
        let sibling = Self::new(self.limit(), self.keys, self.marks)?;
        sibling.meter().follow(&self.meter());
        Ok(sibling)
    }

    pub fn limit(&self) -> Limit<'_> {
        Limit { name: &self.name, ..self.limit }
    }

    /// The limit itself. For a keyed limit, it carries only the size, reserve and pause.
    pub fn meter(&self) -> Meter<'_, M> {
        Meter::new(&self.limit(), self.state(0)).expect("the limit was checked in `new`")
    }

    /// The meter of `key`, which keeps its place from now on.
    pub fn claim(&self, key: &str) -> Meter<'_, M> {
        self.meter().with_state(self.state(1 + self.key_table().claim(hash(key))))
    }

    /// The meter of `key`, for looking only: a new key takes no place.
    pub fn find(&self, key: &str) -> Meter<'_, M> {
        self.meter().with_state(self.state(1 + self.key_table().find(hash(key))))
    }

    /// The meters of the keys that have been used.
    pub fn claimed(&self) -> impl Iterator<Item = Meter<'_, M>> {
        let meter = self.meter();
        self.key_table().claimed().map(move |place| meter.with_state(self.state(1 + place)))
    }

    /// The meter of every place, taken or not.
    pub fn meters(&self) -> impl Iterator<Item = Meter<'_, M>> {
        let meter = self.meter();
        (0..=self.keys).map(move |place| meter.with_state(self.state(place)))
    }

    fn rings_offset(keys: usize) -> usize {
        (keys + 1) * size_of::<Line<M>>()
    }

    fn owners_offset(keys: usize, marks: usize) -> usize {
        Self::rings_offset(keys) + (keys + 1) * marks * size_of::<M::Wide>()
    }

    fn state(&self, place: usize) -> State<'_, M> {
        // SAFETY: these are the first two parts of the layout.
        let (lines, rings): (&[Line<M>], &[M::Wide]) = unsafe {
            let rings = self.part(Self::rings_offset(self.keys), (self.keys + 1) * self.marks);
            (self.part(0, self.keys + 1), rings)
        };
        State::new(&lines[place], &rings[place * self.marks..][..self.marks])
    }

    fn key_table(&self) -> Keys<'_, M> {
        // SAFETY: this is the last part of the layout.
        Keys::new(unsafe { self.part(Self::owners_offset(self.keys, self.marks), self.keys) })
    }

    /// # Safety
    /// The layout must have `len` values of `T` at `offset`.
    unsafe fn part<T>(&self, offset: usize, len: usize) -> &[T] {
        // SAFETY: the mapping lives as long as `self` and starts on a page. Each part is aligned,
        // as none follows one of smaller values, and is made of `PlainWords`.
        unsafe { std::slice::from_raw_parts(self.map.as_mut_ptr().add(offset).cast(), len) }
    }
}

/// The same in every process and release. Keys that collide share a budget, which is safe.
fn hash(key: &str) -> NonZeroU64 {
    NonZeroU64::new(SipHasher13::new().hash(key.as_bytes())).unwrap_or(NonZeroU64::MIN)
}
