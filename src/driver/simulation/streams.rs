//! Stream handles and their reuse, the default streams, and each stream's capture.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ThreadId};

use cudarc::driver::sys::CUresult;

use super::clock::Position;
use super::work::Work;
use crate::driver::RawStream;

/// A number that no other handle or id of any simulation has. It is spaced like a pointer.
pub(super) fn unique_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(0x10, Ordering::Relaxed)
}

/// Who made a stream, and so who may destroy it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Context,
    Library,
    ForeignCode,
}

pub(super) struct Capture {
    pub id: usize,
    pub work: Vec<Work>,
    pub is_broken: bool,
}

pub(super) struct Stream {
    pub id: u64,
    pub position: Position,
    pub capture: Option<Capture>,
    pub was_waited_for: bool,
    owner: Owner,
}

impl Stream {
    fn new(owner: Owner) -> Self {
        Self {
            id: unique_number() as u64,
            position: Position::default(),
            capture: None,
            was_waited_for: false,
            owner,
        }
    }

    /// The capture that takes the stream's work, if there is one. A broken one takes nothing.
    pub fn open_capture(&mut self) -> Result<Option<&mut Capture>, CUresult> {
        match &mut self.capture {
            Some(capture) if capture.is_broken => {
                Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
            }
            capture => Ok(capture.as_mut()),
        }
    }

    /// For calls that a capture does not allow: fails if there is one, and breaks it.
    pub fn outside_capture(&mut self) -> Result<&mut Self, CUresult> {
        if let Some(capture) = self.open_capture()? {
            capture.is_broken = true;
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok(self)
    }
}

#[derive(Default)]
pub(super) struct Streams {
    live: BTreeMap<usize, Stream>,
    /// The key in `live` of each thread's default stream.
    per_thread: HashMap<ThreadId, usize>,
    destroyed_handles: Vec<usize>,
    /// The keys in `live` of the streams that are capturing.
    capturing: Vec<usize>,
    /// Live streams, not counting the default ones.
    pub created: u64,
}

impl Streams {
    pub fn create(&mut self, owner: Owner) -> RawStream {
        let handle = self.destroyed_handles.pop().unwrap_or_else(unique_number);
        self.live.insert(handle, Stream::new(owner));
        self.created += 1;
        RawStream::from_handle(handle)
    }

    pub fn destroy(&mut self, stream: RawStream, owner: Owner) -> Option<Stream> {
        let handle = stream.handle();
        self.live.get(&handle).filter(|stream| stream.owner == owner)?;
        self.destroyed_handles.push(handle);
        self.capturing.retain(|&key| key != handle);
        self.created -= 1;
        self.live.remove(&handle)
    }

    pub fn get(&mut self, stream: RawStream) -> Result<&mut Stream, CUresult> {
        let key = self.key(stream);
        if matches!(stream, RawStream::LEGACY | RawStream::PER_THREAD) {
            return Ok(self.live.entry(key).or_insert_with(|| Stream::new(Owner::Context)));
        }
        self.live.get_mut(&key).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    fn key(&mut self, stream: RawStream) -> usize {
        match stream {
            RawStream::PER_THREAD => {
                *self.per_thread.entry(thread::current().id()).or_insert_with(unique_number)
            }
            _ => stream.handle(),
        }
    }

    pub fn begin_capture(&mut self, stream: RawStream) -> Result<(), CUresult> {
        if stream == RawStream::LEGACY {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        let key = self.key(stream);
        let capture = &mut self.get(stream)?.capture;
        if capture.is_some() {
            return Err(CUresult::CUDA_ERROR_ILLEGAL_STATE);
        }
        *capture = Some(Capture { id: unique_number(), work: Vec::new(), is_broken: false });
        self.capturing.push(key);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: RawStream) -> Result<Capture, CUresult> {
        let ended = self.key(stream);
        self.capturing.retain(|&key| key != ended);
        self.get(stream)?.capture.take().ok_or(CUresult::CUDA_ERROR_ILLEGAL_STATE)
    }

    /// Breaks the captures whose ids are chosen, and says whether there were any.
    pub fn break_captures(&mut self, is_chosen: impl Fn(usize) -> bool) -> bool {
        let mut any = false;
        for key in &self.capturing {
            let capture = self.live.get_mut(key).and_then(|stream| stream.capture.as_mut());
            if let Some(capture) = capture.filter(|capture| is_chosen(capture.id)) {
                capture.is_broken = true;
                any = true;
            }
        }
        any
    }
}
