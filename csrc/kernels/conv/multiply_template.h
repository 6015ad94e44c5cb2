// Matrix multiplication for one arithmetic of template.h.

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

// In these, `pixels`, `vectors` and whether `fetch` is NULL are constants, so that the sums stay in
// registers.

NNK_INLINE void NAMED(start_sums)(SUMS *sums, const unsigned char *bias, int pixels, int vectors) {
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) {
    SUMS start = bias ? NAMED(load_sums)(bias + v * VECTOR_BYTES) : (SUMS){0};
    NNK_UNROLL
    for (int p = 0; p < pixels; p++) sums[p * vectors + v] = start;
  }
}

NNK_INLINE void NAMED(add_step)(SUMS *sums, const unsigned char *const *from, ptrdiff_t offset,
                                const unsigned char *weights, int pixels, int vectors) {
  SUMS row[VECTORS];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) row[v] = NAMED(load)(weights + v * NNK_LANES * UNIT);
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) {
    SUMS input = NAMED(broadcast)(from[p] + offset);
    NNK_UNROLL
    for (int v = 0; v < vectors; v++)
      sums[p * vectors + v] = NAMED(dot)(sums[p * vectors + v], input, row[v]);
  }
}

// So is `bundle`, the steps in a turn of the loop. Bundles take an eighth fewer instructions, which
// tells when threads share a core.
NNK_INLINE void NAMED(add_steps)(SUMS *sums, const unsigned char **from,
                                 const unsigned char *weights, nnk_steps steps, int pixels,
                                 int vectors, int bundle, fetcher *fetch) {
  const int32_t *offset = steps.offsets, *end = offset + steps.count;
  NNK_UNROLL
  for (int odd = 1; odd < bundle; odd++) {
    if ((steps.count & (bundle - 1)) < odd) break;
    NAMED(add_step)(sums, from, *offset++, weights, pixels, vectors);
    weights += vectors * NNK_LANES * UNIT;
  }
  do {
    ptrdiff_t first = *offset;
    NNK_UNROLL
    for (int i = 0; i < bundle; i++, weights += vectors * NNK_LANES * UNIT) {
      if (fetch) fetch_next(fetch);
      KEEP_APART(first);
      NAMED(add_step)(sums, from, first + i * INPUT_UNIT, weights, pixels, vectors);
    }
  } while ((offset += bundle) != end);
}

NNK_INLINE void NAMED(multiply_tile)(const nnk_multiply_job *job, int64_t first, int pixels,
                                     int vectors, int bundle, fetcher *fetch) {
  SUMS sums[PIXELS * VECTORS];
  const unsigned char *from[PIXELS];
  job = afresh(job);
  NAMED(start_sums)(sums, job->bias, pixels, vectors);
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) from[p] = opaque(job->from[first + p] + job->from_shift);
  NAMED(add_steps)(sums, from, job->weights, job->steps, pixels, vectors, bundle, fetch);

  job = afresh(job);
  unsigned char *const *targets = job->to + first;
  ptrdiff_t shift = job->to_shift;
  NAMED(clamp_all)(sums, pixels * vectors, job->bounds);
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) {
    NAMED(store_all)(targets[p] + shift, VECTOR_BYTES, sums + p * vectors, vectors);
  }
}

NNK_INLINE void NAMED(multiply_panel)(const nnk_multiply_job *job, int vectors, fetcher *fetch) {
  int64_t done = 0;
  for (; vectors == VECTORS && job->steps.bundled && job->pixels - done > 4; done += PIXELS)
    NAMED(multiply_tile)(job, done, PIXELS, vectors, NNK_BUNDLE, fetch);
  for (; job->pixels - done > 4; done += PIXELS)
    NAMED(multiply_tile)(job, done, PIXELS, vectors, 1, fetch);
  if (job->pixels - done > 1) {
    NAMED(multiply_tile)(job, done, 4, vectors, 1, fetch);
  } else if (job->pixels - done == 1) {
    NAMED(multiply_tile)(job, done, 1, vectors, 1, NULL);
  }
}

__attribute__((unused)) NNK_KERNEL void NAMED(multiply)(const nnk_multiply_job *job) {
  if (job->vectors == VECTORS && job->ahead) {
    fetcher fetch = start_fetching(job, VECTORS * NNK_LANES * UNIT);
    NAMED(multiply_panel)(job, VECTORS, &fetch);
    return;
  }
  if (job->vectors == 1) NAMED(multiply_panel)(job, 1, NULL);
  if (job->vectors == 2) NAMED(multiply_panel)(job, 2, NULL);
#if VECTORS == 4
  if (job->vectors == 3) NAMED(multiply_panel)(job, 3, NULL);
  if (job->vectors == 4) NAMED(multiply_panel)(job, 4, NULL);
#endif
}
