use std::sync::Mutex;

use pyo3::prelude::*;

use crate::convert::{Count, Label, lock, text};
use crate::errors::OrRaise;
use crate::limiter::Limiter;
use crate::policy::Policy;

/// How a master account has divided the quota of the policy's tier among sub-accounts.
///
/// It mirrors what is set at the venue, and changes nothing there.
#[pyclass(frozen, module = "tickgate")]
pub struct Allocation(Mutex<tickgate::Allocation>);

#[pymethods]
impl Allocation {
    #[new]
    fn new(policy: &Policy) -> PyResult<Self> {
        tickgate::Allocation::new(&policy.0).map(Mutex::new).map(Self).or_raise()
    }

    /// The quota of the master and all allocations together.
    #[getter]
    fn total(&self, py: Python) -> u32 {
        lock(py, &self.0).total()
    }

    /// A sub-account's quota, or the master's, which is what is left.
    #[pyo3(signature = (sub_account = None))]
    fn quota(&self, py: Python, sub_account: Option<Label>) -> u32 {
        lock(py, &self.0).quota(text(&sub_account))
    }

    /// Give a sub-account `quota`, in place of what it had. Raises `ValueError` if less is left.
    fn allocate(&self, py: Python, sub_account: Label, quota: Count) -> PyResult<()> {
        lock(py, &self.0).allocate(&sub_account.0, quota.0).or_raise()
    }

    /// Return a sub-account to the default, and its allocation to the master.
    fn remove(&self, py: Python, sub_account: Label) {
        lock(py, &self.0).remove(&sub_account.0);
    }

    /// Change the total. A rise leaves allocations as they are; a fall scales each in proportion.
    fn set_total(&self, py: Python, total: Count) {
        lock(py, &self.0).set_total(total.0);
    }

    /// `set_total` with the quota of `tier`.
    fn set_tier(&self, py: Python, tier: Label) -> PyResult<()> {
        lock(py, &self.0).set_tier(&tier.0).or_raise()
    }

    /// Resize a running limiter to a sub-account's quota, or the master's, keeping its usage.
    #[pyo3(signature = (limiter, sub_account = None))]
    fn apply(&self, py: Python, limiter: &Limiter, sub_account: Option<Label>) -> PyResult<()> {
        lock(py, &self.0).apply(&limiter.0, text(&sub_account)).or_raise()
    }

    fn __repr__(&self, py: Python) -> String {
        format!(
            "<Allocation of {}, with {} left to the master>",
            self.total(py),
            self.quota(py, None)
        )
    }
}
