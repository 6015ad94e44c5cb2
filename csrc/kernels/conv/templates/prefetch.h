// Fetching the next panel of weights while the present one is in use. See nnk_fetcher.
#pragma once

// `multiply` calls nnk_fetch_next at each iteration of each tile.
NNK_INLINE nnk_fetcher start_fetching(const nnk_multiply_args *args, int vectors, int unit) {
  int passes = ((int)args->pixels - 1) / TILE_PIXELS(vectors) + 1;
  int iteration_bytes = vectors * NNK_LANES * unit;
  return (nnk_fetcher){(uintptr_t)args->weights + (uintptr_t)args->ahead,
                       (iteration_bytes + passes - 1) / passes};
}

// A sweep fetches its share of the next panel before each tile; or at each iteration, where a panel
// is so wide that one more load costs nothing.
#define FETCHES_AS_IT_SUMS(vectors) ((vectors) * NNK_LANES >= 64)

NNK_INLINE nnk_fetcher start_sweeping(const nnk_sweep_args *args, int vectors, int unit) {
  int tiles = args->ahead ? (int)args->rows * ((int)args->pixels / SWEEP_PIXELS(vectors)) : 0;
  int bytes =
      vectors * NNK_LANES * unit * (FETCHES_AS_IT_SUMS(vectors) ? 1 : (int)args->iterations.count);
  return (nnk_fetcher){(uintptr_t)args->weights + (uintptr_t)args->ahead,
                       tiles ? (bytes + tiles - 1) / tiles : 0};
}

NNK_INLINE void fetch_lines(nnk_fetcher *fetch) {
  for (ptrdiff_t at = 0; at < fetch->pace; at += CACHE_LINE)
    __builtin_prefetch((const void *)(fetch->next + (uintptr_t)at), 0, 2);
  fetch->next += (uintptr_t)fetch->pace;
}
