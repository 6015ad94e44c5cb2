// A sweep along one row of a window that is three taps wide, for one integer arithmetic of
// template.h. Each input is loaded once for the three outputs that read it.

NNK_INLINE void NAMED(slide_step)(SUMS *sums, const unsigned char *from, ptrdiff_t stride,
                                  const unsigned char *weights, ptrdiff_t tap_bytes, int pixels,
                                  int vectors) {
  SUMS taps[3 * 2];
  NNK_UNROLL
  for (int i = 0; i < 3 * vectors; i++)
    taps[i] = NAMED(load)(weights + i / vectors * tap_bytes + i % vectors * VECTOR_BYTES);
  NNK_UNROLL
  for (int x = 0; x < pixels + 2; x++) {
    if (x && x % 3 == 0) from = opaque(from) + 3 * stride;
    SUMS input = NAMED(broadcast)(from + x % 3 * stride);
    NNK_UNROLL
    for (int i = 3 * vectors - 1; i >= 0; i--) {
      int p = x - i / vectors, at = p * vectors + i % vectors;
      if (p >= 0 && p < pixels) sums[at] = NAMED(dot)(sums[at], input, taps[i]);
    }
  }
}

NNK_INLINE void NAMED(slide_tile)(const nnk_slide_job *job, int64_t x, int vectors) {
  enum { COUNT = NNK_SLIDE_SUMS };
  SUMS sums[COUNT];
  NAMED(start_sums)(sums, job->sweep.bias, COUNT, vectors);
  ptrdiff_t stride = job->sweep.from_stride, tap_bytes = job->tap_steps * job->step_bytes;
  const unsigned char *weights = job->sweep.weights;
  const unsigned char *const *row = job->rows;
  const unsigned char *from = *row + x * stride;
  // One loop over rows and channels: with two, compilers copy the sums from one to the other.
  for (int64_t left = job->tap_steps;;) {
    NAMED(slide_step)(sums, from, stride, weights, tap_bytes, COUNT / vectors, vectors);
    from += UNIT;
    weights += job->step_bytes;
    if (--left) continue;
    if (!*++row) break;
    from = *row + x * stride;
    weights += 2 * tap_bytes;
    left = job->tap_steps;
  }
  NAMED(end_sums)(sums, COUNT);
  const nnk_sweep_job *sweep = afresh(&job->sweep);
  NAMED(store_tile)(sweep, sweep->to + x * sweep->to_stride, sums, COUNT / vectors, vectors);
}

// The last tile steps back to overlap the one before it.
NNK_INLINE void NAMED(slide_panel)(const nnk_slide_job *job, int vectors) {
  int pixels = NNK_SLIDE_SUMS / vectors;
  for (int64_t x = 0; x < job->sweep.pixels; x += pixels)
    NAMED(slide_tile)(job, nnk_min(x, job->sweep.pixels - pixels), vectors);
}

NNK_KERNEL void NAMED(slide)(const nnk_slide_job *restrict job) {
  if (job->sweep.vectors == 1) NAMED(slide_panel)(job, 1);
  if (job->sweep.vectors == 2) NAMED(slide_panel)(job, 2);
}
