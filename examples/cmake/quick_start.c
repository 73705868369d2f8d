// Makes a pool, allocates from it and prints its status. Without a GPU it uses the simulation.

#include <cuslab.h>
#include <stdio.h>
#include <stdlib.h>

static void exit_if_failed(cuslab_result result) {
  if (result != CUSLAB_SUCCESS) {
    fprintf(stderr, "%s\n", cuslab_last_error());
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  cuslab_config config = CUSLAB_CONFIG_INIT;
  config.size = "256MiB";
  const cuslab_pool *pool;
  cuslab_result result = cuslab_initialize(&config, &pool);
  if (result == CUSLAB_ERROR_NO_DEVICE) {
    puts("No GPU: using the simulation.");
    config.simulated_bytes = 1 << 30;
    result = cuslab_initialize(&config, &pool);
  }
  exit_if_failed(result);

  cuslab_stream stream = NULL;  // Any cudaStream_t will do.
  void *samples;
  exit_if_failed(cuslab_allocate(pool, 8 << 20, 0, stream, &samples));
  exit_if_failed(cuslab_print_status(pool));
  exit_if_failed(cuslab_deallocate(pool, samples, 8 << 20, stream));
  exit_if_failed(cuslab_shutdown(pool));
  return EXIT_SUCCESS;
}
