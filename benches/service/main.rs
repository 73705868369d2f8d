//! Times the `he_service` example on a GPU, beside the same service with its keys cached by hand. It
//! prints a Markdown table, and fails if the pool's cache is the slower by more than the runs' noise.

mod by_hand;
#[path = "../../examples/kernels/loader.rs"]
mod loader;

#[allow(dead_code, reason = "shared with the examples")]
#[path = "../../examples"]
mod example {
    #[path = "he_keys/kernels.rs"]
    pub mod kernels;
    #[path = "he_keys/modular.rs"]
    mod modular;
    #[path = "he_service/requests.rs"]
    pub mod requests;
    #[path = "he_keys/ring.rs"]
    mod ring;
    #[path = "he_service/service.rs"]
    pub mod service;
    #[path = "he_service/setup.rs"]
    pub mod setup;
    #[path = "he_keys/workload.rs"]
    mod workload;
}

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use cuslab::{Cached, Config, Pool, Stream};

use example::kernels::Kernels;
use example::requests::Request;
use example::service::{PATIENCE, Response, Service};
use example::setup;

const DEGREE: usize = 1 << 16;
const REQUESTS: usize = 400;
const RUNS: usize = 31;

type Handler<'a> = &'a (dyn Fn(&Stream, &Request) -> cuslab::Result<Response> + Sync);

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and perhaps with no GPU.
    if cfg!(debug_assertions) {
        println!("service measures only when built by `cargo bench`");
        return Ok(());
    }
    // Each cache has a pool of its own, so that its keys stay from run to run.
    let new_pool = || Pool::initialize(setup::configure(Config::default(), DEGREE));
    let pools = [new_pool()?, new_pool()?];
    let kernels = Kernels::load(&pools[0])?;
    let [one, other] = pools.each_ref().map(|pool| setup::service(pool, &kernels, DEGREE));
    let (one, other) = (one?, other?);

    // One pool can be some per cent faster than the other, so every run is made in both.
    let mut contests = [("With reservations", true), ("With none", false)].map(Contest::new);
    for services in [[&one, &other], [&other, &one]] {
        let (cached, by_hand) = (cached_keys(services[0])?, keys_by_hand(services[1])?);
        contests.iter_mut().try_for_each(|contest| contest.play(services, &cached, &by_hand))?;
        // The old handler has a share of those keys.
        services[1].pool.set_out_of_memory_handler(|_| Ok(false));
    }

    println!("{}: {REQUESTS} requests, over {RUNS} runs\n", pools[0].device_name()?);
    println!("| | Keys | Median, ms | Least | Most | Uploads a request | Pages mapped a request |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    for Contest { name, sides, .. } in &contests {
        for (keys, Side { mut times, uploads, pages }) in ["`Cached`", "By hand"].iter().zip(*sides)
        {
            times.sort_by(f64::total_cmp);
            let [median, least, most] = [RUNS / 2, 0, RUNS - 1].map(|rank| times[rank]);
            let [uploads, pages] =
                [uploads, pages].map(|n| n as f64 / (2 * RUNS * REQUESTS) as f64);
            print!("| {name} | {keys} | {median:.1} | {least:.1} | {most:.1} ");
            println!("| {uploads:.2} | {pages:.2} |");
        }
    }
    println!("\n| | `Cached` over by hand | 95% interval |\n|---|--:|--:|");
    let mut is_surely_slower = false;
    for Contest { name, sides: [cached, by_hand], .. } in &contests {
        let [low, mean, high] = ratio(&cached.times, &by_hand.times);
        println!("| {name} | {mean:.3} | {low:.3} to {high:.3} |");
        is_surely_slower |= low > 1.0;
    }
    ensure!(!is_surely_slower, "`Cached` is slower than the same service by hand");
    Ok(())
}

/// The pool's cache, and then the one by hand, on the same requests.
struct Contest {
    name: &'static str,
    reserves: bool,
    sides: [Side; 2],
}

