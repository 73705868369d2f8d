// PyTorch's hooks, called as PyTorch calls them, against the simulation.

#include "../../python/torch_hooks.cpp"

#include "expect.h"

static std::string refusal(std::size_t bytes, int device) {
  try {
    cuslab_torch_allocate(bytes, device, nullptr);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

int main() {
  cuslab_config config = simulated();
  const cuslab_pool* pool;
  SUCCEEDS(cuslab_initialize(&config, &pool));

  void* tensor = cuslab_torch_allocate(8 * MIB, 0, nullptr);
  EXPECT(refusal(1, 0).find("CUDA out of memory. cuslab: out of device memory (full)") == 0);
  EXPECT(refusal(1, 1).find("device 1 has no pool") != std::string::npos);
  EXPECT(cuslab_torch_allocate(0, 0, nullptr) == nullptr);

  int borrowed;
  cuslab_torch_record_stream(&borrowed, PER_THREAD_STREAM);
  cuslab_torch_record_stream(tensor, PER_THREAD_STREAM);
  cuslab_torch_free(tensor, 8 * MIB, 0, nullptr);
  EXPECT(status_of(pool).used_bytes == 0 && allocations.live.empty());
  EXPECT(status_of(pool).fenced_bytes == 8 * MIB);
}
