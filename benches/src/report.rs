//! The table that the benchmark prints.

use std::process::ExitCode;

use crate::timing::{Round, medians};

/// The peer's time over ours: the least that passes, and the goal.
pub type Target = (f64, f64);

#[derive(Default)]
pub struct Report {
    missed: Vec<&'static str>,
}

impl Report {
    pub fn heading(&self, title: &str, peer: &str) {
        println!("\n{title:52} {:>8} {peer:>9} {:>6} {:>5} {:>5}", "ns", "ratio", "must", "aim");
    }

    pub fn compare(&mut self, work: &'static str, (must, aim): Target, ours: Round, peer: Round) {
        let [ours, peer] = medians([ours, peer]);
        let ratio = peer / ours;
        let verdict = match ratio {
            _ if ratio >= aim => "aim met",
            _ if ratio >= must => "ok",
            _ => {
                self.missed.push(work);
                "MISSED"
            }
        };
        println!("{work:52} {ours:8.2} {peer:9.2} {ratio:6.2} {must:5.2} {aim:5.2}  {verdict}");
    }

    pub fn time(&self, work: &str, ours: Round) {
        println!("{work:52} {:8.2}", medians([ours])[0]);
    }

    pub fn finish(self) -> ExitCode {
        if self.missed.is_empty() {
            return ExitCode::SUCCESS;
        }
        println!("\nBelow its target: {}", self.missed.join("; "));
        ExitCode::FAILURE
    }
}
