//! A pool on each GPU, whose buffers NCCL sums across all of them. Each rank is a thread here, and
//! would be the same code as an MPI process. It needs at least one GPU, and `libnccl.so`.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use cudarc::driver::CudaContext;
use cudarc::nccl::result::NcclError;
use cudarc::nccl::{Comm, Id, ReduceOp};
use cuslab::{Config, Pool, Size};

const LEN: usize = 1 << 20;

fn main() -> Result<()> {
    // NCCL allocates for itself, so the slabs leave it room.
    let open =
        |device| Pool::initialize(Config::default().device(device).size(Size::fraction(0.5)));
    // The first comes before any cudarc call, which would panic if there were no driver.
    let mut pools = vec![open(0)?];
    for device in 1..CudaContext::device_count()? as usize {
        pools.push(open(device)?);
    }

    // SAFETY: it only loads NCCL, which has no preconditions.
    let has_nccl = unsafe { cudarc::nccl::sys::is_culib_present() };
    ensure!(
        has_nccl,
        "can't load libnccl.so: put it, or a link to libnccl.so.2, on the library path"
    );
    let (id, ranks) = (Id::new().map_err(explain)?, pools.len());

    thread::scope(|scope| {
        let spawn = |(rank, pool)| scope.spawn(move || run_rank(pool, rank, ranks, id));
        let threads: Vec<_> = pools.iter().enumerate().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a rank panicked"))
    })
}

fn run_rank(pool: &Pool, rank: usize, ranks: usize, id: Id) -> Result<()> {
    let stream = pool.new_stream()?;
    pool.context()?.bind_to_thread()?; // NCCL uses the thread's current device
    let comm = Comm::from_rank(stream.cudarc()?.clone(), rank, ranks, id).map_err(explain)?;

    let mut share = pool.allocate::<f64>(LEN)?;
    share.fill((rank + 1) as f64)?;
    let mut total = stream.allocate::<f64>(LEN)?;
    // `on` orders NCCL's stream after the fill, and keeps the memory from reuse until it is done.
    comm.all_reduce(&share.on(&stream)?, &mut total.on_mut(&stream)?, &ReduceOp::Sum)
        .map_err(explain)?;
    drop(share);

    let expected = (1..=ranks).sum::<usize>() as f64;
    ensure!(total.to_vec()?.iter().all(|&sum| sum == expected), "rank {rank} got a wrong sum");
    println!("Rank {rank} of {ranks}, on {}: every sum is {expected}.", pool.device_name()?);
    Ok(())
}

fn explain(error: NcclError) -> anyhow::Error {
    anyhow!("NCCL failed with {:?}: set NCCL_DEBUG=WARN to see why", error.0)
}
