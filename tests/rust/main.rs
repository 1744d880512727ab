//! tickgate's behaviour, through its public Rust API.

mod cases;
mod clock;
mod controls;
mod exactness;
mod keys;
mod kinds;
mod model;
mod never_over;
mod policy_files;
mod presets;
mod routing;
mod support;
mod threads;
