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
const RUNS: usize = 41;

type Handler<'a> = &'a (dyn Fn(&Stream, &Request) -> cuslab::Result<Response> + Sync);

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and perhaps with no GPU.
    if cfg!(debug_assertions) {
        println!("service measures only when built by `cargo bench`");
        return Ok(());
    }
    // Each way has a pool of its own, so that its keys stay from run to run.
    let new_pool = |_| Pool::initialize(setup::configure(Config::default(), DEGREE));
    let pools = (0..4).map(new_pool).collect::<Result<Vec<_>, _>>()?;
    let kernels = Kernels::load(&pools[0])?;
    let new_service = |pool| setup::service(pool, &kernels, DEGREE);
    let services = pools.iter().map(new_service).collect::<Result<Vec<_>, _>>()?;
    let cached = [cached_keys(&services[0])?, cached_keys(&services[2])?];
    let by_hand = [keys_by_hand(&services[1])?, keys_by_hand(&services[3])?];

    let ways: [(_, Handler); 4] = [
        ("`Cached`", &|stream, request| Ok(services[0].handle(&cached[0], stream, request, Ok)?.0)),
        ("By hand", &|stream, request| {
            let room = stream.reserve(request.bytes_with_key(DEGREE), PATIENCE)?;
            services[1].multiply(&room, request, &by_hand[0].get(request.key, &[stream, &room])?)
        }),
        ("`Cached`, with no reservations", &|stream, request| {
            services[2].multiply(stream, request, &cached[1][request.key].get(stream)?)
        }),
        ("By hand, with no reservations", &|stream, request| {
            services[3].multiply(stream, request, &by_hand[1].get(request.key, &[stream])?)
        }),
    ];
    let mut times = ways.map(|_| Vec::new());
    for run in 0..=RUNS {
        let (requests, mut sums) = (Request::mixed(REQUESTS, run as u64), Vec::new());
        for (at, (_, handle)) in ways.iter().enumerate().cycle().skip(run).take(ways.len()) {
            let (milliseconds, sum) = time(&services[at], &requests, *handle)?;
            // The first run fills the pool.
            times[at].extend((run > 0).then_some(milliseconds));
            sums.push(sum);
        }
        ensure!(sums.iter().all(|&sum| sum == sums[0]), "the results differ");
    }

    println!("{}: {REQUESTS} requests, over {RUNS} runs\n", pools[0].device_name()?);
    println!("| Keys | Median, ms | Least | Most | Uploads a request | Pages mapped a request |");
    println!("|---|--:|--:|--:|--:|--:|");
    // Runs are paired by their order, so this comes before the times are sorted.
    let ratios = [(0, 1), (2, 3), (0, 3)].map(|(a, b)| (a, b, ratio(&times[a], &times[b])));
    let by_hand = by_hand.each_ref().map(|keys| keys.uploads.load(Relaxed));
    let cached = [0, 2].map(|at| pools[at].status().cache_misses);
    for (at, uploads) in [cached[0], by_hand[0], cached[1], by_hand[1]].iter().enumerate() {
        times[at].sort_by(f64::total_cmp);
        let [median, least, most] = [RUNS / 2, 0, RUNS - 1].map(|rank| times[at][rank]);
        let each = |count: u64| count as f64 / (REQUESTS * (RUNS + 1)) as f64;
        let (uploads, pages) = (each(*uploads), each(pools[at].status().remapped_pages));
        let name = ways[at].0;
        println!("| {name} | {median:.1} | {least:.1} | {most:.1} | {uploads:.2} | {pages:.2} |");
    }
    println!("\n| Time of | Over that of | Ratio | 95% interval |\n|---|---|--:|--:|");
    for (a, b, [low, mean, high]) in ratios {
        println!("| {} | {} | {mean:.3} | {low:.3} to {high:.3} |", ways[a].0, ways[b].0);
    }
    let is_surely_slower = ratios[..2].iter().any(|&(.., [low, ..])| low > 1.0);
    ensure!(!is_surely_slower, "`Cached` is slower than the same service by hand");
    Ok(())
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
