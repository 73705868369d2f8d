//! What the writer spells, and that the reader takes it back.

use std::thread;
use std::time::Duration;

use cuslab::trace::{Action, Row, Writer};

use crate::reading::read;

fn written(rows: &[Row]) -> String {
    let mut log = Vec::new();
    let mut writer = Writer::new(&mut log).unwrap();
    rows.iter().for_each(|row| writer.write(row).unwrap());
    drop(writer);
    String::from_utf8(log).unwrap()
}

#[test]
fn rows_are_spelled_as_rmm_spells_them() {
    let time = Duration::from_secs(24 * 3600 + 9 * 3600 + 15 * 60 + 2) + Duration::from_micros(317);
    let rows = [
        Row::new(Action::Allocate, 0x7f00, 1000, 1),
        Row::new(Action::Free, 0x7f00, 1000, 0x55d0),
        Row::new(Action::AllocateFailure, 0, u64::MAX, 0),
    ];
    let log = written(&rows.map(|row| row.with_thread(42).with_time(time)));
    let expected = "Thread,Time,Action,Pointer,Size,Stream\n\
                    42,09:15:02.000317,allocate,0x7f00,1000,0x0\n\
                    42,09:15:02.000317,free,0x7f00,1000,0x55d0\n\
                    42,09:15:02.000317,allocate failure,0x0,18446744073709551615,0x0\n";
    assert_eq!(log, expected);
    assert_eq!(read(log).events.len(), 2);
}

#[test]
fn threads_that_follow_each_other_keep_their_own_default_streams() {
    let row = |address| thread::spawn(move || Row::new(Action::Allocate, address, 1, 2)).join();
    let rows = [1, 2, 3].map(|address| row(address).unwrap());
    assert_eq!(read(written(&rows)).streams, 3);
}

#[test]
fn flush_reports_a_full_output() {
    let mut room = [0; 8];
    assert!(Writer::new(&mut room[..]).unwrap().flush().is_err());
}
