use std::mem::MaybeUninit;
use std::time::Duration;

use tickgate::ManualClock;

use crate::args::{output, required};
use crate::status::{guarded, tickgate_status};

/// A clock that moves only when told to, for tests and backtests. To clock windows, its time counts
/// from the Unix epoch.
pub struct tickgate_clock(pub ManualClock);

/// Creates a clock that shows `now`, which must be below 2^63 - 1.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_clock_new(
    now: u64,
    out: Option<&mut MaybeUninit<Box<tickgate_clock>>>,
) -> tickgate_status {
    guarded(|| output(out, || Ok(Box::new(tickgate_clock(ManualClock::new(now)?)))))
}

/// The time shown.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_clock_now(
    clock: Option<&tickgate_clock>,
    out: Option<&mut MaybeUninit<u64>>,
) -> tickgate_status {
    guarded(|| output(out, || Ok(required(clock, "clock")?.0.now())))
}

/// Shows `now`. Going back frees nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_clock_set(clock: Option<&tickgate_clock>, now: u64) -> tickgate_status {
    guarded(|| Ok(required(clock, "clock")?.0.set(now)?))
}

/// Moves forward.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_clock_advance(
    clock: Option<&tickgate_clock>,
    duration: u64,
) -> tickgate_status {
    guarded(|| Ok(required(clock, "clock")?.0.advance(Duration::from_nanos(duration))?))
}

/// Frees a clock.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_clock_free(clock: Option<Box<tickgate_clock>>) {
    drop(clock);
}
