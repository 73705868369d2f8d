//! What the checking mode reports.

use std::fmt;

use crate::status::Holder;

/// Where a stray write landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Damage {
    /// Before the buffer's start.
    Underrun,
    /// Past the buffer's end.
    Overrun,
    /// In the buffer, after it was freed.
    WriteAfterFree,
}

/// A stray write that the checking mode found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Corruption {
    /// Where it landed.
    pub damage: Damage,
    /// The first damaged byte, counted from the buffer's start.
    pub offset: isize,
    /// The buffer: its call site, label and size.
    pub buffer: Holder,
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.damage {
            Damage::Underrun => "a write before the start",
            Damage::Overrun => "a write past the end",
            Damage::WriteAfterFree => "a write after the free",
        };
        write!(f, "{what}, at byte {} of {}", self.offset, self.buffer)
    }
}
