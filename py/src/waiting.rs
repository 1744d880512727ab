//! Drives the host's tickets from Python's threads and event loops.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tickgate::Refusal;
use tickgate::waiting::{self, Turn};

use crate::convert::{Count, Seconds, lock, seconds};
use crate::errors::Raise;
use crate::permit::Permit;
use crate::route::Route;

/// How long the main thread sleeps before it looks for a signal, such as Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

enum Step<'py> {
    Done(Bound<'py, Permit>),
    Sleep(Option<Duration>),
}

fn step<'py>(py: Python<'py>, route: &Route, turn: Turn<'static>) -> PyResult<Step<'py>> {
    match turn {
        Turn::Admitted(permit) => route.issue(py, permit).map(Step::Done),
        Turn::Refused(refusal) => Err(refusal.raise()),
        Turn::Waiting { sleep, long } => {
            if let Some(reason) = long {
                let (has_lease, wait) = (!matches!(reason, Refusal::NoLease { .. }), reason.wait());
                let waiting = py.import("tickgate.waiting")?;
                waiting.call_method1(
                    "log_wait",
                    (route.name(), reason.limit(), has_lease.then(|| seconds(wait))),
                )?;
            }
            Ok(Step::Sleep(sleep))
        }
    }
}

/// Waits on this thread, without the GIL. Admission comes after the GIL is back, so that the
/// request can leave at once.
pub fn block<'py>(
    py: Python<'py>,
    route: &Route,
    n: u32,
    timeout: Option<Duration>,
) -> PyResult<Bound<'py, Permit>> {
    // SAFETY: the ticket ends with this call, and a permit goes to `issue`.
    let mut ticket = waiting::Ticket::new(unsafe { route.unbound() }, n, timeout);
    let is_main = py.import("tickgate.waiting")?.call_method0("is_main_thread")?.is_truthy()?;
    let waker = waiting::thread_waker();
    loop {
        let longest = match step(py, route, ticket.poll(&waker))? {
            Step::Done(permit) => return Ok(permit),
            Step::Sleep(longest) => longest,
        };
        let longest = [longest, is_main.then_some(SIGNAL_CHECK)].into_iter().flatten().min();
        py.detach(|| waiting::sleep(longest));
        py.check_signals()?;
    }
}

struct Callback(Py<PyAny>);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        Python::try_attach(|py| self.0.call0(py).map_err(|error| error.write_unraisable(py, None)));
    }
}

/// A place in the queue, for `tickgate.waiting`.
#[pyclass(frozen, module = "tickgate._tickgate")]
pub struct Ticket {
    /// Borrows from `route`, and so is declared, and dropped, before it.
    ticket: Mutex<Option<waiting::Ticket<'static>>>,
    route: Py<Route>,
    waker: Waker,
}

#[pymethods]
impl Ticket {
    #[new]
    fn new(route: Bound<Route>, n: Count, timeout: Option<Seconds>, wake: Py<PyAny>) -> Self {
        // SAFETY: the result keeps the route.
        let ticket =
            waiting::Ticket::new(unsafe { route.get().unbound() }, n.0, timeout.map(|it| it.0));
        Self {
            ticket: Some(ticket).into(),
            route: route.unbind(),
            waker: Arc::new(Callback(wake)).into(),
        }
    }

    /// The permit, or the longest to sleep before polling again.
    fn poll<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let turn = lock(py, &self.ticket).as_mut().map(|it| it.poll(&self.waker));
        let turn = turn.ok_or_else(|| PyRuntimeError::new_err("the ticket is closed"))?;
        match step(py, self.route.get(), turn)? {
            Step::Done(permit) => Ok(permit.into_any()),
            Step::Sleep(longest) => Ok(seconds(longest).into_pyobject(py)?.into_any()),
        }
    }

    /// Give the place up.
    fn close(&self, py: Python) {
        lock(py, &self.ticket).take();
    }
}
