//! Times settling on the real presets. A manual clock moves on, so that budget never runs out.

use std::hint::black_box;
use std::time::Duration;

use tickgate::{Limiter, ManualClock, Options, Permit, Policy};

use crate::report::Report;
use crate::timing::{Round, round};

const NO_HEADERS: [(&str, &str); 0] = [];

fn settled(venue: &str, route: &str, gap: Duration, settle: fn(Permit) -> bool) -> Round<'static> {
    let (policy, clock) = (Policy::venue(venue).expect("a preset"), ManualClock::default());
    let limiter: Limiter =
        Limiter::open(&policy, Options::default().clock(&clock)).expect("a limiter");
    let route = limiter.route(route, None).expect("a route");
    round(move |_| clock.advance(gap).is_ok() && route.try_acquire(1).is_ok_and(settle))
}

pub fn time(report: &Report) {
    report.heading("Rust, try_acquire and settle", "");
    let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
    let place = "POST /api/ua/v2/unified/order/place";
    report.time(
        "KuCoin, with a report in headers",
        settled("kucoin", place, second, |mut permit| {
            let headers = [
                ("content-type", "application/json"),
                ("content-length", "17"),
                ("gw-ratelimit-limit", "300"),
                ("gw-ratelimit-remaining", "299"),
                ("gw-ratelimit-reset", "999"),
            ];
            !permit.settle(200, black_box(headers), black_box(r#"{"code":"200000"}"#)).refused
        }),
    );
    report.time(
        "KuCoin, with a report in a message",
        settled("kucoin", "ws.order", second, |mut permit| {
            let message = r#"{"id":"7","op":"uta.order","code":"200000","inTime":1741589852255,
            "data":{"orderId":"67ce8d5c32e22c00075f2b5a","clientOid":"5c52e11203aa677f33e493fb"},
            "rateLimit":{"limit":300,"reset":999,"remaining":299}}"#;
            !permit.settle_message(black_box(message)).refused
        }),
    );
    report.time(
        "Kotova, a cached quote",
        settled("kotova", "POST /x/v1/quote", minute, |mut permit| {
            let headers = [
                ("X-Kotova-Weight", "1"),
                ("RateLimit-Policy", r#""units";q=250;w=60"#),
                ("RateLimit", r#""units";r=249;t=60"#),
                ("X-RateLimit-Limit", "250"),
                ("X-RateLimit-Remaining", "249"),
                ("X-RateLimit-Reset", "60"),
                ("X-Kotova-Quote-Cache", "hit"),
            ];
            !permit.settle(200, black_box(headers), "{}").refused
        }),
    );
    report.time(
        "Bulk, a refusal",
        settled("bulk", "POST /api/v1/order", minute, |mut permit| {
            permit.settle(black_box(429), NO_HEADERS, "<html>").refused
        }),
    );
}
