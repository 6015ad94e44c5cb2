// Depthwise convolution for one arithmetic of template.h.

// Adds one row of the window to `pixels` outputs that lie `step` taps apart. The last three
// arguments are constants, so each input is loaded once for all the outputs that read it.
NNK_INLINE void NAMED(add_taps)(const nnk_depthwise_job *job, const unsigned char *from,
                                ptrdiff_t stride, const unsigned char *weights, SUMS *sums,
                                int pixels, int taps, int step) {
  SUMS row[5];
  NNK_UNROLL
  for (int k = 0; k < taps; k++) row[k] = NAMED(load)(weights + k * job->weights_stride);
  NNK_UNROLL
  for (int i = 0; i < (pixels - 1) * step + taps; i++) {
    if (i) from = opaque(from) + stride;
    SUMS input = NAMED(load)(from);
    KEEP_IN_REGISTER(input);
    NNK_UNROLL
    for (int k = 0; k < taps; k++) {
      int p = (i - k) / step;
      if (i >= k && (i - k) % step == 0 && p < pixels) sums[p] = NAMED(dot)(sums[p], input, row[k]);
    }
  }
}

// One vector of channels at `pixels` outputs. `taps` is the job's, or 0 for any window.
NNK_INLINE void NAMED(depthwise_tile)(const nnk_depthwise_job *job, int64_t first, int64_t channel,
                                      int pixels, int taps, int step) {
  SUMS sums[NNK_MOST_PIXELS];
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) sums[p] = NAMED(load_sums)(job->bias + 4 * channel);

  const unsigned char *weights = job->weights + channel * UNIT;
  for (int64_t row = 0; row < job->row_count; row++, weights += job->weights_row_stride) {
    const unsigned char *from = job->rows[row] + first * job->from_stride + channel * UNIT;
    if (taps) NAMED(add_taps)(job, from, job->tap_stride, weights, sums, pixels, taps, step);
    for (int64_t k = 0; !taps && k < job->taps; k++) {
      NAMED(add_taps)(job, from + k * job->tap_stride, job->from_stride,
                      weights + k * job->weights_stride, sums, pixels, 1, 1);
    }
  }

  ptrdiff_t stride = REAL ? job->to_stride : NNK_BLOCK_BYTES;
  NAMED(clamp_all)(sums, pixels, job->bounds);
  NAMED(store_all)(job->to + first * stride + 4 * channel, stride, sums, pixels);
}

// The last tile along each axis steps back to overlap the one before it.
NNK_INLINE void NAMED(depthwise_row)(nnk_depthwise_job job, int pixels, int taps, int step) {
  for (int64_t next = 0; next < job.pixels; next += pixels) {
    int64_t p = nnk_min(next, job.pixels - pixels);
    for (int64_t c = 0; c < job.channels; c += NNK_LANES) {
      NAMED(depthwise_tile)(&job, p, nnk_min(c, job.channels - NNK_LANES), pixels, taps, step);
    }
  }
}

// Classifiers' maps are multiples of 7 wide.
NNK_INLINE void NAMED(depthwise_long_row)(const nnk_depthwise_job *job, int taps, int step) {
  if ((job->pixels + 6) / 7 == (job->pixels + 7) / 8) {
    NAMED(depthwise_row)(*job, 7, taps, step);
  } else {
    NAMED(depthwise_row)(*job, 8, taps, step);
  }
}

// One output, at a constant number of vectors of channels.
NNK_INLINE void NAMED(depthwise_pixel)(const nnk_depthwise_job *job, int64_t pixel, int64_t channel,
                                       int vectors) {
  SUMS sums[4];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) {
    sums[v] = NAMED(load_sums)(job->bias + 4 * channel + v * VECTOR_BYTES);
  }
  for (int64_t row = 0; row < job->row_count; row++) {
    const unsigned char *from = job->rows[row] + pixel * job->from_stride + channel * UNIT;
    const unsigned char *weights = job->weights + row * job->weights_row_stride + channel * UNIT;
    for (int64_t k = 0; k < job->taps; k++) {
      NNK_UNROLL
      for (int v = 0; v < vectors; v++) {
        ptrdiff_t at = v * NNK_LANES * UNIT;
        sums[v] = NAMED(dot)(sums[v], NAMED(load)(from + k * job->tap_stride + at),
                             NAMED(load)(weights + k * job->weights_stride + at));
      }
    }
  }
  unsigned char *to = job->to + pixel * job->to_stride + 4 * channel;
  NAMED(clamp_all)(sums, vectors, job->bounds);
  NAMED(store_all)(to, VECTOR_BYTES, sums, vectors);
}

NNK_INLINE void NAMED(depthwise_short_row)(nnk_depthwise_job job) {
  for (int64_t p = 0; p < job.pixels; p++) {
    int64_t c = 0;
    for (; c + 4 * NNK_LANES <= job.channels; c += 4 * NNK_LANES) {
      NAMED(depthwise_pixel)(&job, p, c, 4);
    }
    for (; c < job.channels; c += NNK_LANES) {
      NAMED(depthwise_pixel)(&job, p, nnk_min(c, job.channels - NNK_LANES), 1);
    }
  }
}

NNK_KERNEL void NAMED(depthwise)(const nnk_depthwise_job *job) {
  int step = job->from_stride == job->tap_stride       ? 1
             : job->from_stride == 2 * job->tap_stride ? 2
                                                       : 0;
  if (job->pixels < 7) {
    NAMED(depthwise_short_row)(*job);
  } else if (job->taps == 3 && step == 1) {
    NAMED(depthwise_long_row)(job, 3, 1);
  } else if (job->taps == 3 && step == 2) {
    NAMED(depthwise_long_row)(job, 3, 2);
  } else if (job->taps == 5 && step == 1) {
    NAMED(depthwise_long_row)(job, 5, 1);
  } else if (job->taps == 5 && step == 2) {
    NAMED(depthwise_long_row)(job, 5, 2);
  } else {
    NAMED(depthwise_long_row)(job, 0, 0);
  }
}
