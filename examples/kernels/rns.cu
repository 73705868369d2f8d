// Arithmetic modulo X^n + 1 on polynomials that are stored as limbs of n residues, one limb for
// each prime. blockIdx.y is the limb. They are written to be read, not for speed.

using u64 = unsigned long long;

static __device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

static __device__ u64 add(u64 a, u64 b, u64 q) { return a + b >= q ? a + b - q : a + b; }

static __device__ u64 sub(u64 a, u64 b, u64 q) { return a >= b ? a - b : a + q - b; }

// With q below 2^50, the quotient in doubles is off by at most one.
static __device__ u64 mul(u64 a, u64 b, u64 q) {
    u64 rest = a * b - u64(double(a) * double(b) / double(q)) * q;
    return (long long)rest < 0 ? rest + q : rest >= q ? rest - q : rest;
}

// One stage of the NTT: n / 2 butterflies, in groups that share a root.
extern "C" __global__ void forward_stage(u64 *poly, const u64 *roots, const u64 *primes, unsigned n,
                                         unsigned groups) {
    unsigned gap = n / 2 / groups, group = thread_index() / gap;
    u64 q = primes[blockIdx.y], root = roots[blockIdx.y * n + groups + group];
    u64 *pair = poly + blockIdx.y * n + group * gap + thread_index();
    u64 a = pair[0], b = mul(pair[gap], root, q);
    pair[0] = add(a, b, q);
    pair[gap] = sub(a, b, q);
}

// Undoes forward_stage, but for a factor of two, if given the roots' inverses.
extern "C" __global__ void inverse_stage(u64 *poly, const u64 *roots, const u64 *primes, unsigned n,
                                         unsigned groups) {
    unsigned gap = n / 2 / groups, group = thread_index() / gap;
    u64 q = primes[blockIdx.y], root = roots[blockIdx.y * n + groups + group];
    u64 *pair = poly + blockIdx.y * n + group * gap + thread_index();
    u64 a = pair[0], b = pair[gap];
    pair[0] = add(a, b, q);
    pair[gap] = mul(sub(a, b, q), root, q);
}

// The pointwise product, divided by the n that the inverse stages will multiply it by.
extern "C" __global__ void pointwise(u64 *out, const u64 *a, const u64 *b, const u64 *primes,
                                     unsigned n) {
    unsigned i = blockIdx.y * n + thread_index();
    u64 q = primes[blockIdx.y];
    out[i] = mul(mul(a[i], b[i], q), q - (q - 1) / n, q);
}

// Divides by the last limb's prime, rounding down. `inverses` has its inverse modulo each other.
extern "C" __global__ void rescale(u64 *kept, const u64 *last, const u64 *inverses,
                                   const u64 *primes, unsigned n) {
    unsigned i = blockIdx.y * n + thread_index();
    u64 q = primes[blockIdx.y];
    kept[i] = mul(sub(kept[i], last[thread_index()] % q, q), inverses[blockIdx.y], q);
}
