// Winograd's input and output transforms for one arithmetic of all.h. conv/winograd.h
// says why the integer forms are exact. Integers wrap.

#if REAL
#define INPUTS vf32_unaligned
#define PRODUCTS vf32
#define PLUS(b, factor, a) vf_madd(vf_splat(factor), a, b)
#define MINUS(b, factor, a) vf_madd(vf_splat(-(factor)), a, b)
#else
#define INPUTS vu16
#define PRODUCTS vu32
#define PLUS(b, factor, a) ((b) + (a) * (uint16_t)(factor))
#define MINUS(b, factor, a) ((b) - (a) * (uint16_t)(factor))
#endif

// Where registers are few, a tile goes through memory anyway, and its loops stay short.
#if NNK_VECTOR_REGISTERS >= 32 && NNK_LANES > 1
#define EACH_LINE NNK_UNROLL
#else
#define EACH_LINE
#endif

// One line of a tile whose result has `size` outputs a side.
NNK_INLINE void NAMED(spread_line)(int size, const INPUTS *d, INPUTS *to) {
  if (size == 2) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[1] - d[3];
    return;
  }
  INPUTS even = d[4] - d[2];
  INPUTS odd = d[3] - d[1];
  INPUTS steep_even = MINUS(d[4], 4, d[2]);
  INPUTS steep_odd = MINUS(d[3], 4, d[1]);
  to[0] = PLUS(even, 4, d[0] - d[2]);
  to[1] = steep_even + steep_odd;
  to[2] = steep_even - steep_odd;
  to[3] = PLUS(even, 2, odd);
  to[4] = MINUS(even, 2, odd);
  to[5] = MINUS(d[5] - d[3], 4, odd);
}

NNK_INLINE INPUTS NAMED(load_inputs)(const void *from) {
#if REAL
  return vf_load(from);
#else
  return widen(from);
#endif
}

NNK_INLINE void NAMED(spread_tile)(int size, const nnk_spread_args *args, ptrdiff_t shift,
                                   unsigned char *to) {
  int side = size + 2;
  INPUTS across[NNK_WINOGRAD_MOST_SIDE][NNK_WINOGRAD_MOST_SIDE];
  INPUTS line[NNK_WINOGRAD_MOST_SIDE];
  INPUTS down[NNK_WINOGRAD_MOST_SIDE];
  ptrdiff_t stride = args->position_stride;
  EACH_LINE
  for (int y = 0; y < side; y++) {
    const unsigned char *from = opaque(args->rows[y] + shift);
    NNK_UNROLL
    for (int x = 0; x < side; x++) line[x] = NAMED(load_inputs)(from + x * args->from_stride);
    NAMED(spread_line)(size, line, across[y]);
  }
  EACH_LINE
  for (int x = 0; x < side; x++) {
    NNK_UNROLL
    for (int y = 0; y < side; y++) line[y] = across[y][x];
    NAMED(spread_line)(size, line, down);
#if !REAL
    // Taking 128 off every input changes this position alone.
    if (x == 1) down[1] -= (uint16_t)(128 * (size == 2 ? 2 * 2 : 6 * 6));
#endif
    NNK_UNROLL
    for (int y = 0; y < side; y++, to = (unsigned char *)opaque(to) + stride)
      *(INPUTS *)to = down[y];
  }
}

NNK_INLINE void NAMED(spread)(int size, const nnk_spread_args *restrict args) {
  for (int64_t tile = 0; tile < args->tiles; tile++) {
    for (int64_t next = 0; next < args->bytes; next += VECTOR_BYTES) {
      int64_t byte = nnk_min(next, args->bytes - VECTOR_BYTES);
      ptrdiff_t shift = tile * size * args->from_stride + (REAL ? byte : byte / 2);
      NAMED(spread_tile)(size, args, shift, args->to + tile * args->tile_stride + byte);
    }
  }
}