#[derive(Clone, Copy, Default)]
struct Side {
    /// Each run's milliseconds, as the mean of the two pools'.
    times: [f64; RUNS],
    uploads: u64,
    pages: u64,
}

impl Contest {
    fn new((name, reserves): (&'static str, bool)) -> Self {
        Self { name, reserves, sides: Default::default() }
    }

    /// Adds half of each run, with the cached keys in the first service's pool.
    fn play(
        &mut self,
        services: [&Service; 2],
        cached: &[Cached<u64>],
        by_hand: &by_hand::Keys,
    ) -> Result<()> {
        let [ours, theirs] = services;
        let reserves = self.reserves;
        let with_cached: Handler = &|stream, request| match reserves {
            true => Ok(ours.handle(cached, stream, request, Ok)?.0),
            false => ours.multiply(stream, request, &cached[request.key].get(stream)?),
        };
        let with_by_hand: Handler = &|stream, request| {
            if !reserves {
                return theirs.multiply(stream, request, &by_hand.get(request.key, &[stream])?);
            }
            let room = stream.reserve(request.bytes_with_key(DEGREE), PATIENCE)?;
            theirs.multiply(&room, request, &by_hand.get(request.key, &[stream, &room])?)
        };
        let handlers = [with_cached, with_by_hand];

        // One run fills the pools.
        let requests = Request::mixed(REQUESTS, RUNS as u64);
        for (service, handle) in services.into_iter().zip(handlers) {
            time(service, &requests, handle)?;
            service.pool.reset_counters();
        }
        by_hand.uploads.store(0, Relaxed);

        for run in 0..RUNS {
            let (requests, mut sums) = (Request::mixed(REQUESTS, run as u64), [0; 2]);
            for at in [run % 2, 1 - run % 2] {
                let (milliseconds, sum) = time(services[at], &requests, handlers[at])?;
                self.sides[at].times[run] += milliseconds / 2.0;
                sums[at] = sum;
            }
            ensure!(sums[0] == sums[1], "the results differ");
        }
        let uploads = [ours.pool.status().cache_misses, by_hand.uploads.load(Relaxed)];
        for (at, side) in self.sides.iter_mut().enumerate() {
            side.uploads += uploads[at];
            side.pages += services[at].pool.status().remapped_pages;
        }
        Ok(())
    }
}

/// The geometric mean of the runs' ratios, between the ends of its 95% interval. The same uploads
/// bound every way, so medians alone would be ranked by chance.
fn ratio(times: &[f64], others: &[f64]) -> [f64; 3] {
    let logs = Vec::from_iter(times.iter().zip(others).map(|(time, other)| (time / other).ln()));
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
    [-2.0, 0.0, 2.0].map(|errors| (mean + errors * (variance / count).sqrt()).exp())
}

fn cached_keys(service: &Service) -> Result<Vec<Cached<u64>>> {
    Ok(setup::pinned_keys(service)?.into_iter().map(|key| service.pool.cache(key)).collect())
}

fn keys_by_hand(service: &Service) -> Result<Arc<by_hand::Keys>> {
    let keys = Arc::new(by_hand::Keys::new(setup::pinned_keys(service)?));
    let shared = keys.clone();
    service.pool.set_out_of_memory_handler(move |_| Ok(shared.evict()));
    Ok(keys)
}

/// Returns the milliseconds, and the sum of each product's last word.
fn time(service: &Service, requests: &[Request], handle: Handler) -> Result<(f64, u64)> {
    let (start, sum) = (Instant::now(), AtomicU64::new(0));
    service.serve(requests, |stream, request| {
        for product in handle(stream, request)? {
            sum.fetch_add(product.as_slice()?[product.len() - 1], Relaxed);
        }
        Ok(())
    })?;
    Ok((start.elapsed().as_secs_f64() * 1e3, sum.into_inner()))
}
