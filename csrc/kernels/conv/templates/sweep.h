// Matrix multiplication over evenly spaced pixels, for one arithmetic of template.h. The sums go
// from their registers to the output, which matters most when they are short.

#if REAL
NNK_INLINE void NAMED(store_tile)(const nnk_sweep_job *job, unsigned char *to, SUMS *sums,
                                  int pixels, int vectors) {
  store_real_tile(job, to, sums, pixels, vectors);
}
#else
NNK_INLINE void NAMED(store_tile)(const nnk_sweep_job *job, unsigned char *to, SUMS *sums,
                                  int pixels, int vectors) {
  vf32 values[PIXELS * VECTORS];
  scale_tile(job, sums, values, pixels * vectors, vectors);
  if (job->ending.dtype == NNK_U8) {
    store_byte_tile(job, to, values, pixels, vectors);
  } else {
    store_real_tile(job, to, values, pixels, vectors);
  }
}
#endif

NNK_INLINE void NAMED(sum_pixels)(const nnk_sweep_job *job, const unsigned char *first, SUMS *sums,
                                  int pixels, int vectors) {
  const unsigned char *from[PIXELS];
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) from[p] = opaque(p ? from[p - 1] + job->from_stride : first);
  NAMED(sum_tile)(sums, from, job->bias, job->weights, job->steps, pixels, vectors, NULL);
}

NNK_INLINE void NAMED(sweep_tile)(const nnk_sweep_job *job, const unsigned char *first,
                                  unsigned char *to, int pixels, int vectors) {
  SUMS sums[PIXELS * VECTORS];
  NAMED(sum_pixels)(job, first, sums, pixels, vectors);
  NAMED(store_tile)(afresh(job), to, sums, pixels, vectors);
}

// The whole tiles of a row.
NNK_INLINE void NAMED(sweep_tiles)(const nnk_sweep_job *job, const unsigned char *from,
                                   unsigned char *to, int vectors, nnk_fetcher *fetch) {
  int pixels = SWEEP_PIXELS(vectors);
  int64_t tiles = job->pixels / pixels;
#if !REAL && defined(OWN_REQUANTIZE)
  if (vectors == VECTORS && VECTORS == 2 && job->channels == VECTORS * NNK_LANES &&
      job->ending.dtype == NNK_U8) {
    packed_4 waiting[PIXELS * VECTORS / 4];
    for (unsigned char *last = NULL;; from += pixels * job->from_stride) {
      if (job->ahead) fetch_lines(fetch);
      SUMS sums[PIXELS * VECTORS];
      NAMED(sum_pixels)(job, from, sums, pixels, VECTORS);
      job = afresh(job);
      if (last) store_waiting_tile(job, last, waiting, pixels);
      pack_tile(job, sums, waiting, pixels);
      last = last ? last + pixels * job->to_stride : to;
      if (--tiles) continue;
      store_waiting_tile(job, last, waiting, pixels);
      return;
    }
  }
#endif
  for (; tiles; tiles--, from += pixels * job->from_stride) {
    if (job->ahead) fetch_lines(fetch);
    NAMED(sweep_tile)(job, from, to, pixels, vectors);
    to = (unsigned char *)opaque(to) + pixels * job->to_stride;
  }
}

// A last tile of several pixels steps back to overlap the one before it. With fewer than four
// pixels it would be no faster, as each sum waits for its own last product.
NNK_INLINE void NAMED(sweep_panel)(const nnk_sweep_job *job, int vectors) {
  const int few = SWEEP_PIXELS(vectors) > 4 ? 4 : 3;
  nnk_fetcher fetch =
      start_sweeping(job, job->steps.count * vectors * NNK_LANES * UNIT, SWEEP_PIXELS(vectors));
  for (int64_t row = 0; row < job->rows; row++) {
    const unsigned char *from = job->from + row * job->from_row_stride;
    unsigned char *to = job->to + row * job->to_row_stride;
    NAMED(sweep_tiles)(job, from, to, vectors, &fetch);
    int64_t left = job->pixels % SWEEP_PIXELS(vectors);
    from += (job->pixels - left) * job->from_stride;
    to += (job->pixels - left) * job->to_stride;
    for (; left > 1; left -= few) {
      int64_t back = nnk_max(few - left, 0);
      NAMED(sweep_tile)(job, from - back * job->from_stride, to - back * job->to_stride, few,
                        vectors);
      from += few * job->from_stride;
      to += few * job->to_stride;
    }
    if (left == 1) NAMED(sweep_tile)(job, from, to, 1, vectors);
  }
}

__attribute__((unused)) NNK_KERNEL void NAMED(sweep)(const nnk_sweep_job *restrict job) {
  if (job->vectors == 1) NAMED(sweep_panel)(job, 1);
  if (job->vectors == 2) NAMED(sweep_panel)(job, 2);
#if VECTORS == 4
  if (job->vectors == 3) NAMED(sweep_panel)(job, 3);
  if (job->vectors == 4) NAMED(sweep_panel)(job, 4);
#endif
}
