//! Progress shows on a terminal, and nowhere else.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::process::Stdio;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::harness::{Folder, Log};

const PAIR: &[u8] = b"allocate,0x100,1,0x0\nfree,0x100,1,0x0\n";
/// The pause between pairs, and how many outlast the command's patience many times over.
const PAUSE: Duration = Duration::from_millis(10);
const MAX_PAIRS: usize = 3000;

/// The end that a terminal would read, and the end that a program writes to.
fn pseudo_terminal() -> (File, File) {
    let (mut screen, mut line) = (0, 0);
    // SAFETY: the first two pointers are to locals, and the others may be null.
    let code = unsafe { libc::openpty(&mut screen, &mut line, null_mut(), null_mut(), null_mut()) };
    assert_eq!(code, 0);
    // SAFETY: both descriptors are new, and nothing else owns them.
    unsafe { (File::from_raw_fd(screen), File::from_raw_fd(line)) }
}

/// Feeds a replay slowly, until it writes to standard error or `pairs` run out. Returns what it
/// wrote first.
fn first_words(mut screen: impl Read + Send, stderr: Stdio, pairs: usize) -> String {
    let folder = Folder::new();
    let mut command = folder.command("replay - --size 1MiB");
    command.env("TERM", "xterm").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(stderr);
    let mut child = command.spawn().unwrap();
    drop(command);
    let (mut input, has_spoken) = (child.stdin.take().unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut words = [0; 20];
            let seen = screen.read_exact(&mut words).map_or(&[][..], |()| &words);
            has_spoken.store(true, Relaxed);
            String::from_utf8_lossy(seen).into_owned()
        });
        input.write_all(Log::new().0.as_bytes()).unwrap();
        for _ in (0..pairs).take_while(|_| !has_spoken.load(Relaxed)) {
            input.write_all(PAIR).unwrap();
            thread::sleep(PAUSE);
        }
        drop(input);
        assert!(child.wait().unwrap().success());
        watcher.join().unwrap()
    })
}

#[test]
fn long_work_shows_progress_on_a_terminal() {
    let (screen, line) = pseudo_terminal();
    let words = first_words(screen, line.into(), MAX_PAIRS);
    assert!(words.contains("reading"), "{words:?}");
}

#[test]
fn a_pipe_gets_no_progress() {
    let (reader, writer) = std::io::pipe().unwrap();
    assert_eq!(first_words(reader, writer.into(), 100), "");
}
