//! Every log in tests/data gives its known result.

use std::fs;

use crate::reading::{assert_refused, clean, data, read};

/// Guards against a file that is added to `folder` without an expectation.
fn assert_holds(folder: &str, files: usize) {
    let names = fs::read_dir(data(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name != "README.md").count(), files);
}

#[test]
fn sound_logs_all_give_the_same_events() {
    let cases: [(&str, &[&str]); _] = [
        ("clean", &[]),
        ("killed-mid-row", &["line 10: skipped the last row"]),
        ("pandas", &[]),
        ("past-midnight", &[]),
        ("rmm-0.14", &[]),
        ("rmm-0.16", &[]),
        ("rmm-22.04", &["line 5: skipped an allocation that failed"]),
        ("rmm-24.12", &["line 6: skipped an allocation that failed"]),
        ("spreadsheet", &[]),
        ("started-late", &["line 2: skipped a free of an unknown"]),
        ("windows", &[]),
    ];
    assert_holds("logs/ok", cases.len());
    for (name, warnings) in cases {
        let log = read(fs::read(data(&format!("logs/ok/{name}.csv"))).unwrap());
        assert_eq!((log.allocations, log.peak_live_bytes), (4, 8_389_632), "{name}");
        assert_eq!(log.replay(), read(clean()).replay(), "{name}");
        log.assert_warns(warnings);
    }
}

#[test]
fn broken_logs_are_refused_with_line_and_cause() {
    let cases = [
        ("address-allocated-twice", 4, "0x7f0000000000 is allocated twice"),
        ("no-size-column", 1, "no Size column"),
        ("rounded-size", 4, "Size \"5.24E+06\" has been rounded"),
        ("unknown-action", 4, "Action \"borrow\" is unknown"),
    ];
    assert_holds("logs/broken", cases.len());
    for (name, line, cause) in cases {
        let log = fs::read(data(&format!("logs/broken/{name}.csv"))).unwrap();
        assert_refused(log, Some(line), cause);
    }
}

#[test]
fn real_logs_give_the_figures_of_an_independent_count() {
    let cases = [
        ("bfv_1thread_4streams", 2318, 91_037_440, 5),
        ("bfv_omp_16streams", 9038, 222_240_512, 17),
        ("bfv_switchkey_host", 105, 415_114_240, 1),
        ("ckks_bench", 1208, 671_703_040, 1),
        ("ckks_boot_regular_n12", 716, 802_089_728, 1),
        ("ckks_boot_regular_n16", 2076, 16_981_576_448, 1),
        ("ckks_boot_v2_n16", 2726, 12_129_703_936, 1),
        ("cupy_particles", 9925, 918_103_808, 5),
        ("cupy_spectral_pde", 7020, 1_431_097_600, 1),
        ("mpc_bfv", 143, 90_971_904, 1),
        ("phantom_ckks", 24633, 6_402_752_768, 1),
        ("tfhe_bench", 5712, 100_988_928, 1),
        ("torch_gpt2_train", 27064, 15_636_884_224, 1),
        ("torch_resnet_train", 10805, 5_819_295_232, 1),
    ];
    assert_holds("traces", cases.len());
    for (name, allocations, peak, streams) in cases {
        let log = read(fs::read(data(&format!("traces/{name}.csv.xz"))).unwrap());
        let found = (log.allocations, log.peak_live_bytes, log.streams);
        assert_eq!(found, (allocations, peak, streams), "{name}");
        log.assert_warns(&[]);
    }
}
