use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::convert::{Count, lock};
use crate::errors::OrRaise;
use crate::reply::{self, Text};
use crate::route::Route;

/// The receipt for one admission. Dropping it changes nothing: the request stays charged.
///
/// It is settled or cancelled once. Its cap slots go back on `release`, or at the end of `with`,
/// except that those of a cap that expires, such as open orders, outlive the block.
#[pyclass(frozen, module = "tickgate")]
pub struct Permit {
    /// Borrows from `route`.
    permit: Mutex<tickgate::Permit<'static>>,
    route: Py<Route>,
}

impl Permit {
    /// Keeps a permit that `route` has given.
    #[inline(always)]
    pub fn new(permit: tickgate::Permit<'static>, route: &Bound<Route>) -> Self {
        debug_assert!(std::ptr::eq(permit.route(), &route.get().0));
        Self { permit: Mutex::new(permit), route: route.clone().unbind() }
    }
}

#[pymethods]
impl Permit {
    /// Do all that an HTTP reply calls for: refunds, reports and pauses.
    ///
    /// `headers` is any mapping, or pairs. Values that are missing, malformed or absurd are ignored.
    #[pyo3(signature = (status, headers = None, body = None))]
    fn settle<'py>(
        &self,
        py: Python<'py>,
        status: i64,
        headers: Option<&Bound<'py, PyAny>>,
        body: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (headers, body) = (reply::headers(headers)?, Text::of_body(body)?);
        let headers = headers.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        let (status, body) = (status.try_into().unwrap_or(u16::MAX), body.as_ref());
        let outcome = lock(py, &self.permit).settle(status, headers, body);
        reply::outcome(py, outcome)
    }

    /// `settle` for the reply to a WebSocket message.
    fn settle_message<'py>(
        &self,
        py: Python<'py>,
        body: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let body = Text::of_body(body)?;
        let outcome = lock(py, &self.permit).settle_message(body.as_ref());
        reply::outcome(py, outcome)
    }

    /// The request was never sent: its whole cost goes back.
    fn cancel(&self, py: Python) {
        lock(py, &self.permit).cancel();
    }

    /// Give back the cost of `n` items that were left out, or with `limit`, `n` units of it.
    #[pyo3(signature = (n, limit = None))]
    fn refund(&self, py: Python, n: Count, limit: Option<&str>) -> PyResult<()> {
        let Some(limit) = limit else {
            lock(py, &self.permit).refund(n.0);
            return Ok(());
        };
        let refunded = lock(py, &self.permit).refund_to(limit, n.0);
        refunded.or_raise()
    }

    /// Give back `n` slots on each cap, or all that the permit holds.
    #[pyo3(signature = (n = None))]
    fn release(&self, py: Python, n: Option<Count>) {
        lock(py, &self.permit).release(n.map(|n| n.0));
    }

    /// The route that admitted the request.
    #[getter]
    fn route(&self) -> &Py<Route> {
        &self.route
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) {
        lock(py, &self.permit).finish();
    }

    fn __repr__(&self) -> String {
        format!("<Permit for {}>", self.route.get().0.name())
    }
}
