//! A seeded mutation fuzzer. `CUSLAB_FUZZ_ROUNDS` makes it run longer.

use std::{env, fs, panic};

use fastrand::Rng;

use crate::archives::{gzip, xz_log};
use crate::reading::{clean, data, try_read};

const FRAGMENTS: [&str; 22] = [
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\r",
    "\"",
    "'",
    "#",
    "\0",
    "\u{feff}",
    "\u{a0}",
    "0x",
    "0x2",
    ".0",
    ".000",
    "e+6",
    "free",
    "(nil)",
    " failure",
    "18446744073709551615",
    "\nAction Pointer Size\n",
];

fn mutate(log: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.usize(..=log.len());
    let end = rng.usize(start..=log.len().min(start + 70));
    match rng.u8(..8) {
        0 => log.truncate(start),
        1 => drop(log.drain(start..end)),
        2 => drop(log.splice(start..log.len().min(start + 1), [rng.u8(..)])),
        3 => {
            let (copy, place) = (log[start..end].to_vec(), rng.usize(..=log.len()));
            log.splice(place..place, copy);
        }
        _ => drop(log.splice(start..start, rng.choice(FRAGMENTS).unwrap().bytes())),
    }
}

#[test]
fn mutated_logs_replay_or_are_refused_in_one_printable_line() {
    let rounds = env::var("CUSLAB_FUZZ_ROUNDS").map_or(5000, |text| text.parse().unwrap());
    let mut paths: Vec<_> =
        fs::read_dir(data("logs/ok")).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    let mut seeds: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    seeds.push(clean().encode_utf16().flat_map(u16::to_le_bytes).collect());
    seeds.extend([gzip(clean().as_bytes()), xz_log()]);

    let mut refused = 0;
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        let mut log = rng.choice(&seeds).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut log, &mut rng));
        let result = panic::catch_unwind(|| try_read(&log[..]).map_err(|error| error.to_string()));
        let Ok(result) = result else {
            panic!("round {round}: {}", log.escape_ascii());
        };
        if let Err(message) = result {
            assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
            refused += 1;
        }
    }
    assert!((rounds / 10..rounds * 9 / 10).contains(&refused), "{refused} refused");
}
