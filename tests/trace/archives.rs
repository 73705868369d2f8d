//! Compressed logs, whole and damaged.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::reading::{Trickle, clean, data, read, try_read};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn xz_log() -> Vec<u8> {
    fs::read(data("traces/bfv_switchkey_host.csv.xz")).unwrap()
}

#[test]
fn gzip_members_join_even_inside_a_row() {
    let log = clean();
    let (first, second) = log.as_bytes().split_at(100);
    let archive = [gzip(first), gzip(b""), gzip(second)].concat();
    assert_eq!(read(&archive), read(&log));
    assert_eq!(try_read(Trickle::new(&archive)).unwrap(), read(&log));
}

#[test]
fn xz_streams_join() {
    let archive = [xz_log(), vec![0; 4], xz_log()].concat();
    assert_eq!(read(&archive).allocations, 2 * read(xz_log()).allocations);
    assert_eq!(try_read(Trickle::new(&archive)).unwrap(), read(&archive));
}

#[test]
fn an_archive_cut_anywhere_is_refused() {
    for archive in [gzip(clean().as_bytes()), xz_log()] {
        // Fewer than 6 bytes don't say what they are.
        for length in (6..archive.len()).filter(|n| n % 16 == 0 || archive.len() - n < 200) {
            let error = try_read(&archive[..length]).unwrap_err();
            assert!(error.to_string().contains("is cut off"), "{length}: {error}");
        }
    }
}

#[test]
fn a_wrong_checksum_is_refused() {
    let mut archive = gzip(clean().as_bytes());
    let checksum = archive.len() - 8;
    archive[checksum] ^= 1;
    let error = try_read(&archive[..]).unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}

#[test]
fn an_archive_cannot_demand_a_huge_dictionary() {
    // The first block's header follows the stream's 12 bytes, and ends in its own checksum.
    let mut archive = xz_log();
    let header = 12..12 + 4 * usize::from(archive[12]);
    let lzma2 = archive[header.clone()].windows(2).rposition(|id| id == [0x21, 1]);
    archive[header.start + lzma2.unwrap() + 2] = 38; // 2 GiB
    let mut checksum = flate2::Crc::new();
    checksum.update(&archive[header.clone()]);
    archive[header.end..][..4].copy_from_slice(&checksum.sum().to_le_bytes());
    let error = try_read(&archive[..]).unwrap_err();
    assert!(error.to_string().contains("too much memory"), "{error}");
}
