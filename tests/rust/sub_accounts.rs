//! Dividing KuCoin's unified quota between a master and its sub-accounts.

use tickgate::{Allocation, AllocationError, Error, Policy, Refusal};

use crate::support::Rig;

fn allocation(tier: &str) -> Allocation {
    Allocation::new(&Policy::venue("kucoin").unwrap().with_tier(tier).unwrap()).unwrap()
}

fn quotas(allocation: &Allocation) -> [u32; 4] {
    [None, Some("a"), Some("b"), Some("new")].map(|account| allocation.quota(account))
}

#[test]
fn the_master_gets_what_is_left_and_the_default_is_not_counted() {
    let mut allocation = allocation("vip5");
    assert_eq!(quotas(&allocation), [900, 10, 10, 10]);
    allocation.allocate("a", 500).unwrap();
    allocation.allocate("b", 300).unwrap();
    allocation.allocate("a", 550).unwrap();
    let over = AllocationError::OverAllocated { wanted: 351, available: 350 };
    assert!(
        matches!(allocation.allocate("b", 351), Err(Error::Allocation(cause)) if cause == over)
    );
    assert!(allocation.allocate("b", 0).is_err());
    assert_eq!(quotas(&allocation), [50, 550, 300, 10]);
    allocation.remove("a");
    assert_eq!(quotas(&allocation), [600, 10, 300, 10]);
    assert!(matches!(Allocation::new(&Policy::venue("bulk").unwrap()), Err(Error::NoSubAccounts)));
}

#[test]
fn an_upgrade_raises_the_total_and_a_downgrade_scales_everyone() {
    let mut allocation = allocation("vip0");
    allocation.allocate("a", 200).unwrap();
    allocation.set_tier("vip7").unwrap();
    assert_eq!(quotas(&allocation), [1000, 200, 10, 10]);
    // KuCoin's example: from 1,000 to 700 leaves each with 70%.
    allocation.set_total(1000);
    allocation.allocate("a", 500).unwrap();
    allocation.allocate("b", 15).unwrap();
    allocation.set_total(700);
    assert_eq!(quotas(&allocation), [340, 350, 10, 10]);
}

#[test]
fn quotas_apply_to_running_limiters() {
    let (master, sub) = (Rig::venue("kucoin", "vip5"), Rig::venue("kucoin", "sub-account"));
    let (order, mut allocation) = (master.route("ws.order"), allocation("vip5"));
    assert!(order.allow(100) && sub.route("ws.order").allow(10));
    for (given, left) in [(600, (200, 590)), (900, (0, 890)), (50, (750, 40))] {
        allocation.allocate("a", given).unwrap();
        allocation.apply(&master.limiter, None).unwrap();
        allocation.apply(&sub.limiter, Some("a")).unwrap();
        assert_eq!((master.left("unified"), sub.left("unified")), left);
        assert_eq!(matches!(order.check(1), Err(Refusal::NeverFits { .. })), given == 900);
    }
}
