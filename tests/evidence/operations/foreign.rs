//! Foreign code: raw allocations, streams that the pool does not own, and work that it can't see.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use cuslab::simulation::Simulation;
use cuslab::{Error, RawStream, Result, Stream};

use crate::model::{Content, Model, Modelled, UNKNOWN, assert_agrees, draw_byte};
use crate::program::{Outcome, Program, draw_range, pick, require, take};

const MOST_FOREIGN_STREAMS: usize = 4;

/// A stream as foreign code knows it.
pub enum Foreign {
    /// Destroyed with its work still queued, after which its handle is reused.
    Own(RawStream, Simulation),
    Default(RawStream),
    Pools(Stream),
}

impl Foreign {
    fn raw(&self) -> RawStream {
        match self {
            Self::Own(raw, _) | Self::Default(raw) => *raw,
            Self::Pools(stream) => stream.raw(),
        }
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        if let Self::Own(raw, gpu) = self {
            // It fails only on a faulted device, which the program reports.
            let _ = gpu.destroy_stream(*raw);
        }
    }
}

/// A raw allocation, all of whose uses are ordered before the end of `stream`.
pub struct Raw {
    pub address: u64,
    pub len: usize,
    pub granted_bytes: usize,
    model: Model,
    stream: Rc<Foreign>,
}

