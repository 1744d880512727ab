//! The core's single-owner form behind a C API. It converts values and decides nothing.
//!
//! # Safety
//! Every function relies on the rules at the top of `include/tickgate_bare.h`.
#![no_std]
#![allow(non_camel_case_types, reason = "these are the names that C sees")]

mod meter;
#[cfg(feature = "prove-no-panic")]
mod no_panic;
mod route;

#[cfg(not(feature = "prove-no-panic"))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
