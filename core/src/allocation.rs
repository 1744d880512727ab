//! One quota, divided between a master account and its sub-accounts.

use heapless::LinearMap;

/// Why an allocation was refused. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant has its message")]
pub enum AllocationError {
    #[error("a quota must be above zero")]
    Zero,
    #[error("{wanted} cannot be allocated: other sub-accounts leave {available}")]
    OverAllocated { wanted: u32, available: u32 },
    #[error("at most {0} sub-accounts can have an allocation")]
    TooMany(usize),
}

/// A master account's total quota, and the parts that it has given to up to `N` sub-accounts,
/// which `K` names. The master keeps what is left.
#[derive(Clone, Debug)]
pub struct Allocation<K: Eq, const N: usize> {
    total: u32,
    default: u32,
    allocated: LinearMap<K, u32, N>,
}

impl<K: Eq, const N: usize> Allocation<K, N> {
    /// A sub-account with no allocation gets `default`, which does not count against `total`.
    pub const fn new(total: u32, default: u32) -> Self {
        Self { total, default, allocated: LinearMap::new() }
    }

    /// The quota of the master and all allocations together.
    pub fn total(&self) -> u32 {
        self.total
    }

    /// A sub-account's quota, or for `None` the master's.
    pub fn quota(&self, sub_account: Option<&K>) -> u32 {
        match sub_account {
            Some(sub_account) => self.allocated.get(sub_account).copied().unwrap_or(self.default),
            None => self.total - self.allocated.values().sum::<u32>(),
        }
    }

    /// Gives a sub-account `quota`, in place of what it had.
    pub fn allocate(&mut self, sub_account: K, quota: u32) -> Result<(), AllocationError> {
        let available = self.quota(None) + self.allocated.get(&sub_account).unwrap_or(&0);
        match quota {
            0 => Err(AllocationError::Zero),
            wanted if wanted > available => {
                Err(AllocationError::OverAllocated { wanted, available })
            }
            _ => self
                .allocated
                .insert(sub_account, quota)
                .map(drop)
                .or(Err(AllocationError::TooMany(N))),
        }
    }

    /// Returns a sub-account to the default, and its allocation to the master.
    pub fn remove(&mut self, sub_account: &K) {
        self.allocated.remove(sub_account);
    }

    /// The account has changed tier. An upgrade raises only the total. A downgrade scales every
    /// allocation in proportion, rounding down.
    pub fn set_total(&mut self, total: u32) {
        if total < self.total {
            for quota in self.allocated.values_mut() {
                *quota = (u64::from(*quota) * u64::from(total) / u64::from(self.total)) as u32;
            }
        }
        self.total = total;
    }
}
