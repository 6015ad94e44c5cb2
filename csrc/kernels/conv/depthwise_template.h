// Depthwise convolution for one arithmetic of template.h.

// One vector of channels at a constant number of pixels.
NNK_INLINE void NAMED(depthwise_tile)(const nnk_depthwise_job *job, int64_t first, int64_t channel,
                                      int pixels) {
  SUMS sums[NNK_MOST_PIXELS];
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) sums[p] = NAMED(load_sums)(job->bias + 4 * channel);

  ptrdiff_t shift = first * job->from_stride + channel * UNIT;
  const unsigned char *weights = job->weights + channel * UNIT;
  for (int64_t tap = 0; tap < job->tap_count; tap++, weights += job->weights_stride) {
    SUMS weight = NAMED(load)(weights);
    const unsigned char *from = job->taps[tap] + shift;
    NNK_UNROLL
    for (int p = 0; p < pixels; p++) {
      sums[p] = NAMED(dot)(sums[p], NAMED(load)(from + p * job->from_stride), weight);
    }
  }

  ptrdiff_t stride = job->to_stride;
  unsigned char *to = job->to + first * stride + 4 * channel;
  bool clamps = REAL && job->bounds;
  nnk_bounds bounds = clamps ? *job->bounds : (nnk_bounds){0};
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) NAMED(store_sums)(to + p * stride, sums[p], clamps, bounds);
}

// The last tile along each axis steps back to overlap the one before it.
NNK_INLINE void NAMED(depthwise_row)(const nnk_depthwise_job *job, int pixels) {
  for (int64_t p = 0; p < job->pixels; p += pixels) {
    for (int64_t c = 0; c < job->channels; c += NNK_LANES) {
      NAMED(depthwise_tile)
      (job, nnk_min(p, job->pixels - pixels), nnk_min(c, job->channels - NNK_LANES), pixels);
    }
  }
}

NNK_KERNEL void NAMED(depthwise)(const nnk_depthwise_job *job) {
  if (job->pixels >= NNK_MOST_PIXELS) {
    NAMED(depthwise_row)(job, NNK_MOST_PIXELS);
  } else if (job->pixels >= 4) {
    NAMED(depthwise_row)(job, 4);
  } else {
    NAMED(depthwise_row)(job, 1);
  }
}
