// The suite's kernels. kernels.rs has the simulation's version of each.

typedef unsigned long long u64;

#define FOR_EACH(i, n) \
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)

extern "C" __global__ void add(unsigned *to, const unsigned *from, unsigned amount, u64 len) {
    FOR_EACH(i, len) to[i] = from[i] + amount;
}

extern "C" __global__ void gather(unsigned *to, const unsigned *const *table, u64 len) {
    FOR_EACH(i, len) to[i] = *table[i];
}

extern "C" __global__ void poke(unsigned *address, unsigned value) {
    *address = value;
}

// The block is aligned to 16 B. The tally is the checks that ran, and then the wrong pieces.
extern "C" __global__ void verify(
    u64 *tally, const unsigned char *block, unsigned char stamp, u64 len) {
    unsigned word = stamp * 0x01010101u;
    u64 wrong = 0;
    FOR_EACH(i, len / 16) {
        uint4 piece = ((const uint4 *)block)[i];
        wrong += piece.x != word || piece.y != word || piece.z != word || piece.w != word;
    }
    FOR_EACH(i, len % 16) wrong += block[len - 1 - i] != stamp;
    FOR_EACH(i, 1) atomicAdd(&tally[0], 1);
    if (wrong) atomicAdd(&tally[1], wrong);
}
