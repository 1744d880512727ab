//! Worked examples of each kind, its guard and its refunds.

use std::time::Duration;

use tickgate::core::END_OF_TIME;
use tickgate::{Budget, Limit, LocalBudget};

use crate::support::{MIDNIGHT, MS, Rig, SECOND, drain, every_kind, wait};

#[test]
fn default_guards() {
    let guard = |limit: Limit| limit.effective_guard().as_millis();
    let ms = Duration::from_millis;
    assert_eq!(guard(Limit::sliding_window("", 1, ms(1000))), 50);
    assert_eq!(guard(Limit::sliding_window("", 1, ms(100))), 20);
    assert_eq!(guard(Limit::anchored_window("", 1, ms(30_000))), 1000);
    assert_eq!(guard(Limit::clock_window("", 1, ms(20))), 5);
    assert_eq!(guard(Limit::token_bucket("", 64, 5, ms(1000))), 640);
    assert_eq!(guard(Limit::cap("", 1, Some(ms(1000))).with_guard(ms(5))), 0);
}

#[test]
fn an_anchored_window_slides_unless_the_guard_is_zero() {
    let limit = r#"kind = "anchored-window", size = 10, period = "1s""#;
    for (rig, full_at) in [(Rig::one(limit), 1300 * MS), (Rig::guarded(limit), 1950 * MS)] {
        assert!(rig.at(300 * MS).route("x").allow(1) && rig.at(900 * MS).route("x").allow(9));
        assert_eq!(wait(&rig.route("x"), 10), Some(full_at - 900 * MS));
    }
}

