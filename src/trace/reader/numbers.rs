//! Reads whole numbers as programs and spreadsheets spell them, and refuses any spelling that has
//! lost digits or could mean two numbers.

use super::error::Flaw;

/// What may stand between groups of three digits.
const GROUP_MARKS: [&str; 9] =
    [",", ".", " ", "'", "_", "\u{a0}", "\u{2009}", "\u{202f}", "\u{2019}"];
/// A number that passed through an `f64` may have been rounded from here up.
const FIRST_INEXACT_FLOAT: u64 = 1 << f64::MANTISSA_DIGITS;

/// Reads the numbers of one column.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    /// The thousands separator that earlier cells have shown beyond doubt.
    group_mark: Option<&'static str>,
}

impl Numbers {
    #[inline]
    pub(super) fn parse(&mut self, cell: &[u8]) -> Result<u64, Flaw> {
        match cell {
            [b'0', b'x' | b'X', hex @ ..] => digits::<16>(hex),
            _ => digits::<10>(cell).or_else(|_| self.parse_formatted(cell)),
        }
    }

    #[cold]
    fn parse_formatted(&mut self, cell: &[u8]) -> Result<u64, Flaw> {
        // Text that is not UTF-8 is most likely Latin-1, whose no-break space is a group mark.
        let text = String::from_utf8(cell.to_vec())
            .unwrap_or_else(|_| cell.iter().copied().map(char::from).collect());
        let text = text.strip_prefix('+').unwrap_or(&text);
        if let Some((mantissa, exponent)) = text.split_once(['e', 'E']) {
            return scientific(mantissa, exponent);
        }
        let Some(whole) = without_zero_decimals(text) else {
            return self.grouped(text);
        };
        let (mark, decimals) = text[whole.len()..].split_at(1);
        match (decimals, ungroup(text)) {
            // 1.000 is one or a thousand.
            ("000", Some(_)) if whole.len() <= 3 && self.group_mark != Some(mark) => {
                Err(Flaw::Ambiguous)
            }
            (_, Some(_)) => self.grouped(text),
            _ if whole.contains(mark) => Err(Flaw::NotANumber),
            _ => exact_float(self.grouped(whole)?),
        }
    }

    fn grouped(&mut self, text: &str) -> Result<u64, Flaw> {
        let Some((mark, plain)) = ungroup(text) else {
            return digits::<10>(text.as_bytes());
        };
        self.group_mark = Some(mark);
        digits::<10>(plain.as_bytes())
    }
}

/// Each byte's value as a digit. A table, because a branch on hex digits is unpredictable.
const DIGIT_VALUES: [u8; 256] = {
    let mut values = [u8::MAX; 256];
    let mut byte = 0;
    while byte < 128 {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

#[inline]
fn digits<const RADIX: u64>(text: &[u8]) -> Result<u64, Flaw> {
    if text.is_empty() {
        return Err(Flaw::NotANumber);
    }
    text.iter().try_fold(0_u64, |value, &byte| {
        let digit = u64::from(DIGIT_VALUES[usize::from(byte)]);
        if digit >= RADIX {
            return Err(Flaw::NotANumber);
        }
        value.checked_mul(RADIX).and_then(|value| value.checked_add(digit)).ok_or(Flaw::TooLarge)
    })
}

fn without_zero_decimals(text: &str) -> Option<&str> {
    let (whole, decimals) = text.rsplit_once(['.', ','])?;
    decimals.bytes().all(|byte| byte == b'0').then_some(whole)
}

/// The separator and the bare digits of a number written in groups of three.
fn ungroup(text: &str) -> Option<(&'static str, String)> {
    GROUP_MARKS.into_iter().find_map(|mark| {
        let (first, rest) = text.split_once(mark)?;
        let is_grouped = matches!(first.len(), 1..=3)
            && !first.starts_with('0')
            && rest.split(mark).all(|group| group.len() == 3);
        is_grouped.then(|| (mark, text.replace(mark, "")))
    })
}

/// Accepts scientific notation only if it spells out every digit down to the units.
fn scientific(mantissa: &str, exponent: &str) -> Result<u64, Flaw> {
    let (whole, decimals) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let exponent: usize = exponent.parse().map_err(|_| Flaw::NotANumber)?;
    if whole.is_empty() || !whole.bytes().chain(decimals.bytes()).all(|byte| byte.is_ascii_digit())
    {
        return Err(Flaw::NotANumber);
    }
    let (moved, fraction) = decimals.split_at_checked(exponent).ok_or(Flaw::Rounded)?;
    if fraction.bytes().any(|byte| byte != b'0') {
        return Err(Flaw::NotANumber);
    }
    exact_float(digits::<10>([whole, moved].concat().as_bytes())?)
}

fn exact_float(value: u64) -> Result<u64, Flaw> {
    if value < FIRST_INEXACT_FLOAT { Ok(value) } else { Err(Flaw::Rounded) }
}
