use std::mem::MaybeUninit;

use tickgate::Allocation;

use crate::args::{output, required, tickgate_text};
use crate::form::either;
use crate::limiter::tickgate_limiter;
use crate::policy::tickgate_policy;
use crate::status::{guarded, tickgate_status};

/// How a master account has divided its quota among sub-accounts. It mirrors what is set at the
/// venue, and changes nothing there. One thread at a time may use it.
pub struct tickgate_allocation(Allocation);

/// Creates an allocation of nothing yet, out of the quota of the policy's tier.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_new(
    policy: Option<&tickgate_policy>,
    out: Option<&mut MaybeUninit<Box<tickgate_allocation>>>,
) -> tickgate_status {
    let new =
        || Ok(Box::new(tickgate_allocation(Allocation::new(&required(policy, "policy")?.0)?)));
    guarded(|| output(out, new))
}

/// Frees an allocation.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_free(allocation: Option<Box<tickgate_allocation>>) {
    drop(allocation);
}

/// The quota of the master and all allocations together.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_total(
    allocation: Option<&tickgate_allocation>,
    out: Option<&mut MaybeUninit<u32>>,
) -> tickgate_status {
    guarded(|| output(out, || Ok(required(allocation, "allocation")?.0.total())))
}

/// A sub-account's quota or, if `sub_account` is null, the master's, which is what is left.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_quota(
    allocation: Option<&tickgate_allocation>,
    sub_account: tickgate_text,
    out: Option<&mut MaybeUninit<u32>>,
) -> tickgate_status {
    let quota =
        || Ok(required(allocation, "allocation")?.0.quota(sub_account.optional("sub_account")?));
    guarded(|| output(out, quota))
}

/// Gives a sub-account `quota`, in place of what it had. It is an error if less is left.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_allocate(
    allocation: Option<&mut tickgate_allocation>,
    sub_account: tickgate_text,
    quota: u32,
) -> tickgate_status {
    guarded(|| {
        let sub_account = sub_account.required("sub_account")?;
        Ok(required(allocation, "allocation")?.0.allocate(sub_account, quota)?)
    })
}

/// Returns a sub-account to the default, and its allocation to the master.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_remove(
    allocation: Option<&mut tickgate_allocation>,
    sub_account: tickgate_text,
) -> tickgate_status {
    guarded(|| {
        required(allocation, "allocation")?.0.remove(sub_account.required("sub_account")?);
        Ok(())
    })
}

/// Changes the total. A rise leaves allocations as they are; a fall scales each in proportion.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_set_total(
    allocation: Option<&mut tickgate_allocation>,
    total: u32,
) -> tickgate_status {
    guarded(|| required(allocation, "allocation").map(|allocation| allocation.0.set_total(total)))
}

/// `tickgate_allocation_set_total` with the quota of `tier`.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_set_tier(
    allocation: Option<&mut tickgate_allocation>,
    tier: tickgate_text,
) -> tickgate_status {
    guarded(|| Ok(required(allocation, "allocation")?.0.set_tier(tier.required("tier")?)?))
}

/// Resizes a running limiter to a sub-account's quota or, if that is null, the master's.
#[unsafe(no_mangle)]
pub extern "C" fn tickgate_allocation_apply(
    allocation: Option<&tickgate_allocation>,
    limiter: Option<&tickgate_limiter>,
    sub_account: tickgate_text,
) -> tickgate_status {
    guarded(|| {
        let allocation = &required(allocation, "allocation")?.0;
        let sub_account = sub_account.optional("sub_account")?;
        Ok(
            either!(&required(limiter, "limiter")?.0, limiter => allocation.apply(limiter, sub_account))?,
        )
    })
}
