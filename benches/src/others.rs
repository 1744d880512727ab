//! The peers, and the floors: the least that any implementation has to do.

use std::cell::Cell;
use std::hint::black_box;
use std::num::NonZeroU32;

use governor::nanos::Nanos;
use governor::{Quota, RateLimiter};
use tickgate::core::{Memory, Word};
use tickgate::{Atomic, Clock};

use crate::Job;
use crate::ours::STEP_NS;
use crate::timing::{Round, round, shared_round};

const BILLION: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();

/// The cheapest clock that governor can be given.
struct CallersClock(Cell<u64>);

impl governor::clock::Clock for CallersClock {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        self.0.get().into()
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// Reads the clock, and puts the time in each of `N` words with one compare-and-swap.
fn swaps<const N: usize, T: Copy + Ord + From<u64>, W: Word<T> + Sync + 'static>(
    job: &Job,
) -> Option<Round> {
    let (clock, words) = (Clock::system(), [(); N].map(|()| Apart(W::default())));
    shared_round(job, move |_| {
        let now = black_box(&clock).now().into();
        words.iter().all(|word| word.0.change(|old| Some(old.max(now))).is_some())
    })
}

pub(crate) fn prepare(job: &Job) -> Option<Round> {
    let quota = Quota::per_second(BILLION);
    match job.work.as_str() {
        "governor" => {
            let limiter = RateLimiter::direct(quota);
            shared_round(
                job,
                #[inline(always)]
                move |_| black_box(&limiter).check().is_ok(),
            )
        }
        "three governors" => {
            let limiters = [(); 3].map(|()| RateLimiter::direct(quota));
            round(
                job,
                #[inline(always)]
                move |_| black_box(&limiters).iter().all(|limiter| limiter.check().is_ok()),
            )
        }
        "governor, caller's time" => {
            let limiter = RateLimiter::direct_with_clock(quota, CallersClock(Cell::new(0)));
            round(
                job,
                #[inline(always)]
                move |count| {
                    limiter.clock().0.set(count * STEP_NS);
                    black_box(&limiter).check().is_ok()
                },
            )
        }
        "ratelimit" => {
            let size = BILLION.get().into();
            let builder = ratelimit::Ratelimiter::builder(size).max_tokens(size);
            let limiter = builder.initial_available(size).build().ok()?;
            shared_round(job, move |_| black_box(&limiter).try_wait().is_ok())
        }
        "nothing" => round(job, |_| black_box(true)),
        "clock" => swaps::<0, u64, <Atomic as Memory>::Narrow>(job),
        "clock, swap" => swaps::<1, u64, <Atomic as Memory>::Narrow>(job),
        "clock, wide swap" => swaps::<1, u128, <Atomic as Memory>::Wide>(job),
        "clock, three swaps" => swaps::<3, u64, <Atomic as Memory>::Narrow>(job),
        "swap" => {
            let word = <Atomic as Memory>::Narrow::default();
            round(job, move |count| black_box(&word).change(|old| Some(old.max(count))).is_some())
        }
        _ => None,
    }
}
