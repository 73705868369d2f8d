//! Reads a whole log, and checks along the way what the reader promises of any input.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cuslab::trace::{Event, EventKind, ReadError, Reader};

#[derive(Debug, PartialEq)]
pub struct Reading {
    pub events: Vec<Event>,
    pub allocations: u64,
    pub peak_live_bytes: u64,
    pub streams: usize,
    pub warnings: Vec<String>,
}

impl Reading {
    /// The events without their line numbers.
    pub fn replay(&self) -> Vec<(EventKind, u64, usize, usize)> {
        let events = self.events.iter();
        events.map(|e| (e.kind, e.bytes, e.slot, e.stream)).collect()
    }

    #[track_caller]
    pub fn assert_warns(&self, expected: &[&str]) {
        let mut pairs = self.warnings.iter().zip(expected);
        let agree = pairs.all(|(warning, part)| warning.contains(part));
        assert!(agree && self.warnings.len() == expected.len(), "{:?}", self.warnings);
    }
}

pub fn try_read(input: impl Read) -> Result<Reading, ReadError> {
    let mut reader = Reader::new(input)?;
    let mut events = Vec::new();
    let mut slots: Vec<Option<u64>> = Vec::new();
    let (mut live, mut peak, mut allocations, mut streams) = (0, 0, 0, 0);
    while let Some(event) = reader.next() {
        let event = event.inspect_err(|_| assert!(reader.next().is_none()))?;
        assert!(event.bytes > 0 && event.stream <= streams);
        streams = streams.max(event.stream + 1);
        if event.slot == slots.len() {
            assert!(slots.iter().all(Option::is_some), "a free slot was passed over");
            slots.push(None);
        }
        match event.kind {
            EventKind::Allocate => {
                assert_eq!(slots[event.slot].replace(event.bytes), None);
                allocations += 1;
                live += event.bytes.div_ceil(256) * 256;
                peak = live.max(peak);
            }
            EventKind::Free => {
                assert_eq!(slots[event.slot].take(), Some(event.bytes));
                live -= event.bytes.div_ceil(256) * 256;
            }
        }
        assert_eq!(
            (reader.allocations(), reader.peak_live_bytes(), reader.streams()),
            (allocations, peak, streams)
        );
        events.push(event);
    }
    Ok(Reading {
        events,
        allocations,
        peak_live_bytes: peak,
        streams,
        warnings: reader.warnings().iter().map(ToString::to_string).collect(),
    })
}

#[track_caller]
pub fn read(log: impl AsRef<[u8]>) -> Reading {
    let log = log.as_ref();
    match try_read(log) {
        Ok(reading) => reading,
        Err(error) => panic!("{error}\n{}", String::from_utf8_lossy(log)),
    }
}

#[track_caller]
pub fn assert_refused(log: impl AsRef<[u8]>, line: Option<u64>, cause: &str) {
    let error = try_read(log.as_ref()).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error.line(), line, "{error}");
}

/// A log of these rows, whose first is on line 2.
pub fn rows(rows: &[&str]) -> String {
    format!("Action,Pointer,Size,Stream\n{}\n", rows.join("\n"))
}

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn clean() -> String {
    fs::read_to_string(data("logs/ok/clean.csv")).unwrap()
}

/// The worst of pipes: gives one byte a call, and is interrupted before each.
pub struct Trickle<'a> {
    rest: &'a [u8],
    interrupted: bool,
}

impl<'a> Trickle<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, interrupted: false }
    }
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.interrupted = !self.interrupted;
        if self.interrupted {
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.rest.by_ref().take(1).read(buffer)
    }
}
