//! A cap whose slots are held until they are released.

use super::{Ask, Counter, Refund};
use crate::time::{Moment, NEVER};
use crate::{Memory, State, Word};

#[derive(Clone, Copy)]
pub(crate) struct Cap;

/// The wide word: `generation:32 | held:32`. Clearing starts a new generation, in which the
/// permits of the old one free nothing.
#[derive(Clone, Copy)]
struct Slots {
    held: u32,
    generation: u32,
}

impl Slots {
    #[inline(always)]
    fn from_bits(bits: u128) -> Self {
        Self { held: bits as u32, generation: (bits >> 32) as u32 }
    }

    /// Applies `change` in one step unless it declines, and returns the slots as they were.
    #[inline(always)]
    fn change<M: Memory>(state: State<M>, change: impl Fn(Self) -> Option<Self>) -> Option<Self> {
        let bits = |slots: Self| u128::from(slots.generation) << 32 | u128::from(slots.held);
        state.line.wide.change(|word| change(Self::from_bits(word)).map(bits)).map(Self::from_bits)
    }

    #[inline(always)]
    fn plus(self, units: u64) -> Self {
        Self { held: self.held.saturating_add(units as u32), ..self }
    }

    fn minus(self, units: u64) -> Self {
        Self { held: self.held.saturating_sub(units as u32), ..self }
    }
}

impl Counter for Cap {
    /// The receipt is the generation.
    #[inline(always)]
    fn take<M: Memory>(&self, state: State<M>, ask: Ask, _at: Moment) -> Option<u64> {
        let fits = |slots: Slots| u64::from(slots.held) + ask.cost <= ask.room;
        Slots::change(state, |slots| fits(slots).then(|| slots.plus(ask.cost)))
            .map(|slots| slots.generation.into())
    }

    fn fits_at<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> u64 {
        if self.fits(state, ask, at) { 0 } else { NEVER }
    }

    #[inline(always)]
    fn used<M: Memory>(&self, state: State<M>, _at: Moment) -> u64 {
        Slots::from_bits(state.line.wide.get()).held.into()
    }

    fn charge<M: Memory>(&self, state: State<M>, ask: Ask, _at: Moment) {
        Slots::change(state, |slots| Some(slots.plus(ask.cost)));
    }

    fn refund<M: Memory>(&self, state: State<M>, refund: Refund, _at: Moment) {
        Slots::change(state, |slots| {
            (u64::from(slots.generation) == refund.receipt).then(|| slots.minus(refund.units))
        });
    }

    fn release<M: Memory>(&self, state: State<M>, units: u64, _at: Moment) {
        Slots::change(state, |slots| Some(slots.minus(units)));
    }

    fn clear<M: Memory>(&self, state: State<M>, _at: Moment) {
        Slots::change(state, |slots| {
            Some(Slots { held: 0, generation: slots.generation.wrapping_add(1) })
        });
    }
}
