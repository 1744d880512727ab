use std::sync::Mutex;

use pyo3::prelude::*;
use tickgate::Action;

use crate::convert::{Seconds, lock, seconds};

/// Paces one WebSocket connection and its successors, inside the limiter's connection limits.
///
/// It does no I/O: report what happens, and `poll` for what to do.
#[pyclass(frozen, module = "tickgate")]
pub struct Session(pub Mutex<tickgate::Session>);

#[pymethods]
impl Session {
    /// What to do now, and for `"wait"`, for how many seconds at most.
    ///
    /// The actions are `"wait"`, `"fetch_token"`, `"connect"`, `"ping"`, `"dead"` and `"renew"`.
    /// After either of the last two, close the socket and call `disconnected`.
    fn poll(&self, py: Python) -> (&'static str, f64) {
        match lock(py, &self.0).poll() {
            Action::Wait(wait) => ("wait", seconds(wait)),
            Action::FetchToken => ("fetch_token", 0.0),
            Action::Connect => ("connect", 0.0),
            Action::Ping => ("ping", 0.0),
            Action::Dead => ("dead", 0.0),
            Action::Renew => ("renew", 0.0),
        }
    }

    /// Whether the welcome has come, so that messages may be sent.
    #[getter]
    fn is_open(&self, py: Python) -> bool {
        lock(py, &self.0).is_open()
    }

    /// A new token has come.
    fn token_received(&self, py: Python) {
        lock(py, &self.0).token_received();
    }

    /// The welcome has come, or where the venue sends none, the socket has opened.
    #[pyo3(signature = (ping_interval = None))]
    fn welcome(&self, py: Python, ping_interval: Option<Seconds>) {
        lock(py, &self.0).welcome(ping_interval.map(|interval| interval.0));
    }

    /// A pong has come.
    fn pong(&self, py: Python) {
        lock(py, &self.0).pong();
    }

    /// The connection has ended, or an attempt has failed. Its slot and its own limits are freed.
    fn disconnected(&self, py: Python) {
        lock(py, &self.0).disconnected();
    }

    fn __repr__(&self, py: Python) -> &'static str {
        if self.is_open(py) { "<Session, open>" } else { "<Session, not open>" }
    }
}
