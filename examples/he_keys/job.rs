//! The job on the device, and with it all the code that spills keys.

use cuslab::{Buffer, OutOfMemory, Pool, Result, Spillable};

use super::ring::Ring;
use super::workload::{LIMBS, Workload, products};

/// Multiplies each input by keys, on a stream of its own, and drops a limb after each level.
pub fn run(pool: &Pool, ring: &Ring, workload: &Workload) -> Result<Vec<Vec<u64>>> {
    let upload = |input| pool.new_stream()?.allocate_from(input);
    let mut polys = workload.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;

    let mut keys = Vec::new();
    for key in &workload.keys {
        let make_room = |_: &OutOfMemory| Spillable::spill_first(&mut keys);
        let mut key = pool.request(key.len()).on_out_of_memory(make_room).copy_of(key)?;
        ring.ntt(&mut key)?;
        keys.push(Spillable::from(key));
    }

    for level in (1..LIMBS).rev() {
        for (poly, key) in products(level) {
            multiply_by_key(ring, &mut polys[poly], &mut keys, key)?;
        }
        polys.iter_mut().try_for_each(|poly| ring.drop_limb(poly))?;
    }
    polys.iter().map(|poly| poly.to_vec()).collect()
}

fn multiply_by_key(
    ring: &Ring,
    poly: &mut Buffer<u64>,
    keys: &mut [Spillable<u64>],
    index: usize,
) -> Result<()> {
    // Any other key may go, even one that a stream is still reading.
    let (key, mut make_room) = Spillable::pick(keys, index)?;
    let stream = poly.stream();
    let key = key.restore_with(&stream, &mut make_room)?;
    let product = stream.request(poly.len()).on_out_of_memory(&mut make_room).allocate()?;
    let factor = std::mem::replace(poly, product);
    ring.multiply(poly, factor, key)
}
