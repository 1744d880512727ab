//! The receipt for one admission.

use crate::kinds::Refund;
use crate::time::Moment;
use crate::{Cost, MAX_COSTS, Memory, Route, Time};

/// The receipt for one admission. Dropping it changes nothing: the request stays charged.
///
/// It tracks what it still holds on each limit, so nothing can go back twice. A refund goes to the
/// window that was charged, or nowhere.
pub struct Permit<'r, M: Memory> {
    route: &'r Route<'r, M>,
    admitted_at: u64,
    n: u32,
    /// How many of the `n` items have not been refunded.
    items: u32,
    /// For each of the route's costs: what its kind noted, and the units given back so far.
    receipts: [u64; MAX_COSTS],
    returned: [u32; MAX_COSTS],
}

impl<'r, M: Memory> Permit<'r, M> {
    #[inline(always)]
    pub(crate) fn new(
        route: &'r Route<'r, M>,
        n: u32,
        admitted_at: u64,
        receipts: [u64; MAX_COSTS],
    ) -> Self {
        Self { route, admitted_at, n, items: n, receipts, returned: [0; MAX_COSTS] }
    }

    /// When the request was admitted.
    pub fn admitted_at(&self) -> u64 {
        self.admitted_at
    }

    /// The request was never sent: its whole cost goes back.
    pub fn cancel(&mut self, time: impl Time) {
        self.give_back(time, |_| u64::MAX);
    }

    /// `n` of the request's items were left out: their cost goes back, and any flat cost stays.
    pub fn refund(&mut self, n: u32, time: impl Time) {
        let n = n.min(self.items);
        self.items -= n;
        self.give_back(time, |cost| u64::from(cost.each) * u64::from(n));
    }

    /// The request cost less on one limit: `units` go back there. Returns `false` if the route
    /// does not charge that limit.
    #[must_use]
    pub fn refund_to(&mut self, limit: &str, units: u32, time: impl Time) -> bool {
        self.give_back(time, |cost| if cost.meter.name() == limit { units.into() } else { 0 });
        self.route.costs(0).any(|(name, _)| name == limit)
    }

    /// Gives back `slots` on each cap, or all that the permit holds.
    pub fn release(&mut self, slots: Option<u32>, time: impl Time) {
        let slots = slots.map_or(u64::MAX, u64::from);
        self.give_back(time, |cost| if cost.meter.spec.is_cap { slots } else { 0 });
    }

    fn give_back(&mut self, time: impl Time, wanted: impl Fn(&Cost<M>) -> u64) {
        let (at, admitted_at) = (Moment::read(time), self.admitted_at);
        let records = self.receipts.iter().zip(&mut self.returned);
        for (cost, (&receipt, returned)) in self.route.costs.iter().zip(records) {
            let held = cost.units(self.n) - u64::from(*returned);
            let units = wanted(cost).min(held);
            *returned += units as u32;
            cost.meter.refund(Refund { units, held, admitted_at, receipt }, at);
        }
    }
}
