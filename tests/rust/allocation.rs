//! Admission allocates nothing. This has a binary to itself, since it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use tickgate::{Atomic, Form, Limiter, Local, Options, Policy};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes on to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn exercise<M: Form>(venue: &str) {
    let limiter =
        Limiter::<M>::open(&Policy::venue(venue).unwrap(), Options::default().private()).unwrap();
    let names = limiter.policy().route_names();
    let routes: Vec<_> = names.map(|name| limiter.route(name, Some("key")).unwrap()).collect();
    assert_ne!(ALLOCATIONS.replace(0), 0, "the allocator is counting");
    let mut answers = [0; 2];
    for (call, route) in routes.iter().cycle().take(50_000).enumerate() {
        if let Ok(mut permit) = route.try_acquire(2) {
            permit.refund(1);
            permit.release(Some(1));
            permit.cancel();
        }
        if let Ok(mut permit) = route.try_acquire(1) {
            permit.settle(200, [("gw-ratelimit-remaining", "1")], "{}");
        }
        answers[usize::from(route.allow_at(1, limiter.clock().now()))] += 1;
        black_box(route.wait_time(call as u32)).ok();
    }
    assert_eq!(ALLOCATIONS.get(), 0);
    assert!(answers.iter().all(|&count| count > 0), "both admitted and refused");
}

#[test]
fn no_route_of_any_preset_allocates() {
    for venue in Policy::venues() {
        exercise::<Atomic>(venue);
        exercise::<Local>(venue);
    }
}
