//! Windows that follow the venue's clock.
//!
//! A request may land up to a guard either side of its admission, so near a boundary it counts on
//! both windows. Ends are kept in steady time: a step of the wall clock frees nothing, and moves
//! only the windows that follow.

mod replies;

use core::num::NonZeroU64;

use super::{Answer, Ask, Counter, Refund, Step};
use crate::memory::Losses;
use crate::time::Moment;
use crate::{LimitError, Memory, State, Word};

#[derive(Clone, Copy)]
pub(crate) struct ClockWindow {
    period: NonZeroU64,
    guard: u64,
}

/// The wide word: `next:32 | used:32 | end:64`.
#[derive(Clone, Copy)]
struct Counts {
    /// The end of the earliest window in which a request can still land.
    end: u64,
    used: u32,
    /// What is in use of the window after it.
    next: u32,
}

impl Counts {
    #[inline(always)]
    fn from_bits(bits: u128) -> Self {
        Self { end: bits as u64, used: (bits >> 64) as u32, next: (bits >> 96) as u32 }
    }

    #[inline(always)]
    fn bits(self) -> u128 {
        u128::from(self.next) << 96 | u128::from(self.used) << 64 | u128::from(self.end)
    }
}

/// The windows as a request made now finds them.
#[derive(Clone, Copy)]
struct View {
    counts: Counts,
    /// Where the next window starts: `counts.end`, or earlier if the clock was stepped.
    boundary: u64,
    /// Whether the request could land in the next window too.
    straddles: bool,
}

impl View {
    #[inline(always)]
    fn used(self) -> u64 {
        self.counts.used.max(if self.straddles { self.counts.next } else { 0 }).into()
    }

    #[inline(always)]
    fn plus(self, units: u64) -> u128 {
        let Counts { end, used, next } = self.counts;
        let more = |count: u32| count.saturating_add(units as u32);
        Counts { end, used: more(used), next: if self.straddles { more(next) } else { next } }
            .bits()
    }

    /// Names the windows charged: `end:63 | straddles:1`.
    #[inline(always)]
    fn receipt(self) -> u64 {
        self.counts.end << 1 | u64::from(self.straddles)
    }
}

impl ClockWindow {
    pub const fn new(period: u64, guard: u64) -> Result<Self, LimitError> {
        match NonZeroU64::new(period) {
            Some(period) if 2 * guard < period.get() => Ok(Self { period, guard }),
            _ => Err(LimitError::WideGuard),
        }
    }

    /// How far into its window `time` lies.
    fn phase(&self, time: u64, utc_offset: i64) -> u64 {
        let shift = utc_offset.checked_rem_euclid(self.period.get() as i64).unwrap_or(0) as u64;
        (time + shift) % self.period
    }

    /// The end of the window that `time` lies in.
    fn end_of(&self, time: u64, utc_offset: i64) -> u64 {
        time + (self.period.get() - self.phase(time, utc_offset))
    }

    /// The view from well inside a window, where nearly all requests are.
    ///
    /// Dividing would cost as much as the rest of an admission, so the narrow word remembers an
    /// instant of UTC that is a boundary. Zero is one.
    #[inline(always)]
    fn view_inside<M: Memory>(&self, state: State<M>, word: u128, at: Moment) -> Option<View> {
        let counts = Counts::from_bits(word);
        let known = counts.end.wrapping_add_signed(at.utc_offset) == state.line.narrow.get();
        let inside = known && at.now + self.guard < counts.end;
        inside.then_some(View { counts, boundary: counts.end, straddles: false })
    }

    #[inline(always)]
    fn view<M: Memory>(&self, state: State<M>, word: u128, at: Moment) -> View {
        self.view_inside(state, word, at)
            .unwrap_or_else(|| self.view_near_boundary(Counts::from_bits(word), at))
    }