impl Program<'_> {
    pub fn new_foreign_stream(&mut self) -> Outcome {
        require(self.plan.raw && self.is_outside_captures())?;
        let (gpu, is_alone) = (&self.world.gpu, self.plan.threads == 1);
        let stream = match self.rng.u8(..8) {
            0 => Foreign::Default(RawStream::LEGACY),
            1 => Foreign::Default(RawStream::PER_THREAD),
            // Another thread might be capturing it.
            2 if is_alone => Foreign::Pools(self.any_stream()),
            3 if is_alone && self.world.attached_streams.load(Relaxed) < 2 => {
                self.world.attached_streams.fetch_add(1, Relaxed);
                // SAFETY: the stream is never destroyed.
                let attached = unsafe { self.world.pool.attach_raw(gpu.create_stream()) }?;
                self.streams.push(attached.clone());
                Foreign::Pools(attached)
            }
            _ => Foreign::Own(gpu.create_stream(), gpu.clone()),
        };
        if self.foreign_streams.len() == MOST_FOREIGN_STREAMS {
            take(&mut self.rng, &mut self.foreign_streams)?;
        }
        self.foreign_streams.push(Rc::new(stream));
        Ok(())
    }

    pub fn allocate_raw(&mut self) -> Outcome {
        let (stream, len) = (self.foreign_stream()?, self.plan.draw_size(&mut self.rng));
        // SAFETY: the stream is alive.
        let address = unsafe { self.world.pool.allocate_raw(len, 8, stream.raw()) }?;
        let (model, granted_bytes) = (Model::new(UNKNOWN, len), self.plan.fit.granted_bytes(len));
        self.raw.push(Raw { address, len, granted_bytes: granted_bytes.unwrap(), model, stream });
        Ok(())
    }

    pub fn fill_raw(&mut self) -> Outcome {
        require(self.is_outside_captures())?;
        let index = pick(&mut self.rng, &self.raw)?;
        let Raw { address, len, model, stream, .. } = &self.raw[index];
        let (address, len, model, stream) = (*address, *len, model.clone(), stream.raw());
        self.fill_as_foreign_code(stream, address, len, &model);
        Ok(())
    }

    pub fn free_raw(&mut self) -> Outcome {
        let other = self.foreign_stream()?;
        let raw = take(&mut self.rng, &mut self.raw)?;
        let mut marked = Ok(());
        if self.one_in(8) {
            let found = self.world.gpu.read(raw.stream.raw(), raw.address, raw.len).unwrap();
            assert_agrees(&found, &raw.model.get(0..raw.len));
            self.fill_as_foreign_code(other.raw(), raw.address, raw.len, &raw.model);
            // SAFETY: the stream is alive, and the allocation is this thread's.
            marked = unsafe { self.world.pool.mark_used_raw(raw.address, other.raw()) };
            self.wait_if_unmarked(&marked, &other);
        }
        Ok(self.deallocate_raw(raw.address, raw.len, &raw.stream).and(marked)?)
    }

    pub fn lend_to_foreign_code(&mut self) -> Outcome {
        let stream = self.foreign_stream()?;
        let index = pick(&mut self.rng, &self.buffers)?;
        self.write_by_address(index, &stream)?;
        // SAFETY: the stream is alive.
        let marked =
            unsafe { self.world.pool.mark_used(&mut self.buffers[index].buffer, stream.raw()) };
        self.wait_if_unmarked(&marked, &stream);
        Ok(marked?)
    }

    pub fn buffer_into_raw(&mut self) -> Outcome {
        let stream = self.foreign_stream()?;
        let index = pick(&mut self.rng, &self.buffers)?;
        require(!self.buffers[index].model.is_in_a_graph())?;
        let Modelled { buffer, model, .. } = self.buffers.swap_remove(index);
        let (len, granted_bytes) = (buffer.len(), buffer.granted_bytes());
        // SAFETY: the stream is alive.
        let address = unsafe { self.world.pool.buffer_into_raw(buffer, stream.raw()) }
            .map_err(Error::from)?;
        self.raw.push(Raw { address, len, granted_bytes, model, stream });
        Ok(())
    }

    pub fn buffer_from_raw(&mut self) -> Outcome {
        require(self.is_outside_captures())?;
        let index = pick(&mut self.rng, &self.raw)?;
        let Raw { address, stream, .. } = &self.raw[index];
        // SAFETY: the stream is alive, and all the allocation's uses are ordered before its end.
        let buffer = unsafe { self.world.pool.buffer_from_raw(*address, stream.raw()) }?;
        let model = self.raw.swap_remove(index).model;
        self.buffers.push(Modelled { buffer, model, is_movable: false });
        Ok(())
    }

    pub fn use_raw_pinned(&mut self) -> Outcome {
        let (stream, len) = (self.foreign_stream()?, self.rng.usize(1..2048));
        let address = self.world.pool.allocate_pinned_raw(len, 8)?;
        let start = std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: these are `len` bytes of host memory that the CPU may touch at once.
        unsafe { start.write_bytes(draw_byte(&mut self.rng), len) };
        Ok(self.deallocate_raw(address, len, &stream)?)
    }

    pub fn begin_hold(&mut self) -> Outcome {
        require(self.plan.raw && self.hold.is_none())?;
        self.hold = Some((self.world.pool.hold_frees()?, Vec::new()));
        Ok(())
    }

    pub fn free_with_unseen_work(&mut self) -> Outcome {
        let stream = self.foreign_stream()?;
        let index = pick(&mut self.rng, &self.buffers)?;
        require(self.hold.is_some() && !self.buffers[index].model.is_in_a_graph())?;
        self.write_by_address(index, &stream)?;
        self.buffers.swap_remove(index);
        self.hold.as_mut().unwrap().1.push(stream);
        Ok(())
    }

    pub fn end_hold(&mut self) -> Outcome {
        require(self.hold.is_some() && self.is_outside_captures())?;
        let (hold, streams) = self.hold.take().unwrap();
        streams.iter().for_each(|stream| self.world.gpu.synchronize(stream.raw()).unwrap());
        drop(hold);
        Ok(())
    }

    pub fn end_foreign_work(&mut self) {
        let _ = self.end_hold();
        for raw in std::mem::take(&mut self.raw) {
            self.deallocate_raw(raw.address, raw.len, &raw.stream).unwrap();
        }
    }

    fn foreign_stream(&mut self) -> Outcome<Rc<Foreign>> {
        require(self.is_outside_captures())?;
        pick(&mut self.rng, &self.foreign_streams).map(|index| self.foreign_streams[index].clone())
    }

    /// Has foreign code write a buffer, without telling the pool that it did.
    fn write_by_address(&mut self, index: usize, stream: &Foreign) -> Result<()> {
        let Modelled { buffer, model, is_movable } = &mut self.buffers[index];
        // SAFETY: the stream is alive.
        unsafe { self.world.pool.prepare_for(buffer, stream.raw()) }?;
        *is_movable = false;
        let (address, len, model) = (buffer.address(), buffer.len(), model.clone());
        self.fill_as_foreign_code(stream.raw(), address, len, &model);
        Ok(())
    }

    fn fill_as_foreign_code(&mut self, stream: RawStream, address: u64, len: usize, model: &Model) {
        let (range, byte) = (draw_range(&mut self.rng, len), draw_byte(&mut self.rng));
        self.world.gpu.fill(stream, address + range.start as u64, byte, range.len()).unwrap();
        model.change(range, Content::Repeated(byte)).make();
    }

    /// If the pool could not be told of a use, it is up to the caller to wait for it.
    fn wait_if_unmarked(&self, marked: &Result<()>, stream: &Foreign) {
        if marked.is_err() {
            self.world.gpu.synchronize(stream.raw()).unwrap();
        }
    }

    fn deallocate_raw(&self, address: u64, len: usize, stream: &Foreign) -> Result<()> {
        // SAFETY: the stream is alive, and the allocation's uses are ordered before its end or marked.
        let free = || unsafe { self.world.pool.deallocate_raw(address, Some(len), stream.raw()) };
        // A free that met a driver failure has either ended the allocation or left it as it was.
        free().inspect_err(|error| {
            assert!(self.plan.driver_may_fail(), "{error}");
            let again = free();
            assert!(matches!(again, Ok(()) | Err(Error::NotAllocated { .. })), "{again:?}");
        })
    }
}
