//! Admission: a request is charged to all of its limits, or to none.

use core::num::NonZeroU16;
use core::time::Duration;

use heapless::Vec;

use crate::kinds::{Ask, Counter, Refund, Rule, with_counter};
use crate::sizing::Access;
use crate::time::{END_OF_TIME, Moment, NEVER};
use crate::{LimitError, Memory, Meter, Permit, Refusal, Time, Word};

/// The most limits that one route can charge.
pub const MAX_COSTS: usize = 8;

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
    access: Access,
    pub(crate) meter: Meter<'a, M>,
}

impl<'a, M: Memory> Cost<'a, M> {
    #[inline(always)]
    pub(crate) const fn new(meter: Meter<'a, M>, each: u32, flat: u32) -> Self {
        let access = Access { urgent: false, forced: false };
        Self { each, flat, usual_room: meter.spec.sizing.room(access), per: None, access, meter }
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
        Self { per: NonZeroU16::new(items).filter(|_| items > 1), ..self }
    }

    #[inline(always)]
    pub(crate) fn units(&self, n: u32) -> u64 {
        let n = self.per.map_or(n, |per| n / u32::from(per.get()));
        u64::from(self.each) * u64::from(n) + u64::from(self.flat)
    }

    /// What `n` items ask for. Its cost may exceed its room.
    #[inline(always)]
    pub(crate) fn ask(&self, n: u32) -> Ask {
        Ask { cost: self.units(n), room: self.meter.room(self.usual_room, self.access) }
    }

    /// What `n` items ask for, unless the limit is paused or too small for them.
    #[inline(always)]
    fn open_to(&self, n: u32, now: u64) -> Option<Ask> {
        let ask = self.ask(n);
        (!self.meter.is_paused(now) && ask.cost <= ask.room).then_some(ask)
    }

    #[inline(always)]
    fn fits(&self, counter: &impl Counter, n: u32, at: Moment) -> bool {
        self.open_to(n, at.now).is_some_and(|ask| counter.fits(self.meter.state, ask, at))
    }

    #[inline(always)]
    pub(crate) fn take(&self, counter: &impl Counter, n: u32, at: Moment) -> Option<u64> {
        counter.take(self.meter.state, self.open_to(n, at.now)?, at)
    }

    /// Admits to this limit alone. The smallest kind is compiled into the caller.
    #[inline(always)]
    pub(crate) fn take_alone(&self, n: u32, now: u64, time: impl Time) -> Option<u64> {
        match &self.meter.spec.rule {
            Rule::Bucket(bucket) => self.take(bucket, n, Moment { now, utc_offset: 0 }),
            _ => self.take_any(n, Moment { now, utc_offset: time.utc_offset() }),
        }
    }

    #[inline(always)]
    fn fits_alone(&self, n: u32, at: Moment) -> bool {
        match &self.meter.spec.rule {
            Rule::Bucket(bucket) => self.fits(bucket, n, at),
            _ => self.fits_any(n, at),
        }
    }

    #[inline(never)]
    fn fits_any(&self, n: u32, at: Moment) -> bool {
        with_counter!(&self.meter.spec.rule, counter => self.fits(counter, n, at))
    }

    #[inline(always)]
    fn take_any(&self, n: u32, at: Moment) -> Option<u64> {
        with_counter!(&self.meter.spec.rule, counter => self.take_apart(n, at, counter))
    }

    /// A function for each kind, so that none pays to save the registers of another.
    #[inline(never)]
    fn take_apart(&self, n: u32, at: Moment, counter: &impl Counter) -> Option<u64> {
        self.take(counter, n, at)
    }
}

/// A kind of request, with its cost on each limit. Build it once and use it many times.
///
/// `n` is the number of items in a request, such as the orders in a batch.
#[derive(Clone)]
pub struct Route<'a, M: Memory> {
    pub(crate) costs: Vec<Cost<'a, M>, MAX_COSTS>,
}

impl<'a, M: Memory> Route<'a, M> {
    /// A route that pays all of `costs`.
    pub fn new(costs: impl IntoIterator<Item = Cost<'a, M>>) -> Result<Self, LimitError> {
        let mut route = Self { costs: Vec::new() };
        for cost in costs {
            let line = cost.meter.state.line;
            if route.costs.iter().any(|other| core::ptr::eq(other.meter.state.line, line)) {
                return Err(LimitError::Repeated);
            }
            route.costs.push(cost).map_err(|_| LimitError::Costs)?;
        }
        // With one order for all routes, racing requests meet at their first common limit and the
        // loser has nothing to undo. Logs go last, since they are the slowest to refund.
        route.costs.sort_unstable_by_key(|cost| {
            (matches!(cost.meter.spec.rule, Rule::Log(_) | Rule::Anchored(_)), cost.meter.name())
        });
        if route.costs.is_empty() { Err(LimitError::Costs) } else { Ok(route) }
    }

    /// Lets the route spend reserves, or stops it.
    #[must_use]
    pub fn urgent(mut self, urgent: bool) -> Self {
        for cost in &mut self.costs {
            *cost = cost.with_access(Access { urgent, ..cost.access });
        }
        self
    }

