//! This machine's clocks.

use std::sync::Once;

use rustix::time::{ClockId, clock_gettime};

use super::steady::{Source, Steady};

pub(super) static SYSTEM: Steady<Machine> = Steady::new(Machine);

/// Decides once, away from the admission path, whether to use the time-stamp counter.
pub(super) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // Linux withdraws the counter from this list if it stops in sleep or differs between cores.
        let path = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
        let sources = std::fs::read_to_string(path).unwrap_or_default();
        if cfg!(target_arch = "x86_64") && sources.split_whitespace().any(|name| name == "tsc") {
            SYSTEM.trust_counter();
        }
    });
    SYSTEM.now();
}

pub(super) struct Machine;

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec as i64)
}

impl Source for Machine {
    #[inline(always)]
    fn ticks(&self) -> u64 {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        return unsafe { core::arch::x86_64::_rdtsc() };
        #[cfg(not(target_arch = "x86_64"))]
        0
    }

    fn steady(&self) -> u64 {
        #[cfg(target_os = "linux")]
        let counts_suspend = ClockId::Boottime;
        #[cfg(not(target_os = "linux"))]
        let counts_suspend = ClockId::Monotonic;
        read(counts_suspend) as u64
    }

    fn utc(&self) -> i64 {
        read(ClockId::Realtime)
    }
}
