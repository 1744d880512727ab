//! Times limiters that are shared through a mapped file, beside private ones.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread;

use tickgate::{Limiter, Options, Policy, Route};

use crate::report::Report;
use crate::timing::{Round, pin_to, round};

fn route(name: &str, options: Options) -> Route {
    let text = concat!("name = 'bench'\n", include_str!("../policy.toml"));
    let policy = Policy::from_toml(text).expect("the policy is valid");
    let limiter = Limiter::new(&policy, options.account("bench")).expect("a limiter");
    limiter.route(name, None).expect("a route")
}

fn admitting(name: &str, options: Options) -> Round<'static> {
    let route = route(name, options);
    round(move |_| black_box(&route).allow(1))
}

pub fn time(report: &mut Report) {
    // Memory-backed, as live state is by default.
    let directory = tempfile::tempdir_in("/dev/shm").expect("a directory");
    let mapped = || Options::default().directory(directory.path());
    report.heading("Rust, shared through a file", "private");
    for (work, name) in [
        ("mapped bucket", "bucket"),
        ("mapped clock window", "clock"),
        ("mapped anchored window", "anchored"),
        ("three mapped buckets", "buckets"),
    ] {
        let private = admitting(name, Options::default().private());
        report.compare(work, (1.0 / 1.1, 1.0), admitting(name, mapped()), private);
    }

    let mut rival = Command::new(std::env::current_exe().expect("this program"));
    let rival = rival.arg(directory.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut rival = rival.spawn().expect("a second process");
    let started = BufReader::new(rival.stdout.take().expect("a pipe")).lines().next();
    assert!(started.is_some(), "the second process is running");
    thread::scope(|scope| {
        scope.spawn(|| {
            pin_to(0);
            report.time("mapped bucket, two processes", admitting("bucket", mapped()));
        });
    });
    assert!(rival.wait().is_ok_and(|status| status.success()));
}

/// The second process: takes from the bucket until its input is closed.
pub fn compete(directory: &Path) -> ExitCode {
    let bucket = route("bucket", Options::default().directory(directory));
    thread::spawn(move || {
        pin_to(1);
        println!("running");
        while bucket.allow(1) {}
        std::process::abort() // It has left the path that it names.
    });
    io::stdin().read_to_end(&mut Vec::new()).map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}
