//! A progress line on standard error. It shows only on a terminal, and only once the work has
//! proved long.

use std::io::{self, Read};
use std::sync::Once;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(300);

/// The line is cleared when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    shown: Once,
}

impl Progress {
    /// For work whose end is not known.
    pub fn open_ended() -> Self {
        Self::new(None, "{spinner} {wide_msg}")
    }

    /// For reading `total` bytes, if that is known.
    pub fn of_bytes(total: Option<u64>) -> Self {
        match total {
            Some(_) => Self::new(total, "reading the log {wide_bar} {percent}%, {eta} left"),
            None => Self::new(None, "{spinner} reading the log: {binary_bytes}"),
        }
    }

    fn new(total: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        Self { bar, began: Instant::now(), shown: Once::new() }
    }

    pub fn say(&self, message: String) {
        self.bar.set_message(message);
        self.advance(1);
    }

    pub fn advance(&self, steps: u64) {
        if self.began.elapsed() > PATIENCE {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        self.bar.inc(steps);
    }
}

/// A source of bytes that shows how many have been read.
pub struct Watched<R>(pub R, pub Progress);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| self.1.advance(bytes as u64))
    }
}
