use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use tickgate::Refusal;

use crate::convert::{Count, Label, Seconds, seconds};
use crate::errors::{OrRaise, Raise};
use crate::limiter::Limiter;
use crate::permit::Permit;

/// A kind of request, with its cost on each limit.
///
/// `n` is the number of items in a request, such as the orders in a batch. A request that costs
/// more than a limit holds raises `NeverFitsError`, since no wait would help.
#[pyclass(frozen, module = "tickgate")]
pub struct Route(pub tickgate::Route, Option<String>);

impl Route {
    pub fn new(route: tickgate::Route, key: Option<Label>, urgent: Option<bool>) -> Self {
        let urgent = urgent.unwrap_or(route.is_urgent());
        Self(route.urgent(urgent), key.map(|key| key.0))
    }
}

#[pymethods]
impl Route {
    /// Admit the request if it fits: the fastest form, with no receipt.
    #[pyo3(signature = (n = Count(1)), text_signature = "($self, n=1)")]
    fn allow(&self, n: Count) -> PyResult<bool> {
        if self.0.allow(n.0) { Ok(true) } else { self.0.check_size(n.0).map(|()| false).or_raise() }
    }

    /// Admit the request if it fits, and return its permit; otherwise return `None`.
    #[pyo3(signature = (n = Count(1)), text_signature = "($self, n=1)")]
    fn try_acquire(this: &Bound<Self>, n: Count) -> PyResult<Option<Permit>> {
        match Permit::issue(this, |route| route.try_acquire(n.0)) {
            Ok(permit) => Ok(Some(permit)),
            Err(Refusal::Later { .. }) => Ok(None),
            Err(never) => Err(never.raise()),
        }
    }

    /// The seconds until the request fits; `inf` if only a release can help. Charges nothing.
    #[pyo3(signature = (n = Count(1)), text_signature = "($self, n=1)")]
    fn wait_time(&self, n: Count) -> PyResult<f64> {
        self.0.wait_time(n.0).map(seconds).or_raise()
    }

    /// Raise `RateLimitedError`, which names the limit, unless the request fits. Charges nothing.
    #[pyo3(signature = (n = Count(1)), text_signature = "($self, n=1)")]
    fn check(&self, n: Count) -> PyResult<()> {
        self.0.check(n.0).or_raise()
    }

    /// What a request of `n` items costs on each limit.
    #[pyo3(signature = (n = Count(1)), text_signature = "($self, n=1)")]
    fn costs<'py>(&self, py: Python<'py>, n: Count) -> PyResult<Bound<'py, PyDict>> {
        self.0.costs(n.0).into_py_dict(py)
    }

    /// Its name in the policy.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Whether it may spend reserves.
    #[getter]
    fn urgent(&self) -> bool {
        self.0.is_urgent()
    }

    /// The limiter that it charges.
    #[getter]
    fn limiter(&self) -> Limiter {
        Limiter(self.0.limiter().clone())
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let look_up = Bound::new(py, self.limiter())?.getattr("route")?;
        Ok((look_up, (self.name(), &self.1, self.urgent()).into_pyobject(py)?))
    }

    fn __repr__(&self) -> String {
        let costs: Vec<_> =
            self.0.costs(1).map(|(limit, cost)| format!("{limit}={cost}")).collect();
        format!("<Route {}: {}>", self.0.name(), costs.join(", "))
    }
}

/// A route on a sliding window of its own: at most `size` in any `per` seconds.
#[pyfunction]
#[pyo3(signature = (size, per = None), text_signature = "(size, per=1.0)")]
pub fn rate(size: Count, per: Option<Seconds>) -> PyResult<Route> {
    let per = per.map_or(std::time::Duration::from_secs(1), |per| per.0);
    tickgate::rate(size.0, per).map(|route| Route(route, None)).or_raise()
}