NNK_INLINE void NAMED(gather_line)(int size, const PRODUCTS *m, PRODUCTS *to) {
  PRODUCTS sum = m[1] + m[2];
  PRODUCTS difference = m[1] - m[2];
  if (size == 2) {
    to[0] = m[0] + sum;
    to[1] = difference - m[3];
    return;
  }
  PRODUCTS far_sum = m[3] + m[4];
  PRODUCTS far_difference = m[3] - m[4];
  to[0] = m[0] + sum + far_sum;
  to[1] = PLUS(difference, 2, far_difference);
  to[2] = PLUS(sum, 4, far_sum);
  to[3] = PLUS(difference, 2, PLUS(m[5], 4, far_difference));
}

// Integer results come out 4 times too large from tiles of 2, and 9 * 64 times from tiles of 4.
NNK_INLINE SUMS NAMED(plus_result)(int size, SUMS sums, PRODUCTS result) {
#if REAL
  (void)size;
  return sums + result;
#else
  const uint32_t inverse_of_9 = 0x38e38e39U;  // modulo 2^32
  vi32 exact = size == 2 ? (vi32)result >> 2 : (vi32)(result * inverse_of_9) >> 6;
  return (vi32)((vu32)sums + (vu32)exact);
#endif
}

// One vector of a tile's products, to down[x][y] for each of its rows y.
NNK_INLINE void NAMED(gather_down)(int size, const unsigned char *products, ptrdiff_t block_bytes,
                                   PRODUCTS down[][4]) {
  EACH_LINE
  for (int x = 0; x < size + 2; x++) {
    PRODUCTS line[NNK_WINOGRAD_MOST_SIDE];
    NNK_UNROLL
    for (int y = 0; y < size + 2; y++, products += block_bytes)
      line[y] = (PRODUCTS)NAMED(load_sums)(products);
    NAMED(gather_line)(size, line, down[x]);
  }
}

// Adds row y's results to `sums`.
NNK_INLINE void NAMED(gather_across)(int size, PRODUCTS down[][4], int y, SUMS *sums) {
  PRODUCTS line[NNK_WINOGRAD_MOST_SIDE], across[4];
  NNK_UNROLL
  for (int x = 0; x < size + 2; x++) line[x] = down[x][y];
  NAMED(gather_line)(size, line, across);
  NNK_UNROLL
  for (int x = 0; x < size; x++) sums[x] = NAMED(plus_result)(size, sums[x], across[x]);
}

NNK_INLINE void NAMED(gather_to_sums)(int size, const nnk_gather_args *args,
                                      ptrdiff_t block_bytes) {
  for (int64_t tile = 0; tile < args->tiles; tile++) {
    const unsigned char *products = args->products + tile * (size + 2) * (size + 2) * block_bytes;
    for (int64_t byte = 0; byte < 4 * args->channels; byte += VECTOR_BYTES) {
      PRODUCTS down[NNK_WINOGRAD_MOST_SIDE][4];
      NAMED(gather_down)(size, products + byte, block_bytes, down);
      unsigned char *to = args->sums + tile * size * block_bytes + byte;
      for (int y = 0; y < size; y++, to += args->row_stride) {
        SUMS sums[4];
        NNK_UNROLL
        for (int x = 0; x < size; x++)
          sums[x] = NAMED(load_sums)(args->bias ? args->bias + byte : to + x * block_bytes);
        NAMED(gather_across)(size, down, y, sums);
        NAMED(store_all)(to, block_bytes, sums, size);
      }
    }
  }
}

