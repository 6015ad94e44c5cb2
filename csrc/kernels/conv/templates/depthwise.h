// Depthwise convolution for one arithmetic of all.h.

// Adds one row of the window to `pixels` outputs that lie `spacing` taps apart. The last three
// arguments are constants, so each input is loaded once for all the outputs that read it.
NNK_INLINE void NAMED(add_taps)(const nnk_depthwise_args *args, const unsigned char *from,
                                ptrdiff_t stride, const unsigned char *weights, SUMS *sums,
                                int pixels, int taps, int spacing) {
  SUMS row[5];
  NNK_UNROLL
  for (int k = 0; k < taps; k++) row[k] = NAMED(load)(weights + k * args->weights_stride);
  NNK_UNROLL
  for (int i = 0; i < (pixels - 1) * spacing + taps; i++) {
    if (i) from = opaque(from) + stride;
    SUMS input = NAMED(load)(from);
    KEEP_IN_REGISTER(input);
    NNK_UNROLL
    for (int k = 0; k < taps; k++) {
      int p = (i - k) / spacing;
      if (i >= k && (i - k) % spacing == 0 && p < pixels)
        sums[p] = NAMED(dot)(sums[p], input, row[k]);
    }
  }
}

// One vector of channels at `pixels` outputs. `taps` is args->taps, or 0 for any window.
NNK_INLINE void NAMED(depthwise_tile)(const nnk_depthwise_args *args, int64_t first,
                                      int64_t channel, int pixels, int taps, int spacing) {
  SUMS sums[NNK_MOST_PIXELS];
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) sums[p] = NAMED(load_sums)(args->bias + 4 * channel);

  const unsigned char *weights = args->weights + channel * UNIT;
  for (int64_t row = 0; row < args->row_count; row++, weights += args->weights_row_stride) {
    const unsigned char *from = args->rows[row] + first * args->from_stride + channel * UNIT;
    if (taps) NAMED(add_taps)(args, from, args->tap_stride, weights, sums, pixels, taps, spacing);
    int64_t k = 0;
    for (; !REAL && !taps && spacing == 1 && k + 5 <= args->taps; k += 5) {
      NAMED(add_taps)(args, from + k * args->tap_stride, args->tap_stride,
                      weights + k * args->weights_stride, sums, pixels, 5, 1);
    }
    for (; !taps && k < args->taps; k++) {
      NAMED(add_taps)(args, from + k * args->tap_stride, args->from_stride,
                      weights + k * args->weights_stride, sums, pixels, 1, 1);
    }
  }

  ptrdiff_t stride = REAL ? args->to_stride : NNK_BLOCK_BYTES;
  NAMED(clamp_all)(sums, pixels, args->bounds);
  NAMED(store_all)(args->to + first * stride + 4 * channel, stride, sums, pixels);
}

// The last tile along each axis moves back to overlap the one before it.
NNK_INLINE void NAMED(depthwise_row)(nnk_depthwise_args args, int pixels, int taps, int spacing) {
  for (int64_t c = 0; !taps && c < args.channels; c += NNK_LANES) {
    for (int64_t next = 0; next < args.pixels; next += pixels)
      NAMED(depthwise_tile)(&args, nnk_min(next, args.pixels - pixels),
                            nnk_min(c, args.channels - NNK_LANES), pixels, taps, spacing);
  }
  for (int64_t next = 0; taps && next < args.pixels; next += pixels) {
    int64_t p = nnk_min(next, args.pixels - pixels);
    for (int64_t c = 0; c < args.channels; c += NNK_LANES) {
      NAMED(depthwise_tile)(&args, p, nnk_min(c, args.channels - NNK_LANES), pixels, taps, spacing);
    }
  }
}

// Classifiers' maps are multiples of 7 wide.
NNK_INLINE void NAMED(depthwise_long_row)(const nnk_depthwise_args *args, int taps, int spacing) {
  if ((args->pixels + 6) / 7 == (args->pixels + 7) / 8) {
    NAMED(depthwise_row)(*args, 7, taps, spacing);
  } else {
    NAMED(depthwise_row)(*args, 8, taps, spacing);
  }
}

// One output, at a constant number of vectors of channels.
NNK_INLINE void NAMED(depthwise_pixel)(const nnk_depthwise_args *args, int64_t pixel,
                                       int64_t channel, int vectors) {
  SUMS sums[4];
  NNK_UNROLL
  for (int v = 0; v < vectors; v++) {
    sums[v] = NAMED(load_sums)(args->bias + 4 * channel + v * VECTOR_BYTES);
  }
  for (int64_t row = 0; row < args->row_count; row++) {
    const unsigned char *from = args->rows[row] + pixel * args->from_stride + channel * UNIT;
    const unsigned char *weights = args->weights + row * args->weights_row_stride + channel * UNIT;
    for (int64_t k = 0; k < args->taps; k++) {
      NNK_UNROLL
      for (int v = 0; v < vectors; v++) {
        ptrdiff_t at = v * NNK_LANES * UNIT;
        sums[v] = NAMED(dot)(sums[v], NAMED(load)(from + k * args->tap_stride + at),
                             NAMED(load)(weights + k * args->weights_stride + at));
      }
    }
  }
  unsigned char *to = args->to + pixel * args->to_stride + 4 * channel;
  NAMED(clamp_all)(sums, vectors, args->bounds);
  NAMED(store_all)(to, VECTOR_BYTES, sums, vectors);
}

NNK_INLINE void NAMED(depthwise_short_row)(nnk_depthwise_args args) {
  for (int64_t p = 0; p < args.pixels; p++) {
    int64_t c = 0;
    for (; c + 4 * NNK_LANES <= args.channels; c += 4 * NNK_LANES) {
      NAMED(depthwise_pixel)(&args, p, c, 4);
    }
    for (; c < args.channels; c += NNK_LANES) {
      NAMED(depthwise_pixel)(&args, p, nnk_min(c, args.channels - NNK_LANES), 1);
    }
  }
}

NNK_KERNEL void NAMED(depthwise)(const nnk_depthwise_args *args) {
  int spacing = args->from_stride == args->tap_stride       ? 1
                : args->from_stride == 2 * args->tap_stride ? 2
                                                            : 0;
  if (args->pixels < 7) {
    NAMED(depthwise_short_row)(*args);
  } else if (args->taps == 3 && spacing == 1) {
    NAMED(depthwise_long_row)(args, 3, 1);
  } else if (args->taps == 3 && spacing == 2) {
    NAMED(depthwise_long_row)(args, 3, 2);
  } else if (!REAL && args->taps == 5 && spacing == 1) {  // floats have strips for these
    NAMED(depthwise_long_row)(args, 5, 1);
  } else if (!REAL && args->taps > 5 && spacing == 1) {
    NAMED(depthwise_long_row)(args, 0, 1);
  } else if (!REAL && args->taps == 5 && spacing == 2) {
    NAMED(depthwise_long_row)(args, 5, 2);
  } else {
    NAMED(depthwise_long_row)(args, 0, 0);
  }
}
