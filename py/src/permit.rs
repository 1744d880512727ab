use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tickgate::Refusal;

use crate::convert::Count;
use crate::errors::OrRaise;
use crate::route::Route;

/// The receipt for one admission. Dropping it changes nothing: the request stays charged.
///
/// Nothing goes back twice. Leaving a `with` block releases its cap slots.
#[pyclass(frozen, module = "tickgate")]
pub struct Permit {
    /// Borrows from `route`. The lock is never held while Python runs.
    permit: Mutex<tickgate::Permit<'static>>,
    route: Py<Route>,
}

impl Permit {
    /// Keeps the permit that `admit` gets from `route`.
    #[inline(always)]
    pub fn issue<'r>(
        route: &'r Bound<Route>,
        admit: impl FnOnce(&tickgate::Route) -> Result<tickgate::Permit, Refusal>,
    ) -> Result<Self, Refusal<'r>> {
        // SAFETY: a Python object never moves and a frozen one never changes. The result either
        // owns a reference to it or borrows it for `'r`.
        let kept: &'static _ = unsafe { &*std::ptr::from_ref(&route.get().0) };
        Ok(Self { permit: Mutex::new(admit(kept)?), route: route.clone().unbind() })
    }

    fn lock(&self) -> MutexGuard<'_, tickgate::Permit<'static>> {
        self.permit.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Permit {
    /// The request was never sent: its whole cost goes back.
    fn cancel(&self) {
        self.lock().cancel();
    }

    /// Give back the cost of `n` items that were left out, or with `limit`, `n` units of it.
    #[pyo3(signature = (n, limit = None))]
    fn refund(&self, n: Count, limit: Option<&str>) -> PyResult<()> {
        let Some(limit) = limit else {
            self.lock().refund(n.0);
            return Ok(());
        };
        let refunded = self.lock().refund_to(limit, n.0);
        refunded.or_raise()
    }

    /// Give back `n` slots on each cap, or all that the permit holds.
    #[pyo3(signature = (n = None))]
    fn release(&self, n: Option<Count>) {
        self.lock().release(n.map(|n| n.0));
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
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        self.release(None);
    }

    fn __repr__(&self) -> String {
        format!("<Permit for {}>", self.route.get().0.name())
    }
}
