use pyo3::prelude::*;
use pyo3::types::PyDict;
use tickgate::{Observation, Options};

use crate::clock::ManualClock;
use crate::convert::{Count, Label, Seconds, seconds, text};
use crate::errors::OrRaise;
use crate::policy::{Policy, table};
use crate::route::Route;
use crate::session::Session;

/// The budget of one policy. Any number of threads may use it.
///
/// `clock` replaces the machine's time. `guard`, in seconds, overrides every limit's guard. `seed`
/// makes the jitter of backoff repeatable, as it already is on a manual clock.
#[pyclass(frozen, module = "tickgate")]
pub struct Limiter(pub tickgate::Limiter);

#[pymethods]
impl Limiter {
    #[new]
    #[pyo3(signature = (policy, *, clock = None, guard = None, seed = None))]
    fn new(
        policy: &Policy,
        clock: Option<&ManualClock>,
        guard: Option<Seconds>,
        seed: Option<u64>,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        if let Some(clock) = clock {
            options = options.clock(&clock.0);
        }
        if let Some(guard) = guard {
            options = options.guard(guard.0);
        }
        if let Some(seed) = seed {
            options = options.seed(seed);
        }
        tickgate::Limiter::open(&policy.0, options).map(Self).or_raise()
    }

    /// The policy that it was opened on.
    #[getter]
    fn policy(&self) -> Policy {
        Policy(self.0.policy().clone())
    }

    /// Look a route up by name, once, to use it many times.
    ///
    /// `key` picks the instrument or connection where limits are keyed. `urgent` overrides whether
    /// the route may spend reserves.
    #[pyo3(signature = (name, key = None, urgent = None))]
    fn route(&self, name: &str, key: Option<Label>, urgent: Option<bool>) -> PyResult<Route> {
        Ok(Route::new(self.0.route(name, text(&key)).or_raise()?, urgent))
    }

    /// Look a route up by an HTTP request's method and its URL or path.
    #[pyo3(signature = (method, url, key = None, urgent = None))]
    fn route_for(
        &self,
        method: &str,
        url: &str,
        key: Option<Label>,
        urgent: Option<bool>,
    ) -> PyResult<Route> {
        Ok(Route::new(self.0.route_for(method, url, text(&key)).or_raise()?, urgent))
    }

    /// The most that one urgent request could take from `limit` now, pauses aside.
    #[pyo3(signature = (limit, key = None))]
    fn remaining(&self, limit: &str, key: Option<Label>) -> PyResult<u32> {
        self.0.remaining(limit, text(&key)).or_raise()
    }

    /// Resize `limit`, and the limits whose sizes follow it. Usage is kept.
    ///
    /// The venue's reports can lower the size, but never raise it above this.
    fn set_size(&self, limit: &str, size: Count) -> PyResult<()> {
        self.0.set_size(limit, size.0).or_raise()
    }

    /// Keep `reserve` units of `limit` for urgent routes.
    fn set_reserve(&self, limit: &str, reserve: Count) -> PyResult<()> {
        self.0.set_reserve(limit, reserve.0).or_raise()
    }

    /// Say how many seconds the venue's clock is ahead of this machine's; negative if behind.
    fn set_clock_offset(&self, seconds: f64) -> PyResult<()> {
        let ns = tickgate::core::nanos(Seconds::new(seconds.abs())?.0) as i64;
        self.0.clock().set_venue_offset(if seconds < 0.0 { -ns } else { ns });
        Ok(())
    }

    /// Admit nothing on `limit`, or on any, for `seconds`. It never shortens an earlier pause.
    #[pyo3(signature = (seconds, limit = None))]
    fn pause(&self, seconds: Seconds, limit: Option<&str>) -> PyResult<()> {
        self.0.pause(seconds.0, limit).or_raise()
    }

    /// Lift the pauses of `limit`, or of all.
    #[pyo3(signature = (limit = None))]
    fn resume(&self, limit: Option<&str>) -> PyResult<()> {
        self.0.resume(limit).or_raise()
    }

    /// Charge `units` to `limit` without asking. It may run into debt.
    #[pyo3(signature = (limit, units, key = None))]
    fn charge(&self, limit: &str, units: Count, key: Option<Label>) -> PyResult<()> {
        self.0.charge(limit, units.0, text(&key)).or_raise()
    }

    /// Free up to `n` slots of the cap `limit` without their permit.
    #[pyo3(signature = (limit, n = Count(1), key = None))]
    #[pyo3(text_signature = "($self, limit, n=1, key=None)")]
    fn release(&self, limit: &str, n: Count, key: Option<Label>) -> PyResult<()> {
        self.0.release(limit, n.0, text(&key)).or_raise()
    }

    /// Take a report from elsewhere, such as a status endpoint. `reset` is in seconds from now.
    ///
    /// On a cap it sets the count; on other kinds it can only reveal traffic that went past the
    /// limiter.
    #[pyo3(signature = (limit, used = None, reset = None, *, remaining = None, size = None, key = None))]
    fn observe(
        &self,
        limit: &str,
        used: Option<Count>,
        reset: Option<Seconds>,
        remaining: Option<Count>,
        size: Option<Count>,
        key: Option<Label>,
    ) -> PyResult<()> {
        let [used, remaining, size] =
            [used, remaining, size].map(|count| count.map(|count| count.0));
        let seen = Observation { used, remaining, size, reset: reset.map(|reset| reset.0) };
        self.0.observe(limit, seen, text(&key)).or_raise()
    }

    /// A pacer for the WebSocket connection called `key`, which connects by the route `connect`.
    ///
    /// `settings` override the durations of the policy's `[session]`, in seconds.
    #[pyo3(signature = (connect, key, **settings))]
    fn session(
        &self,
        connect: &str,
        key: Label,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Session> {
        let changes = settings.map(|given| table(given.as_mapping(), &["session"])).transpose()?;
        let pacing = self.0.policy().pacing(changes.unwrap_or_default()).or_raise()?;
        Ok(Session(self.0.session(connect, &key.0, Some(pacing)).or_raise()?.into()))
    }

    /// The connection called `key` has ended: its limits start afresh.
    ///
    /// Release the permit that opened it as well.
    fn close(&self, key: Label) {
        self.0.close(&key.0);
    }

    /// Every limit's usage, by name; for a keyed limit, that of its fullest key.
    fn snapshot<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let limits = PyDict::new(py);
        for row in self.0.snapshot() {
            let fields = PyDict::new(py);
            fields.set_item("kind", row.limit.kind.name())?;
            fields.set_item("scope", row.scope.name())?;
            fields.set_item("size", row.usage.size)?;
            fields.set_item("reserve", row.usage.reserve)?;
            fields.set_item("used", row.usage.used)?;
            fields.set_item("remaining", row.usage.remaining)?;
            fields.set_item("reset", seconds(row.usage.reset))?;
            fields.set_item("paused", row.usage.paused.as_secs_f64())?;
            fields.set_item("guard", row.limit.effective_guard().as_secs_f64())?;
            fields.set_item("keys", row.keys)?;
            limits.set_item(row.limit.name, fields)?;
        }
        Ok(limits)
    }

    fn __repr__(&self) -> String {
        format!("<Limiter on {}>", self.policy().__repr__())
    }
}
