use pyo3::prelude::*;

use crate::convert::{Nanos, Seconds};
use crate::errors::OrRaise;

/// A clock that moves only when told to, for tests and backtests.
///
/// To clock windows, its nanoseconds count from the Unix epoch.
#[pyclass(frozen, module = "tickgate")]
pub struct ManualClock(pub tickgate::ManualClock);

#[pymethods]
impl ManualClock {
    #[new]
    #[pyo3(signature = (ns = Nanos(0)), text_signature = "(ns=0)")]
    fn new(ns: Nanos) -> PyResult<Self> {
        tickgate::ManualClock::new(ns.0).map(Self).or_raise()
    }

    /// The time shown, in nanoseconds.
    fn now_ns(&self) -> u64 {
        self.0.now()
    }

    /// Show `ns`. Going back frees nothing.
    fn set_ns(&self, ns: Nanos) -> PyResult<()> {
        self.0.set(ns.0).or_raise()
    }

    /// Move forward by `seconds`.
    fn advance(&self, seconds: Seconds) -> PyResult<()> {
        self.0.advance(seconds.0).or_raise()
    }

    fn __repr__(&self) -> String {
        format!("ManualClock({})", self.0.now())
    }
}
