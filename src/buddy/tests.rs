//! Seeded property tests, against a shadow map that shares no code with the heap.

use std::ops::Range;

use super::{Block, Fit, Heap, ROOT_BYTES};

/// One flag for each 256 B of a slab.
struct Shadow(Vec<bool>);

impl Shadow {
    fn flip(&mut self, range: &Range<u64>, used: bool) {
        assert_eq!((range.start % 256, range.end % 256), (0, 0), "misaligned: {range:?}");
        for flag in &mut self.0[range.start as usize / 256..range.end as usize / 256] {
            assert_ne!(std::mem::replace(flag, used), used, "overlap at {range:?}");
        }
    }

    fn used_bytes(&self) -> u64 {
        self.0.iter().filter(|&&used| used).count() as u64 * 256
    }

    fn has_room(&self, fit: Fit, len: u64) -> bool {
        let grains = len as usize / 256;
        match fit {
            Fit::Tight => self.0.split(|&used| used).any(|free| free.len() >= grains),
            Fit::PowerOfTwo => self.0.chunks_exact(grains).any(|block| !block.contains(&true)),
        }
    }
}

fn heap_of(fit: Fit, bytes: u64) -> Heap {
    let mut heap = Heap::new(fit);
    heap.add(0..bytes);
    heap
}

fn churn(fit: Fit, slab: u64, smallest: u64, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut heap = heap_of(fit, slab);
    let mut shadow = Shadow(vec![false; slab as usize / 256]);
    let mut live: Vec<Block> = Vec::new();
    for _ in 0..1500 {
        let choice = if live.is_empty() { 0 } else { random.u32(..20) };
        if choice < 11 {
            let bits = random.u32(1..=slab.ilog2());
            let bytes = smallest + random.u64(..1 << bits) / 4;
            let len = fit.granted_bytes(bytes as usize).unwrap() as u64;
            if let Some((block, start)) = heap.allocate(len) {
                assert_eq!(heap.range(block), start..start + len);
                assert!(fit == Fit::Tight || start % len == 0);
                shadow.flip(&(start..start + len), true);
                live.push(block);
            } else if smallest >= ROOT_BYTES {
                assert!(!shadow.has_room(fit, len), "seed {seed}: {len} bytes were there");
            }
        } else {
            let mut block = live.swap_remove(random.usize(..live.len()));
            let range = heap.range(block);
            let grains = (range.end - range.start) / 256;
            if choice == 11 && grains > 1 {
                let (kept, tail) = heap.split(block, random.u64(1..grains) * 256);
                live.push(kept);
                block = tail;
            }
            shadow.flip(&heap.range(block), false);
            let is_whole = heap.range(block) == range && range.start.is_multiple_of(grains * 256);
            if smallest < ROOT_BYTES && (fit == Fit::Tight || is_whole) {
                heap.recycle(block, heap.range(block))
            } else {
                heap.free(block)
            };
        }
        assert_eq!(heap.check().unwrap().used_bytes, shadow.used_bytes(), "seed {seed}");
    }
    for block in live {
        heap.free(block);
    }
    heap.tidy();
    let mut runs = 0;
    heap.for_each_free_run(|_, _| runs += 1);
    assert_eq!(runs, if fit == Fit::Tight { 1 } else { slab.count_ones() });
    let whole = if fit == Fit::Tight { slab } else { 1 << slab.ilog2() };
    assert_eq!(heap.allocate(whole).unwrap().1, 0);
}

#[test]
fn blocks_are_disjoint_aligned_and_coalesce_back() {
    for fit in [Fit::Tight, Fit::PowerOfTwo] {
        for slab in [256, 768, 16_128, 16_384, 16_640, 100_096, 1 << 20, 1_500_160] {
            (0..3).for_each(|seed| churn(fit, slab, 1, seed));
        }
    }
}

#[test]
fn a_large_request_fails_only_when_nothing_fits() {
    for fit in [Fit::Tight, Fit::PowerOfTwo] {
        (0..4).for_each(|seed| churn(fit, 3_000_064, ROOT_BYTES, seed));
    }
}

#[test]
fn small_blocks_split_and_coalesce_as_buddies() {
    let mut heap = heap_of(Fit::Tight, 1 << 20);
    let taken = [256, 1024, 256, 512].map(|len| heap.allocate(len).unwrap());
    assert_eq!(taken.map(|(_, start)| start), [0, 1024, 256, 512]);
    for index in [0, 2, 3] {
        heap.free(taken[index].0);
    }
    assert_eq!(heap.allocate(1024).unwrap().1, 0);
}

#[test]
fn the_lowest_of_many_equal_holes_is_found_among_shorter_ones() {
    let mut heap = heap_of(Fit::Tight, 1 << 40);
    let len = |index: u64| (1 << 20) + 256 * (index % 3);
    let holes: Vec<_> = (0..30_000)
        .map(|index| (heap.allocate(len(index)).unwrap(), heap.allocate(768).unwrap()).0)
        .collect();
    for (block, _) in &holes {
        heap.free(*block);
    }
    for (_, start) in holes.iter().skip(1).step_by(3) {
        assert_eq!(heap.allocate(len(1)).unwrap().1, *start);
    }
    heap.check().unwrap();
}

#[test]
fn memory_moves_between_heaps_and_coalesces_there() {
    for fit in [Fit::Tight, Fit::PowerOfTwo] {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut from, mut to) = (heap_of(fit, 1 << 20), Heap::new(fit));
        let mut parts: Vec<_> = std::iter::from_fn(|| {
            let run = from.best_fit(4096)?;
            Some(from.evict_part(run, 4096))
        })
        .collect();
        random.shuffle(&mut parts);
        for part in parts {
            to.add(part);
            to.check().unwrap();
        }
        assert!(from.check().unwrap().ranges.is_empty());
        assert_eq!(to.allocate(1 << 20).unwrap().1, 0);
    }
}
