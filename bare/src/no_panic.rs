//! A proof at link time that admission cannot panic.
//!
//! The panic handler calls a function that does not exist. Linking `tickgate_every_admission`
//! therefore succeeds only if the optimiser has removed every path from it to a panic.

use tickgate_core::{Atomic, Local, Memory, Route, Time};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn tickgate_admission_may_panic() -> !;
    }
    tickgate_admission_may_panic()
}

#[derive(Clone, Copy)]
struct AnyTime(u64, i64);

impl Time for AnyTime {
    fn now(self) -> u64 {
        self.0
    }

    fn utc_offset(self) -> i64 {
        self.1
    }
}

fn admit<M: Memory>(route: &Route<M>, n: u32, time: AnyTime) -> bool {
    if let Ok(mut permit) = route.try_acquire(n, time) {
        permit.refund(n / 2, time);
        permit.release(Some(n), time);
        permit.cancel(time);
    }
    route.allow(n, time) && route.check(n, time).is_ok()
}

/// Both forms, on routes and at times that the compiler knows nothing about.
#[unsafe(no_mangle)]
fn tickgate_every_admission(
    atomic: &Route<Atomic>,
    local: &Route<Local>,
    n: u32,
    time: AnyTime,
) -> bool {
    admit(atomic, n, time) && admit(local, n, time)
}

/// What a real panic looks like, to show that the proof can fail.
#[unsafe(no_mangle)]
fn tickgate_certain_panic(slice: &[u8]) -> u8 {
    slice[0]
}
