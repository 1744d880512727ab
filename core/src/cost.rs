//! What a route pays to one limit, and its admission there.

use core::num::{NonZeroU16, NonZeroU32};

use crate::kinds::{Ask, Bucket, Counter, Rule, with_counter};
use crate::meter::Spec;
use crate::sizing::Access;
use crate::time::Moment;
use crate::{Memory, Meter, Time};

/// What a route pays to one limit. Made by [`Meter::cost`].
#[derive(Clone, Copy)]
#[repr(C)] // What admission reads comes first, to share cache lines.
pub struct Cost<'a, M: Memory> {
    each: u32,
    flat: u32,
    /// The room under the policy's own size and reserve.
    usual_room: u32,
    /// How many items `each` pays for, if not one.
    per: Option<NonZeroU16>,
    pub(crate) access: Access,
    /// The rule, if it is a bucket that takes nothing but the usual steps.
    bucket: Option<Bucket<u64>>,
    pub(crate) meter: Meter<'a, M>,
}

impl<'a, M: Memory> Cost<'a, M> {
    #[inline(always)]
    pub(crate) const fn new(meter: Meter<'a, M>, each: u32, flat: u32) -> Self {
        let (access, Spec { sizing, rule, .. }) = (Access::USUAL, meter.spec);
        let bucket = if let Rule::Bucket(bucket) = rule { Some(bucket) } else { None };
        Self { each, flat, usual_room: sizing.room(access), per: None, access, bucket, meter }
    }

    pub(crate) fn urgent(self, urgent: bool) -> Self {
        self.with_access(Access { urgent, ..self.access })
    }

    /// For a request that the venue counts but never refuses: it is admitted when the limit is
    /// full, and may run it into debt, up to sixteen times its size.
    #[must_use]
    pub fn forced(self, forced: bool) -> Self {
        self.with_access(Access { forced, ..self.access })
    }

    fn with_access(self, access: Access) -> Self {
        Self { access, usual_room: self.meter.spec.sizing.room(access), ..self }
    }

    /// Makes `each` the cost of every `items` items. Any that are left over are free.
    #[must_use]
    pub fn per(self, items: u16) -> Self {
        let per = NonZeroU16::new(items).filter(|_| items > 1);
        Self { per, bucket: self.bucket.filter(|_| per.is_none()), ..self }
    }

    #[inline(always)]
    fn groups(&self, n: u32) -> u32 {
        self.per.map_or(n, |per| n / NonZeroU32::from(per))
    }

    #[inline(always)]
    pub(crate) fn units(&self, n: u32) -> u64 {
        self.ask(n).cost
    }

    /// What `n` items ask for. Its cost may exceed its room.
    #[inline(always)]
    pub(crate) fn ask(&self, n: u32) -> Ask {
        self.ask_for(self.groups(n))
    }

    #[inline(always)]
    fn ask_for(&self, groups: u32) -> Ask {
        let cost = u64::from(self.each) * u64::from(groups) + u64::from(self.flat);
        Ask { cost, room: self.meter.room(self.usual_room, self.access) }
    }

    /// What so many groups of items ask for, unless the limit is paused or too small for them.
    #[inline(always)]
    fn open_to(&self, groups: u32, now: u64) -> Option<Ask> {
        let ask = self.ask_for(groups);
        (!self.meter.is_paused(now) && ask.cost <= ask.room).then_some(ask)
    }

    /// The first time at which `ask` fits; on a leased limit, when to try next.
    pub(crate) fn fits_at(&self, ask: Ask, at: Moment) -> u64 {
        match self.meter.spec.is_leased {
            true => self.meter.leased_fits_at(ask, self.access, at),
            false => self.meter.fits_at(ask, at),
        }
    }

    #[inline(always)]
    fn fits(&self, counter: &impl Counter, groups: u32, at: Moment) -> bool {
        self.open_to(groups, at.now).is_some_and(|ask| counter.fits(self.meter.state, ask, at))
    }

    #[inline(always)]
    pub(crate) fn take(&self, counter: &impl Counter, groups: u32, at: Moment) -> Option<u64> {
        counter.take(self.meter.state, self.open_to(groups, at.now)?, at)
    }

    /// Admits to this limit alone. The smallest kind is compiled into the caller.
    #[inline(always)]
    pub(crate) fn take_alone(&self, n: u32, now: u64, time: impl Time) -> Option<u64> {
        match &self.bucket {
            Some(bucket) => self.take(bucket, n, Moment { now, utc_offset: 0 }),
            None => self.take_any(self.groups(n), Moment { now, utc_offset: time.utc_offset() }),
        }
    }

    #[inline(always)]
    pub(crate) fn fits_alone(&self, n: u32, at: Moment) -> bool {
        match &self.bucket {
            Some(bucket) => self.fits(bucket, n, at),
            None => self.fits_any(self.groups(n), at),
        }
    }

    #[inline(never)]
    fn fits_any(&self, groups: u32, at: Moment) -> bool {
        if self.meter.spec.is_leased {
            return self.open_to(groups, at.now).is_some_and(|it| self.fits_at(it, at) <= at.now);
        }
        with_counter!(&self.meter.spec.rule, counter => self.fits(counter, groups, at))
    }

    #[inline(always)]
    fn take_any(&self, groups: u32, at: Moment) -> Option<u64> {
        match (&self.meter.spec.rule, self.meter.spec.is_leased) {
            (rule, false) => with_counter!(rule, counter => self.take_apart(groups, at, counter)),
            (Rule::Log(log), true) => self.take_leased(groups, at, log),
            (Rule::Cap(cap), true) => self.take_leased(groups, at, cap),
            (_, true) => None, // A leased limit has no other rule.
        }
    }

    /// A function for each kind, so that none pays to save the registers of another.
    #[inline(never)]
    fn take_apart(&self, groups: u32, at: Moment, counter: &impl Counter) -> Option<u64> {
        self.take(counter, groups, at)
    }

    #[inline(never)]
    fn take_leased(&self, groups: u32, at: Moment, counter: &impl Counter) -> Option<u64> {
        let ask = self.open_to(groups, at.now)?;
        let receipt = self.meter.take_leased(counter, ask, self.access, at);
        if receipt.is_none() {
            self.meter.note_need(ask);
        }
        receipt
    }
}
