//! What rows mean: slots, streams, and the rows that are skipped.

use cuslab::trace::EventKind::{Allocate, Free};

use crate::reading::{assert_refused, clean, read, rows};

#[test]
fn events_carry_lines_sizes_slots_and_streams() {
    let log = read(clean());
    assert!(log.events.iter().map(|event| event.line).eq(2..10));
    let expected = [
        (Allocate, 3_145_728, 0, 0),
        (Allocate, 1000, 1, 0),
        (Allocate, 5_242_880, 2, 1),
        (Free, 3_145_728, 0, 0),
        (Allocate, 2_097_152, 0, 0),
        (Free, 5_242_880, 2, 1),
        (Free, 2_097_152, 0, 0),
        (Free, 1000, 1, 0),
    ];
    assert_eq!(log.replay(), expected);
}

#[test]
fn streams_are_told_apart_by_meaning_not_spelling() {
    let cases = [
        ("7,0", 0),
        ("8,0x1", 0),
        ("7,(nil)", 0),
        ("7,0x2", 1),
        ("8,0x2", 2),
        ("7,2", 1),
        ("7,0x10", 3),
        ("8,16", 3),
        ("7,10", 4),
    ];
    let mut log = String::from("Action,Pointer,Size,Thread,Stream\n");
    for (index, (cells, _)) in cases.iter().enumerate() {
        log += &format!("allocate,{},1,{cells}\n", index + 1);
    }
    let streams: Vec<_> = read(log).events.iter().map(|event| event.stream).collect();
    assert_eq!(streams, cases.map(|(_, stream)| stream));
}

#[test]
fn assumptions_about_streams_are_stated() {
    read("Action,Pointer,Size\nallocate,0x10,1\n").assert_warns(&["line 1: no Stream column"]);
    read(rows(&["allocate,0x10,1,0x2"])).assert_warns(&["line 2: stream 0x2 without a Thread"]);
}

#[test]
fn a_free_releases_what_was_allocated_whatever_size_it_gives() {
    let log =
        read(rows(&["allocate,0x10,1000,0", "free,16,9,0", "allocate,0x10,5,0", "free,16,0,0"]));
    assert_eq!((log.events.len(), log.peak_live_bytes), (4, 1024));
    log.assert_warns(&["line 3 and 1 more: a free gives another size"]);
}

#[test]
fn empty_blocks_make_no_events_even_at_a_live_address() {
    let log = read(rows(&[
        "allocate,(nil),0,0",
        "free,0x0,0,0",
        "allocate,0x10,0,0",
        "allocate,0x10,7,0",
        "free,0x10,0,0",
    ]));
    assert_eq!(log.replay(), [(Allocate, 7, 0, 0)]);
    log.assert_warns(&[]);
}

#[test]
fn warnings_stay_few_however_many_rows_earn_them() {
    let log = read(rows(&["free,0x10,1,0", "allocate,0x0,1,0"].repeat(1000)));
    log.assert_warns(&["line 2 and 999 more: skipped a free", "line 3 and 999 more"]);
}

#[test]
fn a_header_alone_is_a_run_without_allocations() {
    assert_eq!(read(rows(&[])).allocations, 0);
}

#[test]
fn a_log_cut_anywhere_in_its_last_row_gains_no_false_block_or_stream() {
    let last = "4242,09:15:03.000000,allocate,0x7f0000800000,9000000,0x55d0c0ffee00";
    for length in 1..=last.len() {
        let log = read(clean() + &last[..length]);
        // Cut to `0`, the stream can't be told from the default one.
        if length == last.len() || last[..length].ends_with("9000000,0") {
            assert_eq!((log.events[8].bytes, log.streams), (9_000_000, 2));
            log.assert_warns(&["line 10: the last row has no line end"]);
        } else {
            assert_eq!(log.events, read(clean()).events, "{}", &last[..length]);
            log.assert_warns(&["line 10: skipped the last row"]);
        }
    }
}

#[test]
fn a_missing_line_end_excuses_no_other_fault() {
    assert_refused(clean() + "1,0,borrow,0x10,1,0", Some(10), "borrow");
}

#[test]
fn joined_logs_are_one_run_and_each_keeps_its_own_columns() {
    let second = "\u{feff}Size;Action;Pointer;Stream\n77;allocate;0x10;0\n";
    let log = read(clean() + &clean() + second);
    assert_eq!((log.allocations, log.events[16].bytes), (9, 77));
    log.assert_warns(&["line 10 and 1 more: the header is repeated"]);

    let glued = clean() + "4242,0,allocate,0x7f" + &clean();
    assert_refused(glued, Some(10), "the header has 6 cells");
}
