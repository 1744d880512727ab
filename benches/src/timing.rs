//! How calls are timed.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::Job;

/// Four times a core's own caches.
const SWEPT_BYTES: usize = 4 << 20;
/// Longer than the clock follows the time-stamp counter.
const PAUSE: Duration = Duration::from_millis(110);

/// The calls before each pause, which are not timed.
const BURST: u64 = 999;

/// How many calls left the path that they name, and nanoseconds: per call, or of each call.
pub type Timed = (u64, Vec<f64>);
pub type Round = Box<dyn FnMut() -> Timed>;

/// `call` is given a rising count, and says whether it took the path that it names.
pub(crate) fn round(job: &Job, mut call: impl FnMut(u64) -> bool + 'static) -> Option<Round> {
    let (calls, mut next, mut swept) = (job.calls, 0, Vec::new());
    Some(match job.timing.as_str() {
        "loop" => Box::new(move || {
            next += calls;
            in_a_loop(next - calls..next, &mut call)
        }),
        timing @ ("cold" | "pause") => {
            let (burst, pause) =
                if timing == "pause" { (BURST, PAUSE) } else { (0, Duration::ZERO) };
            swept.resize(SWEPT_BYTES, 0u8);
            let mut cool = move || {
                swept
                    .iter_mut()
                    .step_by(64)
                    .for_each(|byte| *byte = black_box(*byte).wrapping_add(1));
                thread::sleep(pause);
                black_box(Instant::now().elapsed()); // The stopwatch itself is not to be cold.
            };
            Box::new(move || one_by_one(calls, burst, &mut cool, &mut call))
        }
        _ => return None,
    })
}

/// A round that may also be one of two pinned threads, which make `call` at once.
pub(crate) fn shared_round(
    job: &Job,
    call: impl Fn(u64) -> bool + Sync + 'static,
) -> Option<Round> {
    let calls = job.calls;
    match job.timing.as_str() {
        "threads" => Some(Box::new(move || on_two_cores(|| in_a_loop(0..calls, &mut &call)))),
        "threads, each" => {
            Some(Box::new(move || on_two_cores(|| one_by_one(calls, 0, || (), &call))))
        }
        _ => round(job, call),
    }
}

#[inline(never)]
fn in_a_loop(counts: std::ops::Range<u64>, call: &mut impl FnMut(u64) -> bool) -> Timed {
    let (calls, start, mut misses) = (counts.end - counts.start, Instant::now(), 0);
    for count in counts {
        if !(*call)(count) {
            misses = black_box(misses + 1);
        }
    }
    (misses, vec![start.elapsed().as_nanos() as f64 / calls as f64])
}

fn one_by_one(
    calls: u64,
    burst: u64,
    mut before: impl FnMut(),
    mut call: impl FnMut(u64) -> bool,
) -> Timed {
    let mut misses = 0;
    let timed = |count| {
        (0..burst).for_each(|_| _ = black_box(call(count)));
        before();
        let start = Instant::now();
        misses += u64::from(!call(count));
        start.elapsed().as_nanos() as f64
    };
    let times = (0..calls).map(timed).collect();
    (misses, times)
}

fn on_two_cores(work: impl Fn() -> Timed + Sync) -> Timed {
    let cores = core_affinity::get_core_ids().expect("the cores can be listed");
    let (start, work) = (&Barrier::new(2), &work);
    let [first, second] = thread::scope(|scope| {
        let pinned = [cores[0], cores[cores.len() - 1]].map(|core| {
            scope.spawn(move || {
                core_affinity::set_for_current(core);
                start.wait();
                work()
            })
        });
        pinned.map(|thread| thread.join().expect("the benchmark thread finished"))
    });
    (first.0 + second.0, [first.1, second.1].concat())
}
