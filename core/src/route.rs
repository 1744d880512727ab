//! Admission: a request is charged to all of its limits, or to none.

use core::time::Duration;

use heapless::Vec;

use crate::kinds::{Ask, Refund, Rule};
use crate::time::{END_OF_TIME, Moment, NEVER};
use crate::{Cost, LimitError, Memory, Meter, Permit, Refusal, Time};

/// The most limits that one route can charge.
pub const MAX_COSTS: usize = 8;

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
            *cost = cost.urgent(urgent);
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
            let fits_at = cost.fits_at(Ask { cost: units.min(room), room }, at);
            let paused_until = cost.meter.paused_until();
            let ready = if now > END_OF_TIME { NEVER } else { fits_at.max(paused_until) };
            if ready > latest.0 {
                latest = (ready, Some(cost.meter.name()));
            }
        }
        if let Some(meter) = self.meters().find(|meter| meter.lacks_lease(now)) {
            return Err(Refusal::NoLease { limit: meter.name() });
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
                self.ask_for_leases(n, at);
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

    /// Asking for all that are short at once saves a round for each.
    #[inline(always)]
    fn ask_for_leases(&self, n: u32, at: Moment) {
        for cost in self.costs.iter().filter(|cost| cost.meter.spec.is_leased) {
            cost.fits_alone(n, at);
        }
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
