// Matrix multiplication over evenly spaced pixels, for one arithmetic of all.h. The sums go
// from their registers to the output, which matters most when they are short.

#if REAL
NNK_INLINE void NAMED(store_tile)(const nnk_sweep_args *args, unsigned char *to, SUMS *sums,
                                  int pixels, int vectors) {
  store_real_tile(args, to, sums, pixels, vectors);
}
#else
NNK_INLINE void NAMED(store_tile)(const nnk_sweep_args *args, unsigned char *to, SUMS *sums,
                                  int pixels, int vectors) {
  vf32 values[PIXELS * VECTORS];
  scale_tile(args, sums, values, pixels * vectors, vectors);
  if (args->ending.dtype == NNK_U8) {
    store_byte_tile(args, to, values, pixels, vectors);
  } else {
    store_real_tile(args, to, values, pixels, vectors);
  }
}
#endif

NNK_INLINE void NAMED(sum_pixels)(const nnk_sweep_args *args, const unsigned char *first,
                                  SUMS *sums, int pixels, int vectors, nnk_fetcher *fetch) {
  if (fetch && !FETCHES_AS_IT_SUMS(vectors) && args->ahead) fetch_lines(fetch);
  const unsigned char *from[PIXELS] = {0};
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) from[p] = opaque(p ? from[p - 1] + args->from_stride : first);
  NAMED(sum_tile)(sums, from, args->bias, args->weights, args->iterations, pixels, vectors,
                  FETCHES_AS_IT_SUMS(vectors) ? fetch : NULL);
}

NNK_INLINE void NAMED(sweep_tile)(const nnk_sweep_args *args, const unsigned char *first,
                                  unsigned char *to, int pixels, int vectors, nnk_fetcher *fetch) {
  SUMS sums[PIXELS * VECTORS];
  NAMED(sum_pixels)(args, first, sums, pixels, vectors, fetch);
  NAMED(store_tile)(afresh(args), to, sums, pixels, vectors);
}

#if !REAL && defined(OWN_REQUANTIZE)
// Whole tiles of bytes in a panel of full width. Each is stored a turn late, while the next one's
// sums are being scaled, which shortens the chain of instructions that wait for one another.
NNK_INLINE void NAMED(sweep_storing_late)(const nnk_sweep_args *args, const unsigned char *from,
                                          unsigned char *to, int64_t tiles, nnk_fetcher *fetch) {
  int pixels = SWEEP_PIXELS(VECTORS);
  packed_4 waiting[PIXELS * VECTORS / 4];
  unsigned char *waiting_to = NULL;  // where the waiting tile goes, once there is one
  for (;; from += pixels * args->from_stride) {
    SUMS sums[PIXELS * VECTORS];
    NAMED(sum_pixels)(args, from, sums, pixels, VECTORS, fetch);
    args = afresh(args);
    if (waiting_to) store_waiting_tile(args, waiting_to, waiting, pixels);
    pack_tile(args, sums, waiting, pixels);
    waiting_to = waiting_to ? waiting_to + pixels * args->to_stride : to;
    if (--tiles == 0) break;
  }
  store_waiting_tile(args, waiting_to, waiting, pixels);
}
#endif

// The whole tiles of a row.
NNK_INLINE void NAMED(sweep_tiles)(const nnk_sweep_args *args, const unsigned char *from,
                                   unsigned char *to, int vectors, nnk_fetcher *fetch) {
  int pixels = SWEEP_PIXELS(vectors);
  int64_t tiles = args->pixels / pixels;
#if !REAL && defined(OWN_REQUANTIZE)
  if (vectors == VECTORS && VECTORS == 2 && args->channels == VECTORS * NNK_LANES &&
      args->ending.dtype == NNK_U8) {
    NAMED(sweep_storing_late)(args, from, to, tiles, fetch);
    return;
  }
#endif
  for (; tiles; tiles--, from += pixels * args->from_stride) {
    NAMED(sweep_tile)(args, from, to, pixels, vectors, fetch);
    to = (unsigned char *)opaque(to) + pixels * args->to_stride;
  }
}

