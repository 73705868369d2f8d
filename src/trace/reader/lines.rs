//! Cuts a log's bytes into numbered lines, in any Unicode encoding and with any line end.

use std::io::{self, Read};

use super::error::{Cause, ReadError};
use super::limits::MAX_LINE_BYTES;
use super::unpack::{Peeked, first_bytes, peek};

const CHUNK_BYTES: usize = 64 << 10;

/// A line without its line end. The text need not be valid UTF-8.
pub(super) struct Line<'a> {
    pub(super) number: u64,
    pub(super) text: &'a [u8],
    /// False if the input stops inside the line.
    pub(super) is_ended: bool,
}

pub(super) struct Lines<R> {
    input: Peeked<R>,
    wide: Option<WideText>,
    chunk: Box<[u8]>,
    /// Decoded text, of which `text[start..]` is yet to be returned.
    text: Vec<u8>,
    start: usize,
    /// The last line ended in CR, so an LF next belongs to it.
    after_cr: bool,
    at_end: bool,
    returned: u64,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R) -> io::Result<Self> {
        let input = peek(input, 4)?;
        Ok(Self {
            wide: WideText::detect(first_bytes(&input)),
            input,
            chunk: vec![0; CHUNK_BYTES].into(),
            text: Vec::new(),
            start: 0,
            after_cr: false,
            at_end: false,
            returned: 0,
        })
    }

    pub(super) fn next(&mut self) -> Result<Option<Line<'_>>, ReadError> {
        let mut length = 0;
        let line_end = loop {
            if self.after_cr && self.start < self.text.len() {
                self.after_cr = false;
                self.start += usize::from(self.text[self.start] == b'\n');
            }
            let unsearched = &self.text[self.start + length..];
            let found = memchr::memchr2(b'\n', b'\r', unsearched);
            length += found.unwrap_or(unsearched.len());
            if length > MAX_LINE_BYTES {
                return Err(Cause::LineTooLong.at(self.returned + 1));
            }
            match found {
                Some(index) => break Some(unsearched[index]),
                None if !self.at_end => self.refill()?,
                None if length == 0 => return Ok(None),
                None => break None,
            }
        };
        let text = &self.text[self.start..][..length];
        self.start += length + usize::from(line_end.is_some());
        self.after_cr = line_end == Some(b'\r');
        self.returned += 1;
        Ok(Some(Line { number: self.returned, text, is_ended: line_end.is_some() }))
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.text.drain(..self.start);
        self.start = 0;
        let count = self.input.read(&mut self.chunk)?;
        self.at_end = count == 0;
        match &mut self.wide {
            Some(wide) => wide.decode(&self.chunk[..count], &mut self.text),
            None => self.text.extend_from_slice(&self.chunk[..count]),
        }
        Ok(())
    }
}

/// Decodes UTF-16 or UTF-32. Surrogates become U+FFFD: no cell that counts can hold one.
struct WideText {
    unit_bytes: usize,
    is_big_endian: bool,
    /// The first `filled` bytes of the next code unit, in place.
    unit: u32,
    filled: usize,
}

impl WideText {
    /// Goes by the byte order mark, or else by the zeros that pad a first character in Latin-1.
    fn detect(start: &[u8]) -> Option<Self> {
        let (unit_bytes, is_big_endian) = match start {
            [0xff, 0xfe, 0, 0] | [1..=0xff, 0, 0, 0] => (4, false),
            [0, 0, 0xfe, 0xff] | [0, 0, 0, 1..=0xff] => (4, true),
            [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => (2, false),
            [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => (2, true),
            _ => return None,
        };
        Some(Self { unit_bytes, is_big_endian, unit: 0, filled: 0 })
    }

    fn decode(&mut self, bytes: &[u8], utf8: &mut Vec<u8>) {
        for &byte in bytes {
            let place =
                if self.is_big_endian { self.unit_bytes - 1 - self.filled } else { self.filled };
            self.unit |= u32::from(byte) << (8 * place);
            self.filled += 1;
            if self.filled == self.unit_bytes {
                match char::from_u32(self.unit).unwrap_or(char::REPLACEMENT_CHARACTER) {
                    ascii @ '\0'..='\x7f' => utf8.push(ascii as u8),
                    other => utf8.extend_from_slice(other.encode_utf8(&mut [0; 4]).as_bytes()),
                }
                (self.unit, self.filled) = (0, 0);
            }
        }
    }
}
