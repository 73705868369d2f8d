//! What the reader passed over or assumed. Warnings of a kind are counted together, so a log of
//! any length has only a few.

use std::fmt;

/// Something in a log that was skipped or assumed, with all later cases of the same kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    oddity: Oddity,
    line: u64,
    count: u64,
}

impl Warning {
    /// The first line affected, counted from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// How many lines were affected.
    pub fn count(&self) -> u64 {
        self.count
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        if self.count > 1 {
            write!(f, " and {} more", self.count - 1)?;
        }
        f.write_str(match self.oddity {
            Oddity::LoggedFailure => ": skipped an allocation that failed in the logged run",
            Oddity::NullAllocation => ": skipped an allocation that returned a null pointer",
            Oddity::UnknownFree => ": skipped a free of an unknown address",
            Oddity::OtherSize => ": a free gives another size than its allocation; freed the block",
            Oddity::CutRow => ": skipped the last row, which is cut off",
            Oddity::NoLineEnd => ": the last row has no line end and may be cut off; kept it",
            Oddity::Comment => ": skipped a comment",
            Oddity::RepeatedHeader => ": the header is repeated; read on as the same run",
            Oddity::NoStreamColumn => ": no Stream column; assumed one stream",
            Oddity::NoThreadColumn => ": stream 0x2 without a Thread column; assumed one thread",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Oddity {
    LoggedFailure,
    NullAllocation,
    UnknownFree,
    OtherSize,
    CutRow,
    NoLineEnd,
    Comment,
    RepeatedHeader,
    NoStreamColumn,
    NoThreadColumn,
}

/// At most one warning for each oddity, in order of first appearance.
#[derive(Default)]
pub(super) struct Warnings(Vec<Warning>);

impl Warnings {
    #[cold]
    pub(super) fn note(&mut self, oddity: Oddity, line: u64) {
        match self.0.iter_mut().find(|known| known.oddity == oddity) {
            Some(known) => known.count += 1,
            None => self.0.push(Warning { oddity, line, count: 1 }),
        }
    }

    pub(super) fn as_slice(&self) -> &[Warning] {
        &self.0
    }
}
