//! One stream's progress, as a sequence of numbered fences.
//!
//! Naming a fence costs one load. Its event is recorded only when someone waits for it or asks
//! whether it has passed, so a stream that keeps its memory to itself records none. A later fence
//! covers every earlier one.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use crate::driver::{Driver, OwnedStream, RawEvent, RawStream};
use crate::error::{Error, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU8, AtomicU64};

/// The most events that one stream keeps outstanding.
const MAX_MARKS: usize = 16;

/// Every stream that cuslab keeps alive, in any pool, with its context. A wait for that whole
/// context would break their captures.
static STREAMS: std::sync::Mutex<Vec<(usize, Weak<Timeline>)>> = std::sync::Mutex::new(Vec::new());

fn streams() -> std::sync::MutexGuard<'static, Vec<(usize, Weak<Timeline>)>> {
    STREAMS.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[derive(Clone, Copy)]
enum Kind {
    Stream(RawStream),
    /// The CPU. What it did is done, and it waits by blocking.
    Host,
    /// Some stream of the context, but nobody knows which. Only a host wait for all covers it.
    Context,
}

/// What a wait for a stream would cost, as last seen. No safety rests on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Delay {
    None,
    LikelyNone,
    Device,
    Host,
    /// A foreign capture is open, so no event can be recorded.
    Forever,
}

pub(crate) struct Timeline {
    /// Rises with the order of creation, which keeps placement repeatable.
    id: u64,
    kind: Kind,
    driver: Arc<dyn Driver>,
    /// The number that the next fence gets. It is taken before the event is recorded, so that fence
    /// covers all work that was queued when the number was read.
    next: CachePadded<AtomicU64>,
    /// Every fence up to this one has passed.
    finished: AtomicU64,
    delay: AtomicU8,
    marks: Mutex<Marks>,
}

#[derive(Default)]
struct Marks {
    /// Recorded fences that are not known to have passed, oldest first.
    recorded: VecDeque<(u64, Arc<Event>)>,
    spare: Vec<Arc<Event>>,
    /// Whether a fence may be recorded at any time, from any thread. If not, the stream is raw,
    /// closed or in our capture, and its last recorded fence covers all the work that we know of.
    open: bool,
    /// Keeps the stream alive for late fences.
    stream: Option<Arc<dyn OwnedStream>>,
}

/// Shared with whoever is waiting on it, and recorded again only when nobody is.
struct Event {
    raw: RawEvent,
    driver: Arc<dyn Driver>,
}

impl Drop for Event {
    fn drop(&mut self) {
        self.driver.destroy_event(self.raw);
    }
}

impl Timeline {
    pub fn of_stream(driver: &Arc<dyn Driver>, stream: Arc<dyn OwnedStream>) -> Arc<Self> {
        let timeline = Self::new(driver, Kind::Stream(stream.raw()), Some(stream));
        let mut streams = streams();
        if streams.len() == streams.capacity() {
            streams.retain(|listed| listed.1.strong_count() > 0);
            let alive = streams.len();
            streams.reserve(alive);
        }
        streams.push((driver.context_id(), Arc::downgrade(&timeline)));
        timeline
    }

    /// For a stream that may be destroyed at any time. Only [`Self::record_now`] touches it.
    pub fn of_raw_stream(driver: &Arc<dyn Driver>, stream: RawStream) -> Arc<Self> {
        Self::new(driver, Kind::Stream(stream), None)
    }

    pub fn of_host(driver: &Arc<dyn Driver>) -> Arc<Self> {
        Self::new(driver, Kind::Host, None)
    }

    pub fn of_context(driver: &Arc<dyn Driver>) -> Arc<Self> {
        Self::new(driver, Kind::Context, None)
    }