#[test]
fn near_a_boundary_a_request_counts_on_both_clock_windows() {
    let rig = Rig::guarded(r#"kind = "clock-window", size = 10, period = "1m""#);
    let route = rig.at(59_500 * MS).route("x");
    let mut permit = route.try_acquire(4).unwrap();
    assert_eq!(rig.at(60_500 * MS).left("x"), 6);
    assert_eq!(rig.at(70 * SECOND).left("x"), 6);
    assert!(route.allow(6));
    assert_eq!(wait(&route, 1), Some(51 * SECOND));
    permit.cancel();
    assert_eq!(rig.left("x"), 4);
}

#[test]
fn a_refund_never_reaches_a_later_window() {
    for limit in every_kind(10).iter().filter(|limit| !limit.ends_with(r#""cap""#)) {
        let rig = Rig::one(limit);
        let route = rig.route("x");
        let mut permit = route.try_acquire(10).unwrap();
        assert_eq!(drain(&rig.at(SECOND).route("x"), 1), 10);
        permit.cancel();
        assert_eq!(rig.left("x"), 0, "{limit}");
    }
}

#[test]
fn a_permit_gives_back_only_what_it_holds() {
    for limit in every_kind(10) {
        let rig = Rig::guarded(&limit);
        let route = rig.at(SECOND / 2).route("x");
        route.try_acquire(10).unwrap().cancel();
        assert_eq!(rig.left("x"), 10, "{limit}");

        let rig = Rig::one(&limit);
        let route = rig.route("x");
        let (_kept, mut permit) = (route.try_acquire(4), route.try_acquire(6).unwrap());
        permit.refund(2);
        assert_eq!(rig.left("x"), 2);
        permit.cancel();
        permit.cancel();
        permit.release(None);
        permit.refund(5);
        assert_eq!(rig.left("x"), 6, "{limit}");
    }
}

#[test]
fn refunding_items_keeps_the_flat_cost() {
    let rig = Rig::exact(
        r#"limits = { a = { kind = "cap", size = 100 }, b = { kind = "cap", size = 100 } }
           routes.x = { cost = { a = 2 }, flat = { a = 5, b = 7 } }"#,
    );
    let route = rig.route("x");
    let mut permit = route.try_acquire(10).unwrap();
    permit.refund(8);
    permit.refund(8);
    assert_eq!((rig.left("a"), rig.left("b")), (95, 93));
    permit.refund_to("b", 3).unwrap();
    assert_eq!((rig.left("a"), rig.left("b")), (95, 96));
    assert!(permit.refund_to("c", 1).is_err());
}

#[test]
fn a_bucket_refunds_the_cost_less_what_has_refilled() {
    let rig = Rig::one(r#"kind = "token-bucket", size = 10, refill = 10, period = "1s""#);
    let route = rig.route("x");
    let mut permit = route.try_acquire(10).unwrap();
    assert_eq!(drain(&rig.at(900 * MS).route("x"), 1), 9);
    permit.cancel();
    assert_eq!(rig.left("x"), 1);
}

#[test]
fn a_guard_trims_a_buckets_burst_and_not_its_rate() {
    let rig = Rig::guarded(r#"kind = "token-bucket", size = 150, refill = 5, period = "1s""#);
    assert_eq!(drain(&rig.route("x"), 1), 145);
    assert_eq!(drain(&rig.at(10 * SECOND).route("x"), 1), 50);
    assert!(rig.at(40 * SECOND).route("x").allow(150));
}

#[test]
fn a_fractional_rate_does_not_drift() {
    let rig = Rig::one(r#"kind = "token-bucket", size = 2, refill = 3, period = "1s""#);
    let route = rig.route("x");
    for _ in 0..30_002 {
        rig.clock.advance(route.wait_time(1).unwrap().unwrap()).unwrap();
        assert!(route.allow(1));
    }
    assert_eq!(rig.clock.now(), MIDNIGHT + 10_000 * SECOND);
}

#[test]
fn a_cap_is_freed_by_release_or_scope_and_not_by_dropping_a_permit() {
    let rig = Rig::one(r#"kind = "cap", size = 3"#);
    let route = rig.route("x");
    assert!(route.try_acquire(1).is_ok());
    let scoped = route.try_acquire(2).unwrap().scoped();
    assert_eq!(wait(&rig.at(1000 * SECOND).route("x"), 1), None);
    drop(scoped);
    assert_eq!(rig.left("x"), 2);
    rig.limiter.release("x", 99, None).unwrap();
    assert_eq!(drain(&route, 1), 3);
}

#[test]
fn a_release_without_a_permit_frees_the_slots_that_expire_first() {
    let rig = Rig::one(r#"kind = "cap", size = 6, expires = "10s""#);
    for second in 0..3 {
        assert!(rig.at(second * SECOND).route("x").allow(2));
    }
    rig.limiter.release("x", 3, None).unwrap();
    assert_eq!(rig.left("x"), 3);
    assert_eq!(wait(&rig.route("x"), 4), Some(9 * SECOND));
    assert_eq!(wait(&rig.route("x"), 5), Some(10 * SECOND));
    rig.limiter.release("x", 99, None).unwrap();
    assert_eq!(drain(&rig.route("x"), 1), 6);
}

#[test]
fn time_that_runs_backwards_frees_nothing() {
    for limit in every_kind(10) {
        let rig = Rig::one(&limit);
        assert!(rig.at(100 * SECOND).route("x").allow(6));
        let earlier = drain(&rig.at(0).route("x"), 1);
        assert_eq!(earlier + drain(&rig.at(100 * SECOND).route("x"), 1), 4, "{limit}");
    }
}

#[test]
fn nothing_is_admitted_past_the_end_of_time() {
    for limit in every_kind(10) {
        let route = Rig::guarded(&limit).route("x");
        for now in [END_OF_TIME + 1, u64::MAX] {
            assert!(!route.allow_at(1, now) && route.try_acquire_at(1, now).is_err());
            assert!(route.check_at(1, now).is_err());
        }
        assert!(route.allow_at(10, END_OF_TIME) && !route.allow_at(1, END_OF_TIME), "{limit}");
    }
}

#[test]
fn a_budget_needs_no_heap_and_no_route() {
    const PERIOD: Duration = Duration::from_secs(1);
    static SHARED: Budget<32> = Budget::new(Limit::sliding_window("x", 10, PERIOD));
    let owned: LocalBudget = Budget::local(Limit::token_bucket("x", 10, 1, PERIOD).with_reserve(2));
    assert!(SHARED.allow(10, 0) && !SHARED.allow(1, SECOND) && SHARED.allow(1, 1050 * MS));
    assert!(!owned.allow(9, 0) && owned.allow(8, 0) && !owned.allow(1, 0));
    assert_eq!(owned.meter().usage(0).remaining, 1);
}
