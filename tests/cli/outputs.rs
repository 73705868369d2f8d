//! What an output may replace, and when.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{Folder, Log, Outcome};

const REPLAY: &str = "replay log.csv --size 8MiB";

#[test]
fn no_name_of_the_log_may_be_an_output() {
    let folder = Folder::with(&Log::with_hole());
    symlink("log.csv", folder.path("soft")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    fs::hard_link(folder.path("log.csv"), folder.path("hard")).unwrap();
    for command in ["replay --size 8MiB --record", "replay --size 8MiB --plot", "size --plot"] {
        for name in ["log.csv", "./log.csv", "soft", "hard", "here/log.csv"] {
            folder.run(&format!("{command} {name} log.csv")).assert_refused("the log being read");
            let mut redirected = folder.command(&format!("{command} {name} -"));
            redirected.stdin(File::open(folder.path("log.csv")).unwrap());
            Outcome::of(&mut redirected).assert_refused("the log being read");
        }
    }
    assert_eq!(folder.read("log.csv"), Log::with_hole().0);
    assert_eq!(folder.names(), ["hard", "here", "log.csv", "soft"]);
}

#[test]
fn outputs_may_not_share_a_file() {
    let folder = Folder::with(&Log::with_hole());
    symlink("new", folder.path("dangling")).unwrap();
    folder.write("old", "precious");
    fs::hard_link(folder.path("old"), folder.path("twin")).unwrap();
    for (record, plot) in [("new", "./new"), ("new", "dangling"), ("old", "twin")] {
        folder
            .run(&format!("{REPLAY} --record {record} --plot {plot}"))
            .assert_refused("same file");
    }
    let mut redirected = folder.command(&format!("{REPLAY} --plot old"));
    redirected.stdout(File::options().append(true).open(folder.path("old")).unwrap());
    Outcome::of(&mut redirected).assert_refused("standard output");
    assert_eq!(folder.read("old"), "precious");
    assert_eq!(folder.names(), ["dangling", "log.csv", "old", "twin"]);
}

#[test]
fn bad_input_leaves_existing_outputs_alone() {
    let folder = Folder::with(&Log(Log::with_hole().0 + "borrow,0x1,1,0x0\n"));
    folder.write("out.csv", "precious");
    folder.run(&format!("{REPLAY} --record out.csv --plot out.svg")).assert_refused("line 6");
    folder.run("size log.csv --plot out.csv").assert_refused("line 6");
    assert_eq!(folder.read("out.csv"), "precious");
    assert_eq!(folder.names(), ["log.csv", "out.csv"]);
}

#[test]
fn an_output_goes_through_a_link_and_keeps_permissions() {
    let folder = Folder::with(&Log::with_hole());
    folder.write("old", "stale");
    fs::set_permissions(folder.path("old"), Permissions::from_mode(0o640)).unwrap();
    symlink("old", folder.path("link")).unwrap();
    assert_eq!(folder.run(&format!("{REPLAY} --record link --plot %p.svg")).code, 0);
    assert!(folder.path("link").is_symlink() && folder.read("old").starts_with("Thread,"));
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("old"), mode("%p.svg")), (0o640, mode("log.csv")));
}

#[test]
fn an_output_that_can_not_be_written_is_named() {
    let folder = Folder::with(&Log::with_hole());
    symlink("cycle", folder.path("cycle")).unwrap();
    for option in ["--record", "--plot"] {
        for name in ["missing/out", "new/", ".", "-", "cycle", "out.gz", "/dev/full"] {
            let outcome = folder.run(&format!("{REPLAY} {option} {name}"));
            outcome.assert_refused(&format!("can't write {name}: "));
        }
    }
    assert_eq!(folder.names(), ["cycle", "log.csv"]);
}

#[test]
fn a_closed_pipe_leaves_the_exit_code_to_tell() {
    let folder = Folder::with(&Log::with_hole());
    for (command, code) in [(REPLAY, 0), ("replay log.csv --size 3MiB", 1), ("size missing", 2)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = folder.command(command);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(code));
    }
}