    /// Whether the route may spend reserves.
    pub fn is_urgent(&self) -> bool {
        self.costs.iter().any(|cost| cost.access.urgent)
    }

    /// The limits that it charges.
    pub fn meters(&self) -> impl Iterator<Item = &Meter<'a, M>> {
        self.costs.iter().map(|cost| &cost.meter)
    }

    /// Frees the cap slots of a request of `n` items, without its permit.
    pub fn release(&self, n: u32, time: impl Time) {
        for cost in &self.costs {
            let _ = cost.meter.release(cost.units(n) as u32, time); // Other kinds hold no slots.
        }
    }

    /// Each limit, and the parts that a request of `n` items costs there.
    pub fn costs(&self, n: u32) -> impl Iterator<Item = (&Meter<'a, M>, u64)> {
        self.costs.iter().map(move |cost| (&cost.meter, cost.units(n)))
    }

    /// Admits the request if it fits: the fastest form, with no receipt and no reason.
    #[inline(always)]
    #[must_use = "the request may be sent only if this is true"]
    pub fn allow(&self, n: u32, time: impl Time) -> bool {
        let now = time.now();
        match &*self.costs {
            [only] => only.take_alone(n, now, time).is_some(),
            _ => {
                let at = Moment { now, utc_offset: time.utc_offset() };
                self.take_all(n, at, &mut [0; MAX_COSTS]).is_ok()
            }
        }
    }

    /// Admits the request if it fits, or says why not.
    #[inline(always)]
    pub fn try_acquire(&self, n: u32, time: impl Time) -> Result<Permit<'_, M>, Refusal<'a>> {
        let now = time.now();
        let at = || Moment { now, utc_offset: time.utc_offset() };
        let mut receipts = [0; MAX_COSTS];
        let taken = match &*self.costs {
            [only] => only.take_alone(n, now, time).map(|taken| receipts[0] = taken).ok_or(only),
            _ => self.take_all(n, at(), &mut receipts),
        };
        match taken {
            Ok(()) => Ok(Permit::new(self, n, now, receipts)),
            Err(refuser) => Err(self.explain(refuser, n, at())),
        }
    }

    /// Says whether the request would be admitted, and if not, why. Charges nothing.
    pub fn check(&self, n: u32, time: impl Time) -> Result<(), Refusal<'a>> {
        let now = time.now();
        let at = Moment::read(Moment { now, utc_offset: time.utc_offset() });
        self.check_size(n)?;
        let mut latest = (at.now, None);
        for cost in &self.costs {
            let Ask { cost: units, room } = cost.ask(n);
            let fits_at = cost.meter.fits_at(Ask { cost: units.min(room), room }, at);
            let paused_until = cost.meter.state.line.paused_until.get();
            let ready = if now > END_OF_TIME { NEVER } else { fits_at.max(paused_until) };
            if ready > latest.0 {
                latest = (ready, Some(cost.meter.name()));
            }
        }
        match latest {
            (ready, Some(limit)) => Err(Refusal::Later { limit, wait: at.until(ready) }),
            (_, None) => Ok(()),
        }
    }

    /// Fails with [`Refusal::NeverFits`] if no wait would let the request through.
    #[inline]
    pub fn check_size(&self, n: u32) -> Result<(), Refusal<'a>> {
        self.costs.iter().try_for_each(|cost| match cost.ask(n) {
            Ask { cost: units, room } if units <= room => Ok(()),
            Ask { cost: units, room } => {
                let [units, room] = [units, room].map(|parts| cost.meter.in_units(parts));
                Err(Refusal::NeverFits { limit: cost.meter.name(), cost: units, room })
            }
        })
    }

    #[inline(never)]
    fn take_all(
        &self,
        n: u32,
        at: Moment,
        receipts: &mut [u64; MAX_COSTS],
    ) -> Result<(), &Cost<'a, M>> {
        // Looking first means that only a lost race leaves anything to undo.
        for cost in self.costs.iter().skip(1) {
            if !cost.fits_alone(n, at) {
                return Err(cost);
            }
        }
        for (done, cost) in self.costs.iter().enumerate() {
            let taken = cost.take_alone(n, at.now, at);
            match (taken, receipts.get_mut(done)) {
                (Some(taken), Some(receipt)) => *receipt = taken,
                _ => {
                    self.undo(done, n, at, receipts);
                    return Err(cost);
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn undo(&self, done: usize, n: u32, at: Moment, receipts: &[u64; MAX_COSTS]) {
        for (cost, &receipt) in self.costs.iter().zip(receipts).take(done) {
            let units = cost.units(n);
            cost.meter.refund(Refund { units, held: units, admitted_at: at.now, receipt }, at);
        }
    }

    /// If `refuser` has room again already, the request lost a race and can be retried at once.
    #[cold]
    fn explain(&self, refuser: &Cost<'a, M>, n: u32, at: Moment) -> Refusal<'a> {
        let raced = Refusal::Later { limit: refuser.meter.name(), wait: Some(Duration::ZERO) };
        self.check(n, at).err().unwrap_or(raced)
    }
}
