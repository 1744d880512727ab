//! Python values as arguments, with errors that name what was wrong.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyBool, PyString};

/// A number of items, units or slots.
pub struct Count(pub u32);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    #[inline]
    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        value.extract().map(Self).map_err(|error| out_of_range(&value, error, u32::MAX.into()))
    }
}

/// A time on a manual clock.
pub struct Nanos(pub u64);

impl FromPyObject<'_, '_> for Nanos {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let most = tickgate::core::END_OF_TIME;
        value.extract().map(Self).map_err(|error| out_of_range(&value, error, most))
    }
}

#[cold]
fn out_of_range(value: &Bound<PyAny>, error: PyErr, most: u64) -> PyErr {
    if !error.is_instance_of::<PyOverflowError>(value.py()) {
        return error;
    }
    PyValueError::new_err(format!("expected a whole number from 0 to {most}, not {value}"))
}

/// A duration in seconds, which may be infinite.
pub struct Seconds(pub Duration);

impl Seconds {
    pub fn new(seconds: f64) -> PyResult<Self> {
        if seconds >= 0.0 {
            return Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)));
        }
        Err(PyValueError::new_err(format!("expected 0 or more seconds, not {seconds}")))
    }
}

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::new(value.extract()?)
    }
}

/// A wait that may never end, in seconds.
pub fn seconds(wait: Option<Duration>) -> f64 {
    wait.map_or(f64::INFINITY, |wait| wait.as_secs_f64())
}

/// A key or a tier. An integer stands for its digits, so `1` and `"1"` are the same.
pub struct Label(pub String);

impl FromPyObject<'_, '_> for Label {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return value.extract().map(Self);
        }
        match value.extract::<i128>() {
            Ok(number) if !value.is_instance_of::<PyBool>() => Ok(Self(number.to_string())),
            _ => Err(PyTypeError::new_err(format!("expected a str or an int, not {:?}", *value))),
        }
    }
}

/// Lets go of the GIL while it waits: the holder may be waking a waiter, which runs Python code.
#[inline]
pub fn lock<'m, T>(py: Python, mutex: &'m Mutex<T>) -> MutexGuard<'m, T> {
    mutex.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
}

pub fn text(label: &Option<Label>) -> Option<&str> {
    label.as_ref().map(|label| label.0.as_str())
}
