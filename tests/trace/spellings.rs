//! However a table was saved, it gives the same events.

use crate::reading::{Trickle, assert_refused, clean, read, rows, try_read};

#[track_caller]
fn assert_reads_as_clean(log: impl AsRef<[u8]>) {
    let reading = read(&log);
    assert_eq!(reading.replay(), read(clean()).replay());
    reading.assert_warns(&[]);
    assert_eq!(try_read(Trickle::new(log.as_ref())).unwrap(), reading);
}

/// The clean log with each line, header included, rebuilt from its cells.
fn rebuilt(line: impl Fn(Vec<&str>) -> String) -> String {
    let log = clean();
    log.lines().map(|old| line(old.split(',').collect()) + "\n").collect()
}

#[test]
fn separators_quotes_and_padding() {
    for separator in [",", ";", "\t", "|", " ", " , ", " \t ", "    ", ";\u{a0}"] {
        for (open, close) in [("", ""), ("\"", "\""), ("'", "'"), ("=\"", "\""), ("\" ", " \"")] {
            let between = format!("{close}{separator}{open}");
            for end in ["", separator] {
                let line =
                    |cells: Vec<&str>| format!(" {open}{}{close}{end}", cells.join(&between));
                assert_reads_as_clean(rebuilt(line));
            }
        }
    }
}

#[test]
fn a_markdown_table() {
    let table = rebuilt(|cells| format!("| {} |", cells.join(" | ")));
    assert_reads_as_clean(format!("```\n{}```\n", table.replacen('\n', "\n|---|--:|\n", 1)));
}

#[test]
fn a_failure_between_spaces_is_one_cell() {
    let log = read(rows(&["allocate failure,0x0,9,0", "allocate,0x10,7,0"]).replace(',', " "));
    assert_eq!(log.allocations, 1);
    log.assert_warns(&["line 2: skipped an allocation that failed"]);
}

#[test]
fn every_line_end_counts_lines_alike() {
    for end in ["\r\n", "\r"] {
        let log = clean().replace('\n', end);
        assert_reads_as_clean(&log);
        assert_eq!(read(log), read(clean()));
    }
    assert_reads_as_clean(clean().replace('\n', "\r\r\n"));
}

#[test]
fn unicode_encodings_with_and_without_a_mark() {
    for start in ["", "\u{feff}", "\u{feff}測定 🚀\n"] {
        let text = format!("{start}{}", clean().replace('\n', "\r\n"));
        let (utf16, utf32) = (text.encode_utf16(), text.chars().map(u32::from));
        assert_reads_as_clean(&text);
        assert_reads_as_clean(utf16.clone().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        assert_reads_as_clean(utf16.flat_map(u16::to_be_bytes).collect::<Vec<_>>());
        assert_reads_as_clean(utf32.clone().flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        assert_reads_as_clean(utf32.flat_map(u32::to_be_bytes).collect::<Vec<_>>());
    }
    assert_reads_as_clean([b"Gr\xf6\xdfe\n", clean().as_bytes()].concat());
}

#[test]
fn letter_case() {
    assert_reads_as_clean(clean().to_uppercase());
    assert_reads_as_clean(clean().to_lowercase());
}

#[test]
fn titles_above_and_padding_below() {
    for title in ["sep=,", "\"a\nb\"", "Size and Stream report", "free memory on 3 March", "\n"] {
        assert_reads_as_clean(format!("{title}\n{}", clean()));
    }
    assert_reads_as_clean(format!("# {}", clean()));
    for padding in ["\n\n", ",,,,,\n", "\x1a", "\0\0\0\0"] {
        assert_reads_as_clean(clean() + padding);
    }
}

#[test]
fn columns_in_any_order_among_others() {
    assert_reads_as_clean(rebuilt(|c| [c[5], c[4], "\"a, \"\"b\"\"\"", c[3], c[2]].join(",")));
    assert_reads_as_clean(rebuilt(|c| ["", c[2], "", c[3], c[4], c[5]].join("\t")));
    assert_reads_as_clean(clean().replace("Size", "Size (bytes)"));
    // The header leaves an index column unnamed, or names one that the rows leave out.
    assert_reads_as_clean(clean().replace('\n', ",7\n").replace("Stream,7", "Stream,"));
    assert_reads_as_clean(clean().replace("Stream", "Stream,Note"));
}

#[test]
fn a_spreadsheet_error_in_the_first_cell_is_no_comment() {
    for error in ["#N/A", "#REF!", "#####"] {
        assert_reads_as_clean(clean().replacen("4242", error, 1));
    }
    let log = read(format!("{}#note\n#4242,0,allocate,0x10,1,0\n", clean()));
    assert_eq!(log.allocations, 4);
    log.assert_warns(&["line 10 and 1 more: skipped a comment"]);
}

#[test]
fn a_note_in_an_otherwise_empty_row_is_a_comment() {
    let log = read(clean().replace("Stream", "Stream,Note") + ",,,,,,checked\n");
    assert_eq!(log.allocations, 4);
    log.assert_warns(&["line 10: skipped a comment"]);
}

fn sizes(cells: &[&str]) -> String {
    let row = |(index, cell)| format!("allocate,{},\"{cell}\",0\n", index + 1);
    rows(&[&cells.iter().enumerate().map(row).collect::<String>()])
}

#[test]
fn sizes_that_keep_every_digit() {
    let spellings = [
        "3145728.0",
        "3145728,00",
        "3145728.000",
        "3145728.",
        "+3145728",
        "003145728",
        "0x300000",
        "3,145,728",
        "3.145.728",
        "3 145 728",
        "3\u{202f}145\u{202f}728",
        "3'145'728",
        "3,145,728.00",
        "3.145.728,000",
        "3.145728e+06",
        "3,14572800E6",
    ];
    for cell in spellings {
        assert_eq!(read(sizes(&[cell])).events[0].bytes, 3_145_728, "{cell}");
    }
    assert_eq!(read(sizes(&["3,000,000"])).events[0].bytes, 3_000_000);
}

#[test]
fn sizes_that_lost_digits_or_are_not_bytes() {
    let cases: [(&str, &[&str]); _] = [
        ("rounded", &["3.15E+06", "1e5", "9007199254740993.0", "1e99999999"]),
        ("too large", &["18446744073709551616", "0x10000000000000000"]),
        (
            "not a whole number",
            &["", "-1", "1.5", "0.512", "3,14,5728", "3 MiB", "0x", "NaN", "1e-3", "1.2.0", ".0"],
        ),
    ];
    for (cause, cells) in cases {
        for cell in cells {
            assert_refused(sizes(&[cell]), Some(2), cause);
        }
    }
}

#[test]
fn one_or_a_thousand_is_settled_only_by_earlier_rows() {
    assert_eq!(read(sizes(&["8,192", "1,000"])).events[1].bytes, 1000);
    assert_eq!(read(sizes(&["3.145.728", "1.000"])).events[1].bytes, 1000);
    assert_refused(sizes(&["1.000"]), Some(2), "thousands separator");
    assert_refused(sizes(&["8,192", "1.000"]), Some(3), "thousands separator");
}
