//! Undoes a log's compression, known by its first bytes, so that pipes work like files.

use std::io::{self, Chain, Cursor, Read};

use super::error::{Cause, ReadError};

/// An input whose first bytes were read and then put back.
pub(super) type Peeked<R> = Chain<Cursor<Vec<u8>>, R>;

/// Makes up to `count` bytes available to [`first_bytes`] without consuming them.
pub(super) fn peek<R: Read>(mut input: R, count: u64) -> io::Result<Peeked<R>> {
    let mut start = Vec::new();
    input.by_ref().take(count).read_to_end(&mut start)?;
    Ok(Cursor::new(start).chain(input))
}

pub(super) fn first_bytes<R>(input: &Peeked<R>) -> &[u8] {
    input.get_ref().0.get_ref()
}

pub(super) enum Unpacked<R: Read> {
    Plain(Peeked<Persistent<R>>),
    #[cfg(feature = "compression")]
    Gzip(Box<flate2::read::MultiGzDecoder<Peeked<Persistent<R>>>>),
    #[cfg(feature = "compression")]
    Xz(Box<lzma_rust2::XzReader<io::BufReader<Peeked<Persistent<R>>>>>),
}

impl<R: Read> Unpacked<R> {
    pub(super) fn new(input: R) -> Result<Self, ReadError> {
        const GZIP: &[u8] = b"\x1f\x8b";
        const XZ: &[u8] = b"\xfd7zXZ\0";
        const UNPACK: &str = "unpack it first";
        const NEEDS_FEATURE: &str = "unpack it, or enable cuslab's `compression` feature";

        let input = peek(Persistent(input), 6)?;
        let (format, remedy) = match first_bytes(&input) {
            #[cfg(feature = "compression")]
            start if start.starts_with(GZIP) => {
                let decoder = flate2::read::MultiGzDecoder::new(input);
                return Ok(Self::Gzip(Box::new(decoder)));
            }
            #[cfg(feature = "compression")]
            XZ => {
                // Twice what `xz -9` needs. An archive may ask for 4 GiB.
                const MEMORY_LIMIT_KIB: u32 = 130 << 10;
                let input = io::BufReader::new(input);
                let decoder = lzma_rust2::XzReader::new_mem_limit(input, true, MEMORY_LIMIT_KIB);
                return Ok(Self::Xz(Box::new(decoder)));
            }
            start if start == XZ || start.starts_with(GZIP) => ("compressed", NEEDS_FEATURE),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", UNPACK),
            [b'B', b'Z', b'h', _, b'1', b'A'] => ("compressed with bzip2", UNPACK),
            [b'P', b'K', 3, 4, ..] => ("a zip archive or a workbook", "extract it as CSV"),
            _ => return Ok(Self::Plain(input)),
        };
        Err(Cause::Packed { format, remedy }.into())
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(input) => input.read(buffer),
            #[cfg(feature = "compression")]
            Self::Gzip(input) => input.read(buffer).map_err(|error| blame("gzip", error)),
            #[cfg(feature = "compression")]
            Self::Xz(input) => input.read(buffer).map_err(|error| blame("xz", error)),
        }
    }
}

/// Puts a decoder's error in the user's terms.
#[cfg(feature = "compression")]
fn blame(format: &str, error: io::Error) -> io::Error {
    let problem = match error.kind() {
        _ if error.raw_os_error().is_some() => return error,
        io::ErrorKind::OutOfMemory => "needs too much memory to unpack",
        _ => "is cut off or damaged",
    };
    let message = format!("the {format} archive {problem} ({error})");
    io::Error::new(error.kind(), message)
}

/// Repeats a read that a signal interrupted, which a decoder might not survive.
pub(super) struct Persistent<R>(R);

impl<R: Read> Read for Persistent<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }
}
