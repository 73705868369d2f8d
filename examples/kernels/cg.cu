// Conjugate gradients on a square grid. Scalars stay in device memory, so a step never waits for
// the host. Sums are taken in a fixed order, so every run gives the same bits.

constexpr unsigned BLOCK = 256;

static __device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Writes the sum of `term` over a block of BLOCK threads to that block's element of `sums`.
static __device__ void sum_block(double *sums, double term) {
    __shared__ double terms[BLOCK];
    terms[threadIdx.x] = term;
    for (unsigned half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) terms[threadIdx.x] += terms[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = terms[0];
}

// The negative five-point Laplacian, with zeros beyond the edges.
extern "C" __global__ void laplacian(double *out, const double *u, unsigned side) {
    unsigned i = thread_index(), row = i / side, column = i % side;
    if (row >= side) return;
    double value = 4 * u[i];
    if (row > 0) value -= u[i - side];
    if (row + 1 < side) value -= u[i + side];
    if (column > 0) value -= u[i - 1];
    if (column + 1 < side) value -= u[i + 1];
    out[i] = value;
}

// Each block's share of the dot product of x and y.
extern "C" __global__ void partial_dots(double *parts, const double *x, const double *y, unsigned n) {
    unsigned i = thread_index();
    sum_block(parts, i < n ? x[i] * y[i] : 0);
}

// Runs as one block.
extern "C" __global__ void sum(double *total, const double *parts, unsigned n) {
    double term = 0;
    for (unsigned i = threadIdx.x; i < n; i += BLOCK) term += parts[i];
    sum_block(total, term);
}

// Moves the solution x along p, and the residual r along q, which is the Laplacian of p.
extern "C" __global__ void advance(double *x, double *r, const double *p, const double *q,
                                   const double *rr, const double *pq, unsigned n) {
    unsigned i = thread_index();
    if (i >= n) return;
    double alpha = *rr / *pq;
    x[i] += alpha * p[i];
    r[i] -= alpha * q[i];
}

// Turns p into the next search direction.
extern "C" __global__ void turn(double *p, const double *r, const double *next_rr, const double *rr,
                                unsigned n) {
    unsigned i = thread_index();
    if (i < n) p[i] = r[i] + *next_rr / *rr * p[i];
}