// A last tile of several pixels moves back to overlap the one before it. With fewer than four
// pixels it would be no faster, as each sum waits for its own last product.
NNK_INLINE void NAMED(sweep_panel)(const nnk_sweep_args *args, int vectors) {
  const int few = SWEEP_PIXELS(vectors) > 4 ? 4 : 3;
  nnk_fetcher fetch = start_sweeping(args, vectors, UNIT);
  for (int64_t row = 0; row < args->rows; row++) {
    const unsigned char *from = args->from + row * args->from_row_stride;
    unsigned char *to = args->to + row * args->to_row_stride;
    NAMED(sweep_tiles)(args, from, to, vectors, &fetch);
    int64_t left = args->pixels % SWEEP_PIXELS(vectors);
    from += (args->pixels - left) * args->from_stride;
    to += (args->pixels - left) * args->to_stride;
    for (; left > 1; left -= few) {
      int64_t back = nnk_max(few - left, 0);
      NAMED(sweep_tile)(args, from - back * args->from_stride, to - back * args->to_stride, few,
                        vectors, NULL);
      from += few * args->from_stride;
      to += few * args->to_stride;
    }
    if (left == 1) NAMED(sweep_tile)(args, from, to, 1, vectors, NULL);
  }
}

__attribute__((unused)) NNK_KERNEL void NAMED(sweep)(const nnk_sweep_args *restrict args) {
  if (args->vectors == 1) NAMED(sweep_panel)(args, 1);
  if (args->vectors == 2) NAMED(sweep_panel)(args, 2);
#if VECTORS == 4
  if (args->vectors == 3) NAMED(sweep_panel)(args, 3);
  if (args->vectors == 4) NAMED(sweep_panel)(args, 4);
#endif
}

// The last tile moves back to overlap the one before it. If only a few of its pixels are new, it
// goes first and sums only those; the tile before it then overwrites the rest.
NNK_INLINE void NAMED(sweep_panel_into)(const nnk_sweep_args *args, const nnk_links *chain,
                                        int vectors) {
  const linked tile = {SWEEP_PIXELS(vectors), vectors, NNK_LANES};
  const quantizer with = quantizer_of_chain(chain);
  nnk_fetcher fetch = start_sweeping(args, vectors, UNIT);
  const int few = tile.pixels > 4 ? 4 : 3, skipped = tile.pixels - few;
  int64_t left = args->pixels % tile.pixels;
  bool has_short_tile = left > 0 && left <= few;
  int64_t end = has_short_tile ? args->pixels - left : args->pixels;
  for (int64_t next = has_short_tile ? -tile.pixels : 0; next < end; next += tile.pixels) {
    int64_t x = nnk_min(next < 0 ? end : next, args->pixels - tile.pixels);
    const unsigned char *from = args->from + x * args->from_stride;
    SUMS sums[PIXELS * VECTORS];
    if (next < 0) {
      NAMED(sum_pixels)(args, from + skipped * args->from_stride, sums + skipped * vectors, few,
                        vectors, NULL);
      NNK_UNROLL
      for (int i = 0; i < skipped * vectors; i++) sums[i] = (SUMS){0};
    } else {
      NAMED(sum_pixels)(args, from, sums, tile.pixels, vectors, &fetch);
    }
    args = afresh(args);
#if REAL
    vf32 *values = sums;
#else
    vf32 values[PIXELS * VECTORS];
    scale_tile(args, sums, values, tile.pixels * vectors, vectors);
#endif
    clamp_vectors(values, tile.pixels * vectors, &args->ending);
    for (int i = 1; i < chain->count; i++) follow_link(values, &chain->links[i], x, 0, tile);
    store_linked(&chain->out, afresh(&with), values, x, 0, tile);
  }
}

__attribute__((unused)) NNK_KERNEL void NAMED(sweep_into)(const nnk_sweep_args *restrict args,
                                                          const nnk_links *restrict chain) {
  if (args->vectors == 1) NAMED(sweep_panel_into)(args, chain, 1);
  if (args->vectors == 2) NAMED(sweep_panel_into)(args, chain, 2);
#if VECTORS == 4
  if (args->vectors == 3) NAMED(sweep_panel_into)(args, chain, 3);
  if (args->vectors == 4) NAMED(sweep_panel_into)(args, chain, 4);
#endif
}