    fn new(
        driver: &Arc<dyn Driver>,
        kind: Kind,
        stream: Option<Arc<dyn OwnedStream>>,
    ) -> Arc<Self> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: CREATED.fetch_add(1, Relaxed),
            kind,
            driver: driver.clone(),
            next: CachePadded::new(AtomicU64::new(1)),
            finished: AtomicU64::new(if matches!(kind, Kind::Host) { u64::MAX } else { 0 }),
            delay: AtomicU8::new(Delay::Device as u8),
            marks: Mutex::new(Marks { open: stream.is_some(), stream, ..Marks::default() }),
        })
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub fn stream(&self) -> Option<RawStream> {
        match self.kind {
            Kind::Stream(stream) => Some(stream),
            Kind::Host | Kind::Context => None,
        }
    }

    /// The number of a fence that covers all the work queued so far.
    #[inline]
    pub fn now(&self) -> u64 {
        self.next.load(SeqCst)
    }

    pub(super) fn has_passed(&self, number: u64) -> bool {
        self.finished.load(SeqCst) >= number
    }

    pub(super) fn delay(&self) -> Delay {
        match (self.kind, self.delay.load(Relaxed)) {
            (Kind::Host, _) => Delay::None,
            (Kind::Context, _) => Delay::Host,
            (_, seen) if seen == Delay::LikelyNone as u8 => Delay::LikelyNone,
            (_, seen) if seen == Delay::Forever as u8 => Delay::Forever,
            _ => Delay::Device,
        }
    }

    /// Refreshes [`Self::delay`], recording nothing.
    pub fn probe(&self) -> Result<()> {
        let marks = self.marks.lock();
        let delay = match self.stream().filter(|_| marks.open) {
            Some(stream) if self.driver.is_capturing(stream)? => Delay::Forever,
            Some(stream) if self.driver.is_idle(stream)? => Delay::LikelyNone,
            _ => Delay::Device,
        };
        self.delay.store(delay as u8, Relaxed);
        Ok(())
    }

    /// Learns, without blocking, how far the stream has come, and sees to it that this fence can
    /// be found passed later.
    pub(super) fn poll(&self, number: u64) -> Result<()> {
        if self.has_passed(number) || self.stream().is_none() {
            return Ok(());
        }
        let mut marks = self.marks.lock();
        if !marks.open {
            self.cover(&mut marks, number, false)?;
        }
        while let Some((oldest, event)) = marks.recorded.front() {
            if !self.has_passed(*oldest) && !self.driver.is_finished(event.raw)? {
                break;
            }
            self.finished.fetch_max(*oldest, SeqCst);
            let passed = marks.recorded.pop_front();
            marks.spare.extend(passed.map(|(_, event)| event));
        }
        match self.cover(&mut marks, number, true) {
            Err(Error::ForeignCapture { .. }) => Ok(()),
            result => result,
        }
    }

    /// Orders this timeline's later work after a fence of another. It must not be capturing.
    pub(super) fn wait_for(&self, other: &Self, number: u64) -> Result<()> {
        match (self.kind, other.kind) {
            _ if self.id == other.id => Ok(()),
            (Kind::Stream(stream), Kind::Stream(_)) => match other.event(number)? {
                Some((_, event)) => Ok(self.driver.wait(stream, event.raw)?),
                None => Ok(()),
            },
            _ => other.block_until(number),
        }
    }

    /// Blocks the host until a fence has passed.
    pub(super) fn block_until(&self, number: u64) -> Result<()> {
        if matches!(self.kind, Kind::Context) && !self.has_passed(number) {
            return self.synchronize();
        }
        if let Some((covered, event)) = self.event(number)? {
            self.driver.synchronize_event(event.raw)?;
            self.finished.fetch_max(covered, SeqCst);
        }
        Ok(())
    }

    /// Blocks the host until all the work queued so far has run. It must not be capturing.
    pub fn synchronize(&self) -> Result<()> {
        let number = self.next.fetch_add(1, SeqCst);
        match self.kind {
            Kind::Stream(stream) => self.driver.synchronize_stream(stream)?,
            Kind::Host => {}
            Kind::Context => {
                self.refuse_if_any_capture()?;
                self.driver.synchronize_context()?;
            }
        }
        self.finished.fetch_max(number, SeqCst);
        Ok(())
    }

    fn refuse_if_any_capture(&self) -> Result<()> {
        let context = self.driver.context_id();
        let all: Vec<_> = streams()
            .iter()
            .filter(|listed| listed.0 == context)
            .map(|listed| listed.1.clone())
            .collect();
        for other in all.iter().filter_map(Weak::upgrade) {
            let marks = other.marks.lock();
            match marks.stream.as_ref().map(|stream| stream.raw()) {
                Some(_) if !marks.open => {
                    return Err(Error::Capturing { what: "a wait for the whole context" });
                }
                Some(stream) if self.driver.is_capturing(stream)? => {
                    return Err(Error::ForeignCapture { stream });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Records a fence on a raw stream that is alive, named on this thread, and not capturing.
    pub fn record_now(&self) -> Result<()> {
        let mut marks = self.marks.lock();
        // A raw stream's fences are all numbered under this lock, so that needs no atomic addition.
        let number = self.now();
        self.next.store(number + 1, Release);
        self.record(&mut marks, number)
    }

    /// Fences the stream ahead of our own capture, during which no event can be recorded on it.
    pub fn pause(&self) -> Result<()> {
        let mut marks = self.marks.lock();
        self.cover(&mut marks, self.now(), false)?;
        marks.open = false;

        Ok(())
    }

    pub fn resume(&self) {
        self.marks.lock().open = true;
    }

    /// Fences the stream for good and lets go of it. If that fails, it stays open for a later try.
    pub fn close(&self) {
        let mut marks = self.marks.lock();
        if self.stream().is_none() || self.cover(&mut marks, self.now(), true).is_err() {
            return;
        }
        match marks.recorded.back_mut() {
            Some((last, _)) if !self.has_passed(*last) => *last = u64::MAX,
            _ => self.finished.store(u64::MAX, SeqCst),
        }
        marks.open = false;
        let released = (marks.stream.take(), std::mem::take(&mut marks.spare));
        drop(marks);
        drop(released);
    }

    /// Polls a stream that has been closed. An error only leaves it looking busy.
    pub(super) fn poll_if_closed(&self) {
        if matches!(self.marks.lock().recorded.back(), Some((u64::MAX, _))) {
            let _ = self.poll(u64::MAX);
        }
    }

    /// Records this fence now, so that it covers no later work.
    pub(super) fn pin(&self, number: u64) -> Result<()> {
        if self.stream().is_some() { self.event(number).map(drop) } else { Ok(()) }
    }

    /// The earliest recorded fence that covers this one, or `None` if it has passed.
    fn event(&self, number: u64) -> Result<Option<(u64, Arc<Event>)>> {
        if self.has_passed(number) {
            return Ok(None);
        }
        let mut marks = self.marks.lock();
        self.cover(&mut marks, number, false)?;
        let mark = marks.recorded.iter().find(|mark| mark.0 >= number);
        Ok(mark.filter(|_| !self.has_passed(number)).cloned())
    }

    /// Ensures that the fence has passed, or that a recorded one covers it.
    fn cover(&self, marks: &mut Marks, number: u64, ask_if_idle: bool) -> Result<()> {
        if self.has_passed(number) || marks.recorded.back().is_some_and(|last| last.0 >= number) {
            return Ok(());
        }
        let fresh = self.next.fetch_add(1, SeqCst);
        match (self.stream().filter(|_| marks.open), marks.recorded.back_mut()) {
            (Some(stream), _) if self.driver.is_capturing(stream)? => {
                self.delay.store(Delay::Forever as u8, Relaxed);
                return Err(Error::ForeignCapture { stream });
            }
            (Some(stream), _) if !(ask_if_idle && self.driver.is_idle(stream)?) => {
                self.record(marks, fresh)?
            }
            (None, Some((last, _))) => *last = fresh,
            _ => _ = self.finished.fetch_max(fresh, SeqCst),
        }
        Ok(())
    }

    fn record(&self, marks: &mut Marks, number: u64) -> Result<()> {
        let Some(stream) = self.stream() else { return Ok(()) };
        if marks.recorded.len() == MAX_MARKS {
            // The oldest stays, or a stream that is always behind would never be seen to advance.
            let covered_by_the_next = marks.recorded.remove(1);
            marks.spare.extend(covered_by_the_next.map(|(_, event)| event));
        }
        let event = match marks.spare.pop().filter(|event| Arc::strong_count(event) == 1) {
            Some(event) => event,
            None => {
                Arc::new(Event { raw: self.driver.create_event()?, driver: self.driver.clone() })
            }
        };
        self.driver.record(event.raw, stream)?;
        marks.recorded.push_back((number, event));
        self.delay.store(Delay::Device as u8, Relaxed);
        Ok(())
    }
}
