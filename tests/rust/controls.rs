//! Steering a running limiter.

use std::time::Duration;

use tickgate::{Error, LimitError, Options, Policy, Refusal, Scope};

use crate::support::{MS, Rig, SECOND, drain, every_kind, single, wait};

#[test]
fn only_urgent_routes_spend_the_reserve() {
    for limit in every_kind(10) {
        let rig = Rig::one(&format!("{limit}, reserve = 3"));
        let never = Refusal::NeverFits { limit: "x", cost: 8, room: 7 };
        assert_eq!(rig.route("x").check(8), Err(never));
        assert_eq!(drain(&rig.route("x"), 1), 7);
        rig.limiter.set_reserve("x", 2).unwrap();
        assert_eq!(drain(&rig.route("x"), 1), 1);
        assert_eq!(drain(&rig.route("x").urgent(true), 1), 2);
    }
}

#[test]
fn a_pause_holds_everything_and_is_never_shortened() {
    let rig = Rig::venue("kucoin", "");
    let (cancel, ping) = (rig.route("ws.cancel"), rig.keyed("ws.ping", "old"));
    rig.limiter.pause(Duration::from_secs(30), None).unwrap();
    rig.limiter.pause(Duration::from_secs(1), None).unwrap();
    for route in [&cancel, &ping, &rig.keyed("ws.ping", "new")] {
        assert!(!route.allow(1));
        assert_eq!(wait(route, 1), Some(30 * SECOND));
    }
    rig.limiter.resume(Some("unified")).unwrap();
    assert!(cancel.allow(1) && !ping.allow(1));
    rig.at(30 * SECOND);
    assert!(ping.allow(1));
    rig.limiter.pause(Duration::MAX, None).unwrap();
    assert!(!cancel.allow(1));
}

#[test]
fn debt_is_repaid_before_anything_else_passes() {
    let rig = Rig::one(r#"kind = "token-bucket", size = 10, refill = 1, period = "1s""#);
    rig.limiter.charge("x", 25, None).unwrap();
    assert_eq!((rig.left("x"), wait(&rig.route("x"), 1)), (0, Some(16 * SECOND)));
    for limit in every_kind(10) {
        let rig = Rig::one(&limit);
        (0..1000).for_each(|_| rig.limiter.charge("x", u32::MAX, None).unwrap());
        assert!(!rig.route("x").allow(1), "{limit}");
    }
}

#[test]
fn a_window_resized_far_upwards_is_late_by_a_thousandth() {
    let rig = Rig::one(r#"kind = "sliding-window", size = 5, period = "1s""#);
    rig.limiter.set_size("x", 50_000).unwrap();
    let route = rig.route("x");
    for call in 0..200_000 {
        rig.at(call * 20_020);
        assert!(route.allow(1), "call {call}");
    }
}

#[test]
fn a_bad_setting_is_refused_and_changes_nothing() {
    let rig =
        Rig::one(r#"kind = "token-bucket", size = 10, reserve = 4, refill = 1, period = "1s""#);
    let cause = |result: Result<(), Error>| match result {
        Err(Error::Limit { cause, .. }) => cause,
        other => panic!("{other:?}"),
    };
    assert_eq!(cause(rig.limiter.set_size("x", 0)), LimitError::Zero("size"));
    assert_eq!(cause(rig.limiter.set_size("x", 4)), LimitError::Reserve { reserve: 4, size: 4 });
    assert_eq!(cause(rig.limiter.set_size("x", u32::MAX)), LimitError::SlowBucket);
    assert!(matches!(cause(rig.limiter.set_reserve("x", 10)), LimitError::Reserve { .. }));
    assert_eq!(cause(rig.limiter.release("x", 1, None)), LimitError::NotACap);
    assert!(matches!(rig.limiter.set_size("y", 1), Err(Error::UnknownLimit { .. })));
    assert_eq!(drain(&rig.route("x"), 1), 6);

    let minute = Policy::from_toml(&single(r#"kind = "clock-window", size = 1, period = "1m""#));
    let options = Options::default().guard(Duration::from_secs(30));
    let opened = tickgate::Limiter::<tickgate::Atomic>::open(&minute.unwrap(), options);
    assert_eq!(cause(opened.map(drop)), LimitError::WideGuard);
}

#[test]
fn a_snapshot_shows_each_limit_and_its_fullest_key() {
    let rig = Rig::venue("kucoin", "");
    assert!(rig.route("ws.order").allow(7));
    assert!(rig.keyed("ws.subscribe", "a").allow(3) && rig.keyed("ws.subscribe", "b").allow(9));
    let snapshot = rig.at(50 * MS).limiter.snapshot();
    let row = |name| snapshot.iter().find(|row| row.limit.name == name).unwrap();
    let (unified, topics) = (row("unified").usage, row("ws_topics"));
    assert_eq!((unified.size, unified.used, unified.remaining), (300, 7, 293));
    assert_eq!(unified.reset, Some(Duration::from_secs(1)));
    assert_eq!((topics.scope, topics.keys), (Scope::Connection, 2));
    assert_eq!((topics.usage.used, topics.usage.reset), (9, None));
}
