//! Limits whose units come free at a time fixed on admission: sliding windows, anchored windows
//! and caps that expire.

use super::marks::{Mark, Marks, SPARE_MARKS};
use super::{Ask, Counter, Refund};
use crate::time::Moment;
use crate::{Memory, State, Word};

/// Debt stops here, far short of where running totals wrap.
const MAX_DEBT: u64 = 1 << 40;

#[derive(Clone, Copy)]
pub(crate) struct Log {
    /// How long a unit that starts a mark is held.
    span: u64,
    /// A unit joins the newest mark if that holds it at least this long.
    least_hold: u64,
    /// Added to `span` when the ring has too few words for a mark per unit, so that marks merge.
    grain: u64,
}

impl Log {
    pub const fn sliding(span: u64, marks: usize) -> Self {
        let grain = if marks > SPARE_MARKS { span / (marks - SPARE_MARKS) as u64 } else { 0 };
        Self { span, least_hold: span, grain }
    }

    /// The first unit opens a window, and the rest share its end.
    pub const fn anchored(period: u64) -> Self {
        Self { span: period, least_hold: 1, grain: 0 }
    }

    /// Charges `ask.cost` if no more than `most` is then in use. The receipt is its mark's time.
    #[inline(always)]
    fn add<M: Memory>(&self, state: State<M>, ask: Ask, most: u64, now: u64) -> Option<u64> {
        loop {
            let mut marks = Marks::read(state);
            if marks.used() + ask.cost > most || marks.is_full() {
                let known = marks.cursor;
                marks.expire(now);
                if marks.cursor != known {
                    marks.publish_cursor();
                }
                if marks.used() + ask.cost > most {
                    if marks.is_stale() {
                        continue;
                    }
                    return None;
                }
            }
            let mut head = Mark { place: marks.head.place.plus(ask.cost), ..marks.head };
            if head.time < now + self.least_hold {
                let coarse = ask.room + SPARE_MARKS as u64 > state.ring.len() as u64;
                head.time = now + self.span + if coarse { self.grain } else { 0 };
                // In a full ring the head grows instead, and its earlier units come free late.
                if !marks.is_full() {
                    marks.keep_head();
                    head.place = head.place.next();
                }
            }
            if state.line.wide.swap_from(marks.head.bits(), head.bits()).is_ok() {
                return Some(head.time);
            }
        }
    }
}

/// Reads the log as it stands at `now`.
#[inline(always)]
fn current<M: Memory>(state: State<M>, now: u64) -> Marks<M> {
    let mut marks = Marks::read(state);
    marks.expire(now);
    marks
}

impl Counter for Log {
    #[inline(always)]
    fn take<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> Option<u64> {
        self.add(state, ask, ask.room, at.now)
    }

    #[inline(always)]
    fn fits<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> bool {
        Marks::read(state).used() + ask.cost <= ask.room
            || self.used(state, at) + ask.cost <= ask.room
    }

    fn fits_at<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> u64 {
        let (marks, allowed) = (current(state, at.now), ask.room - ask.cost);
        if marks.used() <= allowed { 0 } else { marks.leaving(allowed).time }
    }

    fn used<M: Memory>(&self, state: State<M>, at: Moment) -> u64 {
        current(state, at.now).used()
    }

    fn charge<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) {
        self.add(state, ask, MAX_DEBT, at.now);
    }

    fn refund<M: Memory>(&self, state: State<M>, refund: Refund, at: Moment) {
        if at.now < refund.receipt {
            Marks::read(state).free(refund.receipt, refund.units, at.now);
        }
    }

    /// Frees the units that would have expired first, which is safe whichever ones really ended.
    fn release<M: Memory>(&self, state: State<M>, units: u64, at: Moment) {
        let marks = current(state, at.now);
        if let Some(fewer) = marks.used().checked_sub(1) {
            marks.free(marks.leaving(fewer).time, units, at.now);
        }
    }

    fn clear<M: Memory>(&self, state: State<M>, at: Moment) {
        self.release(state, MAX_DEBT, at);
    }
}
