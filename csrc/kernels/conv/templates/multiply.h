// Matrix multiplication for one arithmetic of all.h.

NNK_INLINE SUMS NAMED(load_sums)(const void *from) {
#if REAL
  return vf_load(from);
#else
  return vi_load(from);
#endif
}

NNK_INLINE void NAMED(store_sums)(void *to, SUMS sums) {
#if REAL
  vf_store(to, sums);
#else
  vi_store(to, sums);
#endif
}

// Clamps a constant number of vectors. Only floats have bounds, and theirs may be NULL.
NNK_INLINE void NAMED(clamp_all)(SUMS *sums, int count, const nnk_sum_bounds *bounds) {
#if REAL
  if (!bounds) return;
  NNK_UNROLL
  for (int i = 0; i < count; i++) sums[i] = vf_max(vf_splat(bounds->low), sums[i]);
  if (bounds->high == INFINITY) return;
  NNK_UNROLL
  for (int i = 0; i < count; i++) sums[i] = vf_min(vf_splat(bounds->high), sums[i]);
#else
  (void)sums, (void)count, (void)bounds;
#endif
}

NNK_INLINE void NAMED(store_all)(unsigned char *to, ptrdiff_t stride, const SUMS *sums, int count) {
  NNK_UNROLL
  for (int i = 0; i < count; i++) NAMED(store_sums)(to + i * stride, sums[i]);
}

// Sums are pinned either side of their loop, or gcc keeps a second copy of each within it.
NNK_INLINE void NAMED(start_sums)(SUMS *sums, const unsigned char *bias, int count, int vectors) {
  NNK_UNROLL
  for (int i = 0; i < count; i++) {
    sums[i] = NAMED(load_sums)(bias + i % vectors * VECTOR_BYTES);
    PIN(sums[i]);
  }
}

NNK_INLINE void NAMED(end_sums)(SUMS *sums, int count) {
  NNK_UNROLL
  for (int i = 0; i < count; i++) PIN(sums[i]);
}

// The sums of a tile. `pixels`, `vectors` and whether `fetch` is NULL are constants, so that the
// sums stay in registers.
NNK_INLINE void NAMED(sum_tile)(SUMS *sums, const unsigned char *const *from,
                                const unsigned char *bias, const unsigned char *weights,
                                nnk_iterations iterations, int pixels, int vectors,
                                nnk_fetcher *fetch) {
#if defined(OWN_FULL_TILES) && UNIT == 4
  if (pixels == PIXELS && vectors == VECTORS) {
    NAMED(full_tile)(sums, from, bias, weights, iterations, fetch);
    return;
  }
#endif
  NAMED(start_sums)(sums, bias, pixels * vectors, vectors);
#ifdef ADD_PRODUCTS
  ADD_PRODUCTS(sums, from, weights, iterations, pixels, vectors, fetch);
#else
  const int32_t *offset = iterations.offsets, *end = offset + iterations.count;
  do {
    if (fetch) nnk_fetch_next(fetch);
    SUMS row[VECTORS];
    NNK_UNROLL
    for (int v = 0; v < vectors; v++, weights += NNK_LANES * UNIT) row[v] = NAMED(load)(weights);
    NNK_UNROLL
    for (int p = 0; p < pixels; p++) {
      SUMS input = NAMED(broadcast)(from[p] + *offset);
      NNK_UNROLL
      for (int v = 0; v < vectors; v++)
        sums[p * vectors + v] = NAMED(dot)(sums[p * vectors + v], input, row[v]);
    }
  } while (++offset != end);
#endif
  NAMED(end_sums)(sums, pixels * vectors);
}

NNK_INLINE void NAMED(multiply_tile)(const nnk_multiply_args *args, int64_t first, int pixels,
                                     int vectors, nnk_fetcher *fetch) {
  SUMS sums[PIXELS * VECTORS];
  const unsigned char *from[PIXELS] = {0};
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) from[p] = opaque(args->from[first + p] + args->from_shift);
  NAMED(sum_tile)(sums, from, args->bias, args->weights, args->iterations, pixels, vectors, fetch);

  unsigned char *const *targets = args->to + first;
  ptrdiff_t shift = args->to_shift;
  NAMED(clamp_all)(sums, pixels * vectors, args->bounds);
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) {
    NAMED(store_all)(targets[p] + shift, VECTOR_BYTES, sums + p * vectors, vectors);
  }
}

NNK_INLINE void NAMED(multiply_panel)(const nnk_multiply_args *args, int vectors,
                                      nnk_fetcher *fetch) {
  int64_t done = 0;
  for (; args->pixels - done > 4; done += TILE_PIXELS(vectors))
    NAMED(multiply_tile)(args, done, TILE_PIXELS(vectors), vectors, fetch);
  if (args->pixels - done > 1) {
    NAMED(multiply_tile)(args, done, 4, vectors, fetch);
  } else if (args->pixels - done == 1) {
    NAMED(multiply_tile)(args, done, 1, vectors, NULL);
  }
}

__attribute__((unused)) NNK_KERNEL void NAMED(multiply)(const nnk_multiply_args *args) {
  if (args->vectors == VECTORS && args->ahead) {
    nnk_fetcher fetch = start_fetching(args, VECTORS, UNIT);
    NAMED(multiply_panel)(args, VECTORS, &fetch);
    return;
  }
#if VECTORS == 4 && REAL
  if (args->vectors == 2 && args->ahead) {
    nnk_fetcher fetch = start_fetching(args, 2, UNIT);
    NAMED(multiply_panel)(args, 2, &fetch);
    return;
  }
#endif
  if (args->vectors == 1) NAMED(multiply_panel)(args, 1, NULL);
  if (args->vectors == 2) NAMED(multiply_panel)(args, 2, NULL);
#if VECTORS == 4
  if (args->vectors == 3) NAMED(multiply_panel)(args, 3, NULL);
  if (args->vectors == 4) NAMED(multiply_panel)(args, 4, NULL);
#endif
}
