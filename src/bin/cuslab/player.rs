//! Runs a log's events through a real pool, each on its own stream.
//!
//! On the simulation no work finishes unless it is waited for, so that is a GPU which lags as far
//! as it may: up to `MAX_LAG`.

use std::ops::Range;

use cuslab::simulation::Simulation;
use cuslab::trace::{Event, EventKind, MAX_LIVE_BLOCKS, MAX_STREAMS};
use cuslab::{Buffer, Config, Fit, Pool, Result, Size, Stream};

/// The longest slab that a pool takes.
pub const MAX_SLAB_BYTES: u64 = (1 << 44) - 256;

/// The simulated GPU catches up after this many frees on another stream than their allocations'.
/// No real queue is as deep. Each such block waits in the pool's books, which would otherwise grow
/// with the log.
const MAX_LAG: u32 = 1 << 17;

/// An event without its line, in 16 bytes: the size or 0 for a free, and then stream and slot.
#[derive(Clone, Copy)]
pub struct Step(pub [u64; 2]);

const _: () = assert!(MAX_STREAMS < 1 << 32 && MAX_LIVE_BLOCKS < 1 << 32);

impl Step {
    pub fn of(event: &Event) -> Self {
        let bytes = if event.kind == EventKind::Allocate { event.bytes } else { 0 };
        Self([bytes, (event.stream as u64) << 32 | event.slot as u64])
    }

    pub fn is_free(self) -> bool {
        self.request().is_none()
    }

    /// `None` for a free.
    fn request(self) -> Option<usize> {
        (self.0[0] != 0).then(|| self.0[0].try_into().unwrap_or(usize::MAX))
    }

    fn stream(self) -> usize {
        (self.0[1] >> 32) as usize
    }

    fn slot(self) -> usize {
        self.0[1] as u32 as usize
    }
}

struct Live {
    buffer: Buffer<u8>,
    stream: usize,
}

pub struct Player {
    /// By the log's slot.
    live: Vec<Option<Live>>,
    /// By the log's stream number.
    streams: Vec<Stream>,
    pool: Pool,
    simulation: Option<Simulation>,
    /// What has counted towards `MAX_LAG`.
    lag: u32,
}

impl Player {
    pub fn simulated(size: Size, fit: Fit) -> Result<Self> {
        let device = Simulation::address_only(2 * MAX_SLAB_BYTES as usize);
        Self::new(Config::default().simulation(&device).size(size).fit(fit), Some(device))
    }

    pub fn on_gpu(device: usize, size: Size, fit: Fit) -> Result<Self> {
        Self::new(Config::default().device(device).size(size).fit(fit), None)
    }

    fn new(config: Config, simulation: Option<Simulation>) -> Result<Self> {
        // These two would otherwise follow the environment.
        let pool = Pool::initialize(config.no_log().checking(false))?;
        Ok(Self {
            live: Vec::new(),
            streams: vec![pool.default_stream().clone()],
            pool,
            simulation,
            lag: 0,
        })
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Takes the next of a log's steps. After an error, no more may follow.
    #[inline]
    pub fn play(&mut self, step: Step) -> Result<()> {
        if step.stream() == self.streams.len() {
            self.streams.push(self.pool.new_stream()?);
        }
        let stream = &self.streams[step.stream()];
        if let Some(bytes) = step.request() {
            let live = Some(Live { buffer: stream.allocate(bytes)?, stream: step.stream() });
            match self.live.get_mut(step.slot()) {
                Some(slot) => *slot = live,
                None => self.live.push(live),
            }
            return Ok(());
        }
        let mut live = self.live[step.slot()].take().expect("the reader frees only live blocks");
        if live.stream != step.stream() {
            // SAFETY: `self.streams` keeps the stream alive.
            unsafe { self.pool.mark_used(&mut live.buffer, stream.raw()) }?;
            self.lag += 1;
        }
        self.pool.deallocate(live.buffer)?;
        if self.lag == MAX_LAG { self.catch_up() } else { Ok(()) }
    }

    #[cold]
    fn catch_up(&mut self) -> Result<()> {
        self.lag = 0;
        let Some(simulation) = &self.simulation else { return Ok(()) };
        for stream in &self.streams {
            stream.synchronize()?;
            // This counts as new work, without which the stream would look idle from now on.
            simulation.hold(stream.raw()).open();
        }
        Ok(())
    }

    /// As [`Self::play`], and returns the addresses granted to the step's block. A block whose
    /// address is known takes longer to free.
    pub fn play_and_locate(&mut self, step: Step) -> Result<Range<u64>> {
        let locate = |player: &Self| {
            let buffer = &player.live.get(step.slot())?.as_ref()?.buffer;
            Some(buffer.address()..buffer.address() + buffer.granted_bytes() as u64)
        };
        let before = locate(self);
        self.play(step)?;
        Ok(before.or_else(|| locate(self)).expect("a block is live before or after its step"))
    }

    /// Ends the replay, and finds the slab's addresses: with either fit, the largest request that
    /// an empty pool serves begins where the slab does.
    pub fn into_slab(mut self) -> Result<Range<u64>> {
        self.live.clear();
        let status = self.pool.status();
        let start = self.pool.allocate::<u8>(status.largest_request_bytes)?.address();
        Ok(start..start + status.total_bytes as u64)
    }
}
