// Each word of a block depends on the block's stamp and on its place, so a word of any other block,
// or of an earlier owner, is found. Both kernels can dawdle first, which lets a missing wait show.
typedef unsigned long long u64;

__device__ u64 word(u64 stamp, u64 index) { return stamp * 0x9E3779B97F4A7C15ull + index; }

__device__ void dawdle(u64 cycles) {
    for (long long began = clock64(); (u64)(clock64() - began) < cycles;) {}
}

extern "C" __global__ void stamp(u64* block, u64 len, u64 stamp, u64 cycles) {
    dawdle(cycles);
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += gridDim.x * blockDim.x)
        block[i] = word(stamp, i);
}

// Adds one to tally[0], and the number of wrong words to tally[1].
extern "C" __global__ void check(const u64* block, u64 len, u64 stamp, u64 cycles, u64* tally) {
    dawdle(cycles);
    u64 wrong = 0;
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < len; i += gridDim.x * blockDim.x)
        wrong += block[i] != word(stamp, i);
    if (wrong) atomicAdd(&tally[1], wrong);
    if (blockIdx.x == 0 && threadIdx.x == 0) atomicAdd(&tally[0], 1ull);
}
