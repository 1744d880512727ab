//! How calls are timed.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

const CALLS: u64 = 1_000_000;
const ROUNDS: usize = 11;

/// One round of some work, which returns nanoseconds per call.
pub type Round<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// A round of `call`, which is given a rising count and must return `true` every time: that is the
/// check that the loop takes the path that it names.
pub fn round<'a>(mut call: impl FnMut(u64) -> bool + 'a) -> Round<'a> {
    let mut first = 0;
    Box::new(move || {
        let start = Instant::now();
        for count in first..first + CALLS {
            assert!(call(count), "the benchmark left the path that it names");
        }
        first += CALLS;
        start.elapsed().as_nanos() as f64 / CALLS as f64
    })
}

/// The median of each of `rounds`. They take turns, so that noise falls on all alike.
pub fn medians<const N: usize>(mut rounds: [Round; N]) -> [f64; N] {
    let mut times = [[0.0; ROUNDS]; N];
    for turn in 0..ROUNDS {
        for (round, times) in rounds.iter_mut().zip(&mut times) {
            times[turn] = round();
        }
    }
    times.map(|mut times| quantile(&mut times, 0.5))
}

/// A round in which two pinned threads make `call` at once: the mean time of a call on each.
pub fn contended<'a>(call: impl Fn() -> bool + Sync + 'a) -> Round<'a> {
    Box::new(move || on_two_cores(|| round(|_| call())()).iter().sum::<f64>() / 2.0)
}

/// Like [`contended`], but each call is timed, and the result is the 99.9th percentile.
pub fn contended_tail<'a>(call: impl Fn() -> bool + Sync + 'a) -> Round<'a> {
    let timed = move |_| {
        let start = Instant::now();
        assert!(call(), "the benchmark left the path that it names");
        start.elapsed().as_nanos() as f64
    };
    Box::new(move || {
        let times = on_two_cores(|| (0..CALLS / 4).map(&timed).collect::<Vec<_>>());
        quantile(&mut times.concat(), 0.999)
    })
}

/// Keeps this thread on the first core, or for 1 on the last.
pub fn pin_to(core: usize) {
    let cores = core_affinity::get_core_ids().expect("the cores can be listed");
    core_affinity::set_for_current(cores[core * (cores.len() - 1)]);
}

fn on_two_cores<T: Send>(work: impl Fn() -> T + Sync) -> [T; 2] {
    let (start, work) = (&Barrier::new(2), &work);
    thread::scope(|scope| {
        let pinned = [0, 1].map(|core| {
            scope.spawn(move || {
                pin_to(core);
                start.wait();
                work()
            })
        });
        pinned.map(|thread| thread.join().expect("the benchmark thread finished"))
    })
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}
