//! Times tickgate from Rust beside governor, and fails if a ratio is below its target.

mod mapped;
mod replies;
mod report;
mod timing;

use std::cell::Cell;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use governor::nanos::Nanos;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tickgate::{
    Atomic, Form, Limit, Limiter, Local, LocalBudget, ManualClock, Options, Policy, Route,
};

use report::Report;
use timing::{Round, contended, contended_tail, round};

const BILLION: u32 = 1_000_000_000;
/// The time between a caller's timestamps.
const STEP_NS: u64 = 10;

fn route<M: Form>(name: &str, options: Options) -> Route<M> {
    let policy = Policy::from_toml(include_str!("../policy.toml")).expect("the policy is valid");
    Limiter::open(&policy, options).and_then(|limiter| limiter.route(name, None)).expect("a route")
}

fn own_clock<M: Form>(name: &str) -> Round<'static> {
    let route = route::<M>(name, Options::default());
    round(move |_| black_box(&route).allow(1))
}

fn callers_time<M: Form>(name: &str) -> Round<'static> {
    let route = route::<M>(name, Options::default().clock(&ManualClock::default()));
    round(move |count| black_box(&route).allow_at(1, count * STEP_NS))
}

fn direct() -> Round<'static> {
    let limit = Limit::token_bucket("bucket", BILLION, BILLION, Duration::from_secs(1));
    let bucket = LocalBudget::<0>::local(limit);
    round(move |count| black_box(&bucket).allow(1, count * STEP_NS))
}

fn quota() -> Quota {
    Quota::per_second(NonZeroU32::new(BILLION).expect("not zero"))
}

fn governor() -> DefaultDirectRateLimiter {
    RateLimiter::direct(quota())
}

fn governors<const N: usize>() -> Round<'static> {
    let limiters = [(); N].map(|()| governor());
    round(move |_| black_box(&limiters).iter().all(|limiter| limiter.check().is_ok()))
}

/// The cheapest clock that governor can be given.
struct CallersClock(Cell<u64>);

impl governor::clock::Clock for CallersClock {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        self.0.get().into()
    }
}

fn governor_at_callers_time() -> Round<'static> {
    let limiter = RateLimiter::direct_with_clock(quota(), CallersClock(Cell::new(0)));
    round(move |count| {
        limiter.clock().0.set(count * STEP_NS);
        black_box(&limiter).check().is_ok()
    })
}

fn targets(report: &mut Report) {
    report.heading("Rust, admitted", "governor");
    for (work, target, ours) in [
        ("single-owner bucket, caller's time, no route", (3.0, 5.0), direct()),
        (
            "single-owner bucket, caller's time, by route",
            (1.7, 3.0),
            callers_time::<Local>("bucket"),
        ),
    ] {
        report.compare(work, target, ours, governor_at_callers_time());
    }
    for (work, target, name) in [
        ("bucket", (0.85, 1.0), "bucket"),
        ("bucket with a fractional rate", (0.85, 1.0), "fine"),
        ("clock window", (0.85, 1.0), "clock"),
        ("sliding window of 4,000", (0.65, 1.0), "sliding"),
        ("sliding window of a billion", (0.65, 1.0), "large"),
        ("anchored window", (0.65, 1.0), "anchored"),
    ] {
        report.compare(work, target, own_clock::<Atomic>(name), governors::<1>());
    }
    for (work, target, ours) in [
        ("three buckets", (1.2, 2.0), own_clock::<Atomic>("buckets")),
        ("three buckets, single owner", (1.8, 2.9), own_clock::<Local>("buckets")),
    ] {
        report.compare(work, target, ours, governors::<3>());
    }

    let (bucket, peer) = (route::<Atomic>("bucket", Options::default()), governor());
    let (ours, theirs) = (|| bucket.allow(1), || peer.check().is_ok());
    report.compare("bucket, two threads", (0.9, 2.0), contended(ours), contended(theirs));
    let (ours, theirs) = (contended_tail(ours), contended_tail(theirs));
    report.compare("bucket, two threads, p99.9", (1.0 / 1.2, 1.0), ours, theirs);
}

fn other_paths(report: &Report) {
    report.heading("Rust, other paths", "");
    let clock = tickgate::Clock::system();
    report.time("read the clock", round(|_| black_box(&clock).now() > 0));
    report.time("bucket, caller's time", callers_time::<Atomic>("bucket"));
    report.time("cap", own_clock::<Atomic>("cap"));
    report.time("a clock window and two sliding ones", own_clock::<Atomic>("mixed"));

    let [bucket, sliding, spent] =
        ["bucket", "sliding", "spent"].map(|name| route::<Atomic>(name, Options::default()));
    report.time("bucket, try_acquire", round(|_| black_box(bucket.try_acquire(1)).is_ok()));
    let cancelled = |_| sliding.try_acquire(1).map(|mut permit| permit.cancel()).is_ok();
    report.time("sliding window, try_acquire and cancel", round(cancelled));
    while spent.allow(1) {}
    report.time("sliding window, refused", round(|_| !black_box(&spent).allow(1)));
    report.time("sliding window, refused with its wait", round(|_| spent.try_acquire(9).is_err()));

    let kucoin =
        Limiter::new(&Policy::venue("kucoin").expect("a preset"), Options::default().private())
            .expect("a limiter");
    let url = "https://api.kucoin.com/api/v1/hf/orders/670fd33bf9406e0007ab3945?symbol=BTC-USDT";
    report.time("route_for", round(|_| kucoin.route_for("DELETE", black_box(url), None).is_ok()));
}

fn main() -> ExitCode {
    if let Some(directory) = std::env::args_os().nth(1) {
        return mapped::compete(directory.as_ref());
    }
    let mut report = Report::default();
    targets(&mut report);
    mapped::time(&mut report);
    other_paths(&report);
    replies::time(&report);
    report.finish()
}
