//! The machine's clock, and clocks that differ from the venue's.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tickgate::{Clock, Limiter, ManualClock, Policy};

use crate::support::{MS, Rig, SECOND, drain, every_kind, single, wait};

fn utc() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

#[test]
fn the_machines_clock_stays_within_a_millisecond_of_utc() {
    let (clock, start) = (Clock::system(), Instant::now());
    while start.elapsed() < Duration::from_millis(400) {
        let (before, now, after) = (utc(), clock.to_utc(clock.now()), utc());
        assert!((before - MS..after + MS).contains(&now));
    }
    assert_eq!(clock.from_utc(clock.to_utc(12_345)), 12_345);
}

#[test]
fn a_timestamp_from_another_time_base_frees_and_blocks_nothing() {
    let text = single(r#"kind = "sliding-window", size = 3, period = "1h""#);
    let route = Limiter::new(&Policy::from_toml(&text).unwrap(), Default::default())
        .unwrap()
        .route("x", None)
        .unwrap();
    assert!([0, utc(), u64::MAX].iter().all(|&foreign| route.allow_at(1, foreign)));
    assert!(!route.allow_at(1, utc() + 7200 * SECOND));
    assert!((3590 * SECOND..3602 * SECOND).contains(&wait(&route, 3).unwrap()));
}

#[test]
fn clock_windows_follow_the_venues_clock() {
    for (offset, first_wait) in [(0, 50), (20, 30), (-20, 10), (3600, 50)] {
        let rig = Rig::one(r#"kind = "clock-window", size = 1, period = "1m""#);
        rig.limiter.clock().set_venue_offset(offset * SECOND as i64);
        assert!(rig.at(10 * SECOND).route("x").allow(1));
        assert_eq!(wait(&rig.route("x"), 1), Some(first_wait * SECOND));
    }
}

/// To a limit, a step of the wall clock is a change in its offset from steady time.
#[test]
fn a_step_of_the_wall_clock_frees_nothing_and_lengthens_no_wait() {
    for limit in every_kind(10) {
        for step in [3600 * SECOND as i64, -3600 * SECOND as i64, 50, -50, 300 * MS as i64] {
            let rig = Rig::one(&limit);
            let route = rig.at(100 * MS).route("x");
            assert!(route.allow(10));
            let before = wait(&route, 10);
            rig.limiter.clock().set_venue_offset(step);
            assert_eq!((drain(&route, 1), wait(&route, 10)), (0, before), "{limit}");
        }
    }
}

#[test]
fn an_offset_learnt_in_mid_window_applies_at_once() {
    let rig = Rig::one(r#"kind = "clock-window", size = 10, period = "1m""#);
    assert!(rig.route("x").allow(1));
    rig.limiter.clock().set_venue_offset(5 * SECOND as i64);
    assert!(rig.at(57 * SECOND).route("x").allow(9)); // The venue's next minute has begun.
    assert_eq!(rig.at(61 * SECOND).left("x"), 1);
    assert_eq!(rig.at(115 * SECOND).left("x"), 10);
}

#[test]
fn a_manual_clock_refuses_times_that_limits_cannot_hold() {
    assert!(ManualClock::new(1 << 63).is_err());
    let clock = ManualClock::new(5).unwrap();
    assert!(clock.advance(Duration::MAX).is_err());
    assert_eq!(clock.now(), 5);
}