NNK_INLINE void NAMED(gather_to_results)(int size, const nnk_gather_args *restrict args,
                                         ptrdiff_t block_bytes) {
  const nnk_gathered *results = args->results;
  nnk_sweep_args store = {.to_stride = results->stride, .ending = results->ending};
  ptrdiff_t channel_stride = REAL || store.ending.dtype == NNK_F32 ? 4 : 1;
  for (int64_t tile = 0; tile < args->tiles; tile++) {
    const unsigned char *products = args->products + tile * (size + 2) * (size + 2) * block_bytes;
    for (int64_t c = 0; c < args->channels; c += NNK_LANES) {
      PRODUCTS down[NNK_WINOGRAD_MOST_SIDE][4];
      NAMED(gather_down)(size, products + 4 * c, block_bytes, down);
      store.channels = (int)nnk_min(args->channels - c, NNK_LANES);
      store.scale = results->scale + c;
      ptrdiff_t shift = tile * size * store.to_stride + c * channel_stride;
      EACH_LINE
      for (int y = 0; y < size; y++) {
        if (!results->rows[y]) break;
        SUMS sums[4];
        NNK_UNROLL
        for (int x = 0; x < size; x++) sums[x] = NAMED(load_sums)(args->bias + 4 * c);
        NAMED(gather_across)(size, down, y, sums);
        NAMED(store_tile)(&store, results->rows[y] + shift, sums, size, 1);
      }
    }
  }
}

NNK_INLINE void NAMED(gather_blocks)(int size, const nnk_gather_args *args, ptrdiff_t block_bytes) {
  if (args->results)
    NAMED(gather_to_results)(size, args, block_bytes);
  else
    NAMED(gather_to_sums)(size, args, block_bytes);
}

NNK_INLINE void NAMED(gather)(int size, const nnk_gather_args *args) {
  if (WIDEST_BLOCK > NNK_BLOCK && args->block_bytes > NNK_BLOCK_BYTES) {
    NAMED(gather_blocks)(size, args, 4 * WIDEST_BLOCK);
  } else {
    NAMED(gather_blocks)(size, args, NNK_BLOCK_BYTES);
  }
}

NNK_KERNEL void NAMED(spread_2)(const nnk_spread_args *args) { NAMED(spread)(2, args); }
NNK_KERNEL void NAMED(spread_4)(const nnk_spread_args *args) { NAMED(spread)(4, args); }
NNK_KERNEL void NAMED(gather_2)(const nnk_gather_args *args) { NAMED(gather)(2, args); }
NNK_KERNEL void NAMED(gather_4)(const nnk_gather_args *args) { NAMED(gather)(4, args); }

#if REAL
// An `outer` column takes only one tap of each row. Inner rows come in pairs that differ in one
// sign.
NNK_INLINE void weigh_column(nnk_weigh_args args, int side, bool outer) {
  int only = args.across[0] != 0 ? 0 : 2;
  for (int64_t i = 0; i < args.count; i += NNK_LANES) {
    vf32 column[3];
    NNK_UNROLL
    for (int ky = 0; ky < 3; ky++) {
      const float *row = args.plain + 3 * ky * args.count + i;
      column[ky] = outer ? vf_load(row + only * args.count) * args.across[only]
                         : vf_madd(vf_load(row), vf_splat(args.across[0]),
                                   vf_madd(vf_load(row + args.count), vf_splat(args.across[1]),
                                           vf_load(row + 2 * args.count) * args.across[2]));
    }
    vf_store(args.to + i, column[0] * args.down[0][0]);
    vf_store(args.to + (side - 1) * args.count + i, column[2] * args.down[side - 1][2]);
    NNK_UNROLL
    for (int y = 1; y < side - 1; y += 2) {
      vf32 even = vf_madd(column[0], vf_splat(args.down[y][0]), column[2] * args.down[y][2]);
      vf_store(args.to + y * args.count + i, vf_madd(column[1], vf_splat(args.down[y][1]), even));
      vf_store(args.to + (y + 1) * args.count + i,
               vf_madd(column[1], vf_splat(-args.down[y][1]), even));
    }
  }
}
NNK_INLINE void weigh(const nnk_weigh_args *args, int side) {
  if (args->across[1] == 0)
    weigh_column(*args, side, true);
  else
    weigh_column(*args, side, false);
}
NNK_KERNEL void weigh_2(const nnk_weigh_args *args) { weigh(args, 4); }
NNK_KERNEL void weigh_4(const nnk_weigh_args *args) { weigh(args, 6); }
#endif

#undef EACH_LINE
#undef INPUTS
#undef PRODUCTS
#undef PLUS
#undef MINUS
