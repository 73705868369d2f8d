//! Work that is only queued: fills, copies and kernels, on whole buffers and on views.

use cuslab::{Stream, Strided};

use crate::model::{Content, Modelled, draw_byte};
use crate::program::{Outcome, Program, draw_range, pick, require, take};

impl Program<'_> {
    pub fn fill(&mut self) -> Outcome {
        let index = pick(&mut self.rng, &self.buffers)?;
        let (stream, byte) = (self.stream_for(index), draw_byte(&mut self.rng));
        let Modelled { buffer, model, .. } = &mut self.buffers[index];
        let range = draw_range(&mut self.rng, buffer.len());
        let result = stream.fill(&mut buffer.slice_mut(range.clone())?, byte);
        let change = model.change(range, Content::Repeated(byte));
        self.wrote(&stream, change, result)
    }

    pub fn copy(&mut self) -> Outcome {
        let indices = self.pick_two()?;
        let stream = self.stream_for(indices[0]);
        let [to, from] = self.buffers.get_disjoint_mut(indices).unwrap();
        let range = draw_range(&mut self.rng, to.buffer.len().min(from.buffer.len()));
        let at = self.rng.usize(..=from.buffer.len() - range.len());
        let source = from.buffer.slice(at..at + range.len())?;
        let result = stream.copy(&mut to.buffer.slice_mut(range.clone())?, &source);
        let change = to.model.change(range, Content::CopyOf(from.model.clone(), at));
        self.wrote(&stream, change, result)
    }

    pub fn copy_strided(&mut self) -> Outcome {
        let indices = self.pick_two()?;
        let (stream, rows) = (self.stream_for(indices[0]), self.rng.usize(2..5));
        let [to, from] = self.buffers.get_disjoint_mut(indices).unwrap();
        let (to_stride, from_stride) = (to.buffer.len() / rows, from.buffer.len() / rows);
        let width = self.rng.usize(..=to_stride.min(from_stride));
        let shape =
            Strided::new(rows, width).destination_stride(to_stride).source_stride(from_stride);
        // It is one driver call, so a failure writes nothing.
        stream.copy_strided(&mut to.buffer, &from.buffer, shape)?;
        let (to, from) = (to.model.clone(), from.model.clone());
        (0..rows).try_for_each(|row| {
            let source = Content::CopyOf(from.clone(), row * from_stride);
            self.wrote(&stream, to.change(row * to_stride..row * to_stride + width, source), Ok(()))
        })
    }

    pub fn read_by_kernel(&mut self) -> Outcome {
        let index = pick(&mut self.rng, &self.buffers)?;
        let stream = self.stream_for(index);
        let range = draw_range(&mut self.rng, self.buffers[index].buffer.len());
        let Modelled { buffer, model, .. } = &self.buffers[index];
        self.verify(&stream, &buffer.slice(range.clone())?, model.get(range))?;
        self.keep_in_graph(&stream, index)
    }

    /// A graph that only reads a buffer shares its model all the same.
    fn keep_in_graph(&mut self, stream: &Stream, index: usize) -> Outcome {
        let nothing = self.buffers[index].model.change(0..0, Content::Repeated(0));
        self.wrote(stream, nothing, Ok(()))
    }

    /// Writes disjoint views on any streams, and copies between the halves of a buffer.
    pub fn split(&mut self) -> Outcome {
        let mut whole = take(&mut self.rng, &mut self.buffers)?;
        let outcome = self.write_parts(&mut whole);
        self.buffers.push(whole);
        outcome
    }

    fn write_parts(&mut self, Modelled { buffer, model, .. }: &mut Modelled) -> Outcome {
        let (len, step) = (buffer.len(), buffer.len() / self.rng.usize(1..5) + 1);
        for (index, mut chunk) in buffer.chunks_mut(step)?.enumerate() {
            let (stream, byte) = (self.any_stream(), draw_byte(&mut self.rng));
            let range = index * step..index * step + chunk.len();
            let result = stream.fill(&mut chunk, byte);
            self.wrote(&stream, model.change(range, Content::Repeated(byte)), result)?;
        }
        let (stream, middle) = (self.any_stream(), self.rng.usize(..=len / 2));
        let (mut front, back) = buffer.split_at_mut(middle)?;
        let result = stream.copy(&mut front, &back.slice(..middle)?);
        self.wrote(&stream, model.change(0..middle, Content::CopyOf(model.clone(), middle)), result)
    }

    fn pick_two(&mut self) -> Outcome<[usize; 2]> {
        let two = [pick(&mut self.rng, &self.buffers)?, pick(&mut self.rng, &self.buffers)?];
        require(two[0] != two[1]).map(|()| two)
    }
}
