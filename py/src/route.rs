use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use tickgate::Refusal;

use crate::convert::{Count, Label, Seconds, seconds};
use crate::errors::{OrRaise, Raise};
use crate::limiter::Limiter;
use crate::permit::Permit;
use crate::reply::Text;
use crate::waiting;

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

    /// # Safety
    /// Whatever borrows from the result must be kept with a reference to `this`, or end before it.
    #[inline(always)]
    pub unsafe fn unbound(this: &Bound<Self>) -> &'static tickgate::Route {
        // SAFETY: a Python object never moves, and a frozen one never changes.
        unsafe { &*std::ptr::from_ref(&this.get().0) }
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
        // SAFETY: a permit keeps its route, and a refusal ends here.
        match unsafe { Self::unbound(this) }.try_acquire(n.0) {
            Ok(permit) => Ok(Some(Permit::new(permit, this))),
            Err(Refusal::Later { .. }) => Ok(None),
            Err(never) => Err(never.raise()),
        }
    }

    /// Wait until the request is admitted, in turn with the others that wait in this process.
    ///
    /// Raises `RateLimitedError` at once if it cannot fit within `timeout` seconds; on a full cap it
    /// waits, since a release may come. On a `ManualClock` it moves the clock on instead.
    #[pyo3(signature = (n = Count(1), timeout = None), text_signature = "($self, n=1, timeout=None)")]
    fn acquire(this: &Bound<Self>, n: Count, timeout: Option<Seconds>) -> PyResult<Permit> {
        let (items, timeout) = (n.0, timeout.map(|timeout| timeout.0));
        Self::_try_unqueued(this, n, None).map_or_else(|| waiting::block(this, items, timeout), Ok)
    }

    /// The quick first step of a wait. It takes `timeout` only to check it.
    #[pyo3(signature = (n, _timeout, /))]
    fn _try_unqueued(this: &Bound<Self>, n: Count, _timeout: Option<Seconds>) -> Option<Permit> {
        // SAFETY: a permit keeps its route.
        unsafe { Self::unbound(this) }.try_acquire_unqueued(n.0).map(|it| Permit::new(it, this))
    }

    /// The number of items in a request with this body, by the policy's `items`; otherwise 1.
    fn items(&self, body: Option<Bound<PyAny>>) -> PyResult<u32> {
        self.0.items(Text::of_body(body)?.as_ref()).or_raise()
    }

    /// Whether `items` depends on the body.
    #[getter]
    fn counts_items(&self) -> bool {
        self.0.counts_items()
    }

    /// If its requests can be signed: the seconds that one may wait, and the header that shows it.
    #[getter]
    fn signature(&self) -> Option<(f64, Option<&str>)> {
        self.0.signature().map(|it| (it.longest_wait.as_secs_f64(), it.header))
    }

    /// The longest body that settling a reply with this status has a use for.
    fn useful_body(&self, status: u16) -> usize {
        self.0.useful_body(status)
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
