//! The benchmark's Rust worker. `workers.py` describes the lines that it reads and writes.

mod others;
mod ours;
mod timing;

use std::collections::HashMap;
use std::io;

use tickgate::{Atomic, Local};

/// What to time, and how.
struct Job {
    timing: String,
    calls: u64,
    work: String,
    policy: String,
    route: String,
    place: String,
    n: u32,
}

impl Job {
    fn read(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split('\t').map(String::from).collect();
        let [timing, calls, work, policy, route, place, n] = fields.try_into().ok()?;
        Some(Self {
            timing,
            calls: calls.parse().ok()?,
            work,
            policy,
            route,
            place,
            n: n.parse().ok()?,
        })
    }

    fn prepare(&self) -> Option<timing::Round> {
        others::prepare(self).or_else(|| match self.place.contains("single owner") {
            true => ours::admission::<Local>(self),
            false => ours::shared(self).or_else(|| ours::admission::<Atomic>(self)),
        })
    }
}

fn main() {
    let mut rounds = HashMap::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        if line.is_empty() {
            rounds.clear();
            continue;
        }
        let prepare = |line: &String| Job::read(line).and_then(|job| job.prepare()).expect("a job");
        let (misses, times) = rounds.entry(line).or_insert_with_key(prepare)();
        println!("{misses} {}", times.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    }
}
