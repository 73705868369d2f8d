// The quick start's kernel: y += a x.
extern "C" __global__ void axpy(double *y, const double *x, double a, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
