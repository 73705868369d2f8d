//! Streams that come and go, the device's progress, and what threads pass to each other.

use std::sync::Arc;

use crate::program::{Outcome, Program, draw_range, pick, require, take};

/// The most of each kind of thing that waits to be picked up by another thread.
const MOST_EXCHANGED: usize = 4;

impl Program<'_> {
    pub fn new_stream(&mut self) -> Outcome {
        require(self.streams.len() < self.plan.most_streams)?;
        self.streams.push(self.world.pool.new_stream()?);
        Ok(())
    }

    pub fn drop_stream(&mut self) -> Outcome {
        require(self.streams.len() > 1)?;
        take(&mut self.rng, &mut self.streams).map(drop)
    }

    pub fn synchronize(&mut self) -> Outcome {
        Ok(self.any_stream().synchronize()?)
    }

    pub fn let_work_run(&mut self) -> Outcome {
        self.world.gpu.advance(self.rng.usize(..40));
        Ok(())
    }

    /// Trades a buffer, and now and then a stream, with the other threads.
    pub fn hand_over(&mut self) -> Outcome {
        let index = pick(&mut self.rng, &self.buffers)?;
        // Launching a graph while another thread has one of its buffers is against its contract.
        require(self.plan.threads > 1 && !self.buffers[index].model.is_in_a_graph())?;
        let given = self.buffers.swap_remove(index);
        let mut exchange = self.world.exchange.lock().unwrap();
        if self.rng.u8(..4) == 0 {
            let replaced = trade(&mut self.rng, &mut exchange.read_only, Arc::new(given));
            drop(exchange);
            drop(replaced);
        } else if self.rng.u8(..4) == 0 {
            let stream = given.buffer.stream();
            let taken = trade(&mut self.rng, &mut exchange.streams, stream);
            drop(exchange);
            self.streams.extend(taken.filter(|_| self.streams.len() < self.plan.most_streams));
        } else {
            self.buffers.extend(trade(&mut self.rng, &mut exchange.buffers, given));
        }
        Ok(())
    }

    /// Reads a buffer that other threads may be reading, and whose last owner this may turn out to be.
    pub fn read_shared(&mut self) -> Outcome {
        require(self.plan.threads > 1)?;
        let shared = {
            let read_only = &self.world.exchange.lock().unwrap().read_only;
            read_only[pick(&mut self.rng, read_only)?].clone()
        };
        let (stream, range) = (self.any_stream(), draw_range(&mut self.rng, shared.buffer.len()));
        Ok(self.verify(&stream, &shared.buffer.slice(range.clone())?, shared.model.get(range))?)
    }
}

fn trade<T>(rng: &mut fastrand::Rng, shelf: &mut Vec<T>, given: T) -> Option<T> {
    let taken = (shelf.len() == MOST_EXCHANGED).then(|| take(rng, shelf).ok()).flatten();
    shelf.push(given);
    taken
}
