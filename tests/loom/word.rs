//! The core's words, made of loom's atomics with the orderings of the real ones.

use std::cell::RefCell;

use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use loom::thread::JoinHandle;
use tickgate::core::{Memory, Word};

/// Without `SOUND`, a swap is a read and then a write: a fault that the models must notice.
#[derive(Clone, Copy)]
pub enum Modelled<const SOUND: bool = true> {}

impl<const SOUND: bool> Memory for Modelled<SOUND> {
    type Narrow = Numbered<SOUND>;
    type Wide = Numbered<SOUND>;
}

/// loom has no 128-bit atomic, so a word holds its value's number in `VALUES`.
#[derive(Default)]
pub struct Numbered<const SOUND: bool>(AtomicU64);

// A model's threads all run on the thread of its test.
std::thread_local! {
    static VALUES: RefCell<Vec<u128>> = RefCell::new(vec![0]);
}

loom::thread_local! {
    static STALL: RefCell<Option<(usize, JoinHandle<()>)>> = RefCell::new(None);
}

/// Runs `act`, which stalls after `steps` uses of a word until `other` has finished.
pub fn stalling<T>(steps: usize, other: JoinHandle<()>, act: impl FnOnce() -> T) -> T {
    STALL.with(|stall| stall.replace(Some((steps, other))));
    let result = act();
    STALL.with(RefCell::take).into_iter().for_each(|(_, other)| other.join().unwrap());
    result
}

fn step() {
    match STALL.with(RefCell::take) {
        Some((0, other)) => other.join().unwrap(),
        later => drop(STALL.with(|it| it.replace(later.map(|(steps, other)| (steps - 1, other))))),
    }
}

fn number(value: impl Into<u128>) -> u64 {
    let value = value.into();
    VALUES.with_borrow_mut(|values| {
        if !values.contains(&value) {
            values.push(value);
        }
        values.iter().take_while(|&&known| known != value).count() as u64
    })
}

fn value<T: TryFrom<u128>>(number: u64) -> T {
    VALUES.with_borrow(|values| values[number as usize]).try_into().ok().unwrap()
}

impl<T: Copy + Into<u128> + TryFrom<u128>, const SOUND: bool> Word<T> for Numbered<SOUND> {
    fn get(&self) -> T {
        step();
        value(self.0.load(Acquire))
    }

    fn set(&self, value: T) {
        step();
        self.0.store(number(value), Release);
    }

    fn swap_from(&self, old: T, new: T) -> Result<(), T> {
        if !SOUND {
            self.set(new);
            return Ok(());
        }
        step();
        self.0.compare_exchange(number(old), number(new), AcqRel, Acquire).map(drop).map_err(value)
    }
}
