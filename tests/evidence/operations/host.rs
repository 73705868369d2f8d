//! The host's side: pinned buffers, the CPU's access to them, transfers and spilling.

use cuslab::Spillable;

use crate::model::{Content, Model, Modelled, UNKNOWN, assert_agrees, draw_noise};
use crate::program::{Outcome, Program, draw_range, pick, require, take};

/// A buffer that is on the host for now.
pub struct Spilled {
    pub spillable: Spillable<u8>,
    model: Model,
    is_movable: bool,
}

impl Program<'_> {
    pub fn allocate_pinned(&mut self) -> Outcome {
        let len = self.plan.draw_size(&mut self.rng);
        let request = self.world.pool.request_pinned(len);
        let buffer = if self.one_in(4) { request.wipe_on_free() } else { request }.allocate()?;
        self.pinned.push(Modelled::new(buffer, Model::new(UNKNOWN, len)));
        Ok(())
    }

    pub fn free_pinned(&mut self) -> Outcome {
        take(&mut self.rng, &mut self.pinned).map(drop)
    }

    pub fn write_pinned(&mut self) -> Outcome {
        let index = pick(&mut self.rng, &self.pinned)?;
        let Modelled { buffer, model, .. } = &mut self.pinned[index];
        let range = draw_range(&mut self.rng, buffer.len());
        let noise = draw_noise(&mut self.rng, range.len());
        buffer.slice_mut(range.clone())?.as_mut_slice()?.copy_from_slice(noise);
        model.change(range, Content::Bytes(noise)).make();
        Ok(())
    }

    pub fn read_pinned(&mut self) -> Outcome {
        let Modelled { buffer, model, .. } = &self.pinned[pick(&mut self.rng, &self.pinned)?];
        let range = draw_range(&mut self.rng, buffer.len());
        assert_agrees(buffer.slice(range.clone())?.as_slice()?, &model.get(range));
        Ok(())
    }

    pub fn copy_to_pinned(&mut self) -> Outcome {
        let (to, from) = (pick(&mut self.rng, &self.pinned)?, pick(&mut self.rng, &self.buffers)?);
        let stream = self.stream_for(from);
        let (to, from) = (&mut self.pinned[to], &self.buffers[from]);
        let range = draw_range(&mut self.rng, to.buffer.len().min(from.buffer.len()));
        let source = from.buffer.slice(..range.len())?;
        let result = stream.copy(&mut to.buffer.slice_mut(range.clone())?, &source);
        let change = to.model.change(range, Content::CopyOf(from.model.clone(), 0));
        self.wrote(&stream, change, result)
    }

    pub fn copy_from_pinned(&mut self) -> Outcome {
        let (to, from) = (pick(&mut self.rng, &self.buffers)?, pick(&mut self.rng, &self.pinned)?);
        let stream = self.stream_for(to);
        let (to, from) = (&mut self.buffers[to], &self.pinned[from]);
        let range = draw_range(&mut self.rng, to.buffer.len().min(from.buffer.len()));
        let source = from.buffer.slice(range.clone())?;
        let result = stream.copy(&mut to.buffer.slice_mut(..range.len())?, &source);
        let change =
            to.model.change(0..range.len(), Content::CopyOf(from.model.clone(), range.start));
        self.wrote(&stream, change, result)
    }

    pub fn upload(&mut self) -> Outcome {
        let index = pick(&mut self.rng, &self.buffers)?;
        let (stream, blocks) = (self.stream_for(index), self.one_in(4));
        let Modelled { buffer, model, .. } = &mut self.buffers[index];
        let noise = draw_noise(&mut self.rng, buffer.len());
        let result =
            if blocks { stream.copy(buffer, noise) } else { stream.upload_staged(buffer, noise) };
        let change = model.change(0..noise.len(), Content::Bytes(noise));
        self.wrote(&stream, change, result)
    }

    pub fn download(&mut self) -> Outcome {
        let index = pick(&mut self.rng, &self.buffers)?;
        let (stream, staged) = (self.stream_for(index), self.rng.bool());
        let Modelled { buffer, model, .. } = &self.buffers[index];
        let mut found = vec![0; buffer.len()];
        match staged {
            true => stream.download_staged(&mut found, buffer)?,
            false => stream.copy(&mut found, buffer)?,
        }
        assert_agrees(&found, &model.get(0..buffer.len()));
        Ok(())
    }

    pub fn spill(&mut self) -> Outcome {
        let Modelled { buffer, model, is_movable } = take(&mut self.rng, &mut self.buffers)?;
        let (stream, len) = (buffer.stream(), buffer.len());
        let mut spillable = Spillable::from(buffer);
        if !spillable.spill()? {
            assert!(self.plan.graphs, "only a graph keeps a buffer on the device");
            let buffer = std::mem::replace(spillable.restore(&stream)?, stream.allocate(0)?);
            self.buffers.push(Modelled { buffer, model, is_movable });
            return Ok(());
        }
        let on_host = Model::new(UNKNOWN, len);
        let change = on_host.change(0..len, Content::CopyOf(model, 0));
        self.spilled.push(Spilled { spillable, model: on_host, is_movable });
        self.wrote(&stream, change, Ok(()))
    }

    pub fn restore(&mut self) -> Outcome {
        let Spilled { mut spillable, model, is_movable } = take(&mut self.rng, &mut self.spilled)?;
        let len = spillable.on_host().unwrap().len();
        require(self.plan.fitted(len) == len)?;
        let stream = self.any_stream();
        let buffer = std::mem::replace(spillable.restore(&stream)?, stream.allocate(0)?);
        self.adopt_copy(&stream, Modelled { buffer, model, is_movable })
    }
}
