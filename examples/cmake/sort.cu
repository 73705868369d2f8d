// Sorts with Thrust on a stream, with both the keys and the scratch memory in the pool.

#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cuslab.hpp>
#include <iostream>
#include <random>
#include <vector>

using Keys = thrust::device_vector<unsigned, cuslab::thrust_allocator<unsigned>>;

int main() try {
  auto pool = cuslab::memory_resource::initialize("1GiB");

  std::vector<unsigned> expected(1 << 22);
  std::generate(expected.begin(), expected.end(), std::mt19937{});
  std::vector<unsigned> sorted(expected.size());

  cudaStream_t stream;
  if (cudaStreamCreate(&stream) != cudaSuccess) throw std::runtime_error{"can't create a stream"};
  {
    Keys keys(expected.begin(), expected.end());
    auto policy = thrust::cuda::par(cuslab::thrust_allocator<char>{stream}).on(stream);
    thrust::sort(policy, keys.begin(), keys.end());
    thrust::copy(keys.begin(), keys.end(), sorted.begin());
  }
  cudaStreamDestroy(stream);

  std::sort(expected.begin(), expected.end());
  if (sorted != expected) throw std::runtime_error{"the keys differ from std::sort's"};
  std::cout << "Thrust sorted " << sorted.size() << " keys\n";
  cuslab::throw_if_failed(cuslab_print_status(pool.get()));
  cuslab::throw_if_failed(cuslab_shutdown(pool.get()));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
