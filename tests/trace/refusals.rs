//! Input that can't be trusted, and the stated limits.

use std::fmt::Write;
use std::io::{self, Read};

use cuslab::trace::{MAX_LINE_BYTES, MAX_LIVE_BLOCKS, MAX_STREAMS, Reader};

use crate::reading::{assert_refused, clean, data, read, rows, try_read};

#[test]
fn files_that_are_not_logs() {
    assert_refused("", None, "empty");
    assert_refused("\u{feff}\n \n", None, "empty");
    assert_refused("Dear diary\n", None, "lack a header");
    assert_refused(b"\x7fELF\x02\0\0\0", None, "binary");
    assert_refused(b"PK\x03\x04\x14\0", None, "workbook");
    assert_refused(b"\x28\xb5\x2f\xfd\0\0", None, "zstd");
    assert_refused(b"BZh91AY&SY", None, "bzip2");
    // As in a tar archive.
    assert_refused(format!("run.csv\0\0\0ustar\0{}", clean()), None, "binary");
    for path in ["no-such-log.csv", "logs"] {
        let error = Reader::open(data(path)).unwrap_err();
        assert!(error.to_string().starts_with("can't read the log"), "{error}");
    }
}

#[test]
fn rows_above_the_header_are_not_taken_for_titles() {
    let log = format!("4242,0,allocate,0x10,1,0\n{}", clean());
    assert_refused(log, Some(1), "without a header");
}

#[test]
fn headers_that_leave_doubt() {
    assert_refused(clean().replace("Time", "size"), Some(1), "two Size columns");
    assert_refused(clean().replace("Size", "Size (MB)"), Some(1), "no Size column");
}

#[test]
fn rows_whose_cells_have_shifted() {
    assert_refused(rows(&["allocate,0x10,1,000,0"]), Some(2), "has 5");
    assert_refused(rows(&["allocate,0x10,1,000,0"]).replace('\n', ",\n"), Some(2), "has 6");
    assert_refused(rows(&["allocate,0x10,1"]), Some(2), "has 3");
    assert_refused(rows(&["allocate,\"0x10,1,0", "free,0x10\",1,0"]), Some(2), "quote");
    assert_refused(rows(&["allocate,0x10,\"1\"2,0"]), Some(2), "quote");
}

#[test]
fn rounded_handles_would_merge_blocks_or_streams() {
    assert_refused(rows(&["allocate,1.39638E+14,1,0"]), Some(2), "Pointer");
    assert_refused(rows(&["allocate,0x10,1,9.43551E+13"]), Some(2), "Stream");
}

#[test]
fn sizes_whose_sum_overflows() {
    assert_refused(rows(&["allocate,1,0xffffffffffffffff,0"]), Some(2), "too large");
    let halves = ["allocate,1,0x8000000000000000,0", "allocate,2,0x8000000000000000,0"];
    assert_refused(rows(&halves), Some(3), "too large");
}

#[test]
fn quoted_text_is_escaped_and_shortened() {
    let log = rows(&[&format!("\x1b[2J\u{202e}{},0x10,1,0", "é".repeat(9000))]);
    let message = try_read(log.as_bytes()).unwrap_err().to_string();
    assert!(message.contains(r#""\u{1b}[2J\u{202e}éé"#), "{message}");
    assert!(message.len() < 300, "{message}");
}

#[test]
fn the_line_limit_is_exact() {
    let row = |length| rows(&[&("allocate,0x10,1,0".to_owned() + &" ".repeat(length - 17))]);
    assert_eq!(read(row(MAX_LINE_BYTES)).allocations, 1);
    assert_refused(row(MAX_LINE_BYTES + 1), Some(2), "limit of 65536 bytes");
}

#[test]
fn endless_input_is_refused() {
    for byte in [0, b'x', b'\n'] {
        assert!(Reader::new(io::repeat(byte)).is_err());
    }
    let error = try_read(clean().as_bytes().chain(io::repeat(b'7'))).unwrap_err();
    assert_eq!(error.line(), Some(10));
}

/// Allocates `limit + 1` blocks, and expects only the last to be refused.
fn assert_limit(limit: usize, stream: fn(usize) -> usize, cause: &str) {
    let mut log = String::from("Action,Pointer,Size,Stream\n");
    for index in 1..=limit + 1 {
        writeln!(log, "allocate,{index},1,{}", stream(index)).unwrap();
    }
    let mut reader = Reader::new(log.as_bytes()).unwrap();
    let error = reader.find_map(Result::err).unwrap();
    assert_eq!(error.line(), Some(limit as u64 + 2));
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn the_stream_limit_is_exact() {
    assert_limit(MAX_STREAMS, |index| index * 16, "limit of 16384 streams");
}

#[test]
fn the_live_block_limit_is_exact() {
    assert_limit(MAX_LIVE_BLOCKS, |_| 0, "limit of 2000000 live blocks");
}