    #[inline(never)]
    fn view_near_boundary(&self, mut counts: Counts, at: Moment) -> View {
        let earliest = at.now.saturating_sub(self.guard);
        let boundary = if earliest >= counts.end {
            let end = self.end_of(earliest, at.utc_offset);
            let follows = end <= counts.end + self.period.get();
            counts = Counts { end, used: if follows { counts.next } else { 0 }, next: 0 };
            end
        } else {
            counts.end.saturating_sub(self.phase(counts.end, at.utc_offset))
        };
        View { counts, boundary, straddles: at.now + self.guard >= boundary }
    }

    /// The ends of the windows that a receipt names.
    fn charged(&self, receipt: u64) -> [Option<u64>; 2] {
        let end = receipt >> 1;
        [Some(end), (receipt & 1 == 1).then_some(end + self.period.get())]
    }

    /// Changes the count of the window that ends at `end` and returns what it was, unless no
    /// request can land in that window any more.
    fn adjust<M: Memory>(
        &self,
        state: State<M>,
        end: u64,
        at: Moment,
        change: impl Fn(u32) -> u32,
    ) -> Option<u32> {
        let mut before = None;
        state.line.wide.change(|word| {
            before = None;
            let View { mut counts, boundary, .. } = self.view(state, word, at);
            let count = match end {
                _ if end == counts.end => &mut counts.used,
                _ if end == boundary + self.period.get() => &mut counts.next,
                _ => return None,
            };
            before = Some(*count);
            *count = change(*count);
            (before != Some(*count)).then(|| counts.bits())
        });
        before
    }

    #[inline(always)]
    fn add<M: Memory>(&self, state: State<M>, cost: u64, most: u64, at: Moment) -> Option<u64> {
        let mut losses = Losses::default();
        loop {
            let word = state.line.wide.get();
            let view = self.view(state, word, at);
            if view.used() + cost > most {
                return None;
            }
            let boundary = view.boundary.wrapping_add_signed(at.utc_offset);
            if view.boundary == view.counts.end && boundary != state.line.narrow.get() {
                state.line.narrow.set(boundary);
            }
            match state.line.wide.swap_from(word, view.plus(cost)) {
                Ok(()) => return Some(view.receipt()),
                Err(_) => _ = losses.give_way(),
            }
        }
    }
}

impl Counter for ClockWindow {
    #[inline(always)]
    fn plan<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> Option<Step> {
        let old = state.line.wide.get();
        let view =
            self.view_inside(state, old, at).filter(|it| it.used() + ask.cost <= ask.room)?;
        Some(Step { old, new: view.plus(ask.cost), receipt: view.receipt() })
    }

    #[inline(always)]
    fn take<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> Option<u64> {
        self.add(state, ask.cost, ask.room, at)
    }

    fn fits_at<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) -> u64 {
        let view = self.view(state, state.line.wide.get(), at);
        if view.used() + ask.cost <= ask.room {
            0
        } else if u64::from(view.counts.next) + ask.cost <= ask.room {
            view.counts.end + self.guard
        } else {
            view.boundary + self.period.get() + self.guard
        }
    }

    #[inline(always)]
    fn used<M: Memory>(&self, state: State<M>, at: Moment) -> u64 {
        self.view(state, state.line.wide.get(), at).used()
    }

    fn charge<M: Memory>(&self, state: State<M>, ask: Ask, at: Moment) {
        self.add(state, ask.cost, u64::MAX, at);
    }

    fn refund<M: Memory>(&self, state: State<M>, refund: Refund, at: Moment) {
        for end in self.charged(refund.receipt).into_iter().flatten() {
            self.adjust(state, end, at, |count| count.saturating_sub(refund.units as u32));
        }
    }

    fn settle<M: Memory>(&self, state: State<M>, answer: Answer, at: Moment) {
        self.learn(state, answer, at);
    }

    fn clear<M: Memory>(&self, state: State<M>, _at: Moment) {
        state.line.wide.set(0);
    }
}
