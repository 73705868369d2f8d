//! How numbers, names and complaints are written for a person.

use std::fmt::{self, Display};
use std::io::{self, Write};

/// A size in the largest binary unit that it reaches. It rounds up, so that a recommendation is
/// still enough when it is typed back in.
#[derive(Clone, Copy)]
pub struct Rounded(pub u64);

/// The same, with the exact count beside it.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

/// The largest binary unit that `bytes` reaches: its size and its name.
pub fn unit_of(bytes: u64) -> (u64, &'static str) {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    (1024_u64.pow(power), ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize])
}

impl Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match unit_of(self.0) {
            (1, _) => write!(f, "{} B", self.0),
            (unit, name) => {
                let hundredths = (u128::from(self.0) * 100).div_ceil(unit.into());
                write!(f, "{}.{:02} {name}", hundredths / 100, hundredths % 100)
            }
        }
    }
}

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes @ ..1024 => write!(f, "{bytes} B"),
            bytes => write!(f, "{} ({bytes} B)", Rounded(bytes)),
        }
    }
}

/// A number with its thousands set apart.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A number of things, such as `1 stream` or `1,024 streams`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Spells out the characters that would steer a terminal, reorder a line, or be illegal in XML.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders || matches!(c, '\u{fffe}' | '\u{ffff}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Writes one labelled line of a report.
pub fn row(f: &mut fmt::Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "  {label:<17}{value}")
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn complain(severity: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{severity}: {}", printable(&message.to_string()));
}
