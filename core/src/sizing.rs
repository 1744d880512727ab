//! A limit's size and reserve, as the user and the venue change them.

use crate::{LimitError, Memory, Meter, Word};

/// The largest reserve.
pub(crate) const MAX_RESERVE: u32 = (1 << 31) - 2;
const SIZE_BITS: u32 = 33;
const SIZE_FIELD: u64 = (1 << SIZE_BITS) - 1;

/// How many times its size a forced request may fill a limit. A bucket's times still fit in 64
/// bits.
const OVERDRAFT: u32 = 16;

/// How far a route may fill its limits.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub urgent: bool,
    pub forced: bool,
}

impl Access {
    pub const USUAL: Self = Self { urgent: false, forced: false };
    pub const URGENT: Self = Self { urgent: true, forced: false };
}

/// In the line: `reserve + 1:31 | size + 1:33`, where a zero field stands for the policy's value.
#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub size: u32,
    pub reserve: u32,
    pub parts: u32,
}

impl Sizing {
    #[inline(always)]
    fn changed_by(self, bits: u64) -> Self {
        let or = |field: u64, usual| field.checked_sub(1).map_or(usual, |value| value as u32);
        Self {
            size: or(bits & SIZE_FIELD, self.size),
            reserve: or(bits >> SIZE_BITS, self.reserve),
            ..self
        }
    }

    /// The most parts that may be in use after a request.
    #[inline(always)]
    pub const fn room(self, access: Access) -> u32 {
        let units = match access {
            Access { forced: true, .. } => self.size.saturating_mul(OVERDRAFT),
            Access { urgent: true, .. } => self.size,
            _ => self.size.saturating_sub(self.reserve),
        };
        units.saturating_mul(self.parts)
    }
}

/// In the line: `the user's ceiling:32 | the venue's last word:32`, where zero is none.
fn sources(bits: u64) -> (Option<u32>, Option<u32>) {
    let given = |field: u32| (field > 0).then_some(field);
    (given((bits >> 32) as u32), given(bits as u32))
}

/// How a limit's size and reserve have been changed from the policy's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resizing {
    /// By [`Meter::set_size`].
    pub chosen: Option<u32>,
    /// By [`Meter::adopt_size`].
    pub reported: Option<u32>,
    /// By [`Meter::set_reserve`].
    pub reserve: Option<u32>,
}

/// Keeps the branch that calls it out of the straight path.
#[cold]
fn seldom() {}

impl<M: Memory> Meter<'_, M> {
    /// The size in force.
    pub fn size(&self) -> u32 {
        self.sizing().size
    }

    /// The reserve in force.
    pub fn reserve(&self) -> u32 {
        self.sizing().reserve
    }

    /// The size in force, in parts.
    pub fn capacity(&self) -> u64 {
        self.in_parts(self.size())
    }

    /// How many parts a unit has.
    pub fn parts(&self) -> u32 {
        self.spec.sizing.parts
    }

    pub(crate) fn in_parts(&self, units: u32) -> u64 {
        u64::from(units) * u64::from(self.parts())
    }

    /// The whole units that `parts` take up.
    pub(crate) fn in_units(&self, parts: u64) -> u64 {
        parts.div_ceil(self.parts().max(1).into())
    }

    /// Changes the size and keeps the usage. A venue's report can lower it, but not raise it.
    pub fn set_size(&self, size: u32) -> Result<(), LimitError> {
        self.check_size(size)?;
        self.state
            .line
            .size_sources
            .change(|bits| Some(u64::from(size) << 32 | bits & 0xffff_ffff));
        self.store_size(size);
        Ok(())
    }

    /// Says whether [`set_size`](Self::set_size) would accept `size`.
    pub fn check_size(&self, size: u32) -> Result<(), LimitError> {
        self.spec.check_size(size, self.reserve())
    }

    /// Takes `size` as the venue's own figure, up to any that [`set_size`](Self::set_size) gave.
    pub fn adopt_size(&self, size: u32) {
        if self.spec.check_size(size.max(1), 0).is_err() {
            return;
        }
        let word = &self.state.line.size_sources;
        word.change(|bits| (bits as u32 != size).then_some(bits >> 32 << 32 | u64::from(size)));
        let allowed = sources(word.get()).0.map_or(size, |ceiling| ceiling.min(size));
        if allowed != self.size() {
            self.store_size(allowed);
        }
    }

    /// What the venue takes the size to be: its last word, or else the most that anyone has said.
    pub fn venue_size(&self) -> u32 {
        let (ceiling, reported) = sources(self.state.line.size_sources.get());
        reported.unwrap_or(self.spec.sizing.size.max(ceiling.unwrap_or(0)))
    }

    /// Keeps `reserve` units for urgent routes.
    pub fn set_reserve(&self, reserve: u32) -> Result<(), LimitError> {
        self.spec.check_size(self.size(), reserve)?;
        let field = (u64::from(reserve) + 1) << SIZE_BITS;
        self.state.line.sizing.change(|bits| Some(field | bits & SIZE_FIELD));
        Ok(())
    }

    /// How the size and reserve have been changed.
    pub fn resizing(&self) -> Resizing {
        let (chosen, reported) = sources(self.state.line.size_sources.get());
        let reserve = (self.state.line.sizing.get() >> SIZE_BITS).checked_sub(1);
        Resizing { chosen, reported, reserve: reserve.map(|reserve| reserve as u32) }
    }

    /// Returns to the policy's size and reserve.
    pub fn restore_size(&self) {
        self.state.line.size_sources.set(0);
        self.state.line.sizing.set(0);
    }

    fn store_size(&self, size: u32) {
        self.state.line.sizing.change(|bits| Some(bits & !SIZE_FIELD | (u64::from(size) + 1)));
    }

    #[inline(always)]
    pub(crate) fn sizing(&self) -> Sizing {
        self.spec.sizing.changed_by(self.state.line.sizing.get())
    }

    /// The most that may be in use now, given that the policy says `usual`.
    #[inline(always)]
    pub(crate) fn room(&self, usual: u32, access: &Access) -> u64 {
        match self.state.line.sizing.get() {
            0 => usual.into(),
            bits => {
                seldom();
                self.spec.sizing.changed_by(bits).room(*access).into()
            }
        }
    }
}
