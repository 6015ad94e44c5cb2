// Convolution in groups narrower than a vector, for one arithmetic of all.h. A vector of sums holds
// several groups, and a permutation gives each lane the inputs of its own.

#ifdef NNK_HAS_PERMUTE
#define DEPTH (REAL ? 1 : UNIT)

NNK_INLINE vi32 NAMED(load_groups)(const unsigned char *from, int channels) {
  return vf_bits(vf_load_part(from, channels / DEPTH));
}

// `first` is the first of the columns that the tile reads. Only that and the last may be padding,
// unless the tile is one pixel.
NNK_INLINE void NAMED(add_narrow_rows)(SUMS *sums, const nnk_narrow_args *args, int64_t first,
                                       int pixels, int spacing) {
  const int columns = (pixels - 1) * spacing + 3;
  const vi32 own_group = (vi_lanes() & -args->group) / DEPTH;
  const unsigned char *weights = args->weights;
  for (int64_t ky = 0; ky < args->row_count; ky++) {
    vi32 inputs[2 * NNK_MOST_PIXELS + 1];
    NNK_UNROLL
    for (int i = 0; i < columns; i++) inputs[i] = vi_splat(args->blank);
    NNK_UNROLL
    for (int i = 0; i < columns; i++) {
      bool at_edge = pixels == 1 || i == 0 || i == columns - 1;
      if (!args->rows[ky]) break;
      if (at_edge && (first + i < args->inside.begin || first + i >= args->inside.end)) continue;
      ptrdiff_t shift = args->from_shift + (first + i) * args->from_stride;
      inputs[i] = NAMED(load_groups)(args->rows[ky] + shift, args->inputs);
    }
    for (int iteration = 0; iteration < args->group / DEPTH; iteration++) {
      SUMS taps[3];
      NNK_UNROLL
      for (int k = 0; k < 3; k++, weights += args->weights_stride) taps[k] = NAMED(load)(weights);
      NNK_UNROLL
      for (int i = 0; i < columns; i++) {
        SUMS input = (SUMS)vi_permute_one(inputs[i], own_group + iteration);
        NNK_UNROLL
        for (int k = 0; k < 3; k++) {
          int p = (i - k) / spacing;
          if (i >= k && (i - k) % spacing == 0 && p < pixels)
            sums[p] = NAMED(dot)(sums[p], input, taps[k]);
        }
      }
    }
  }
}

NNK_INLINE void NAMED(narrow_tile)(const nnk_narrow_args *args, int64_t x, int pixels) {
  SUMS sums[NNK_MOST_PIXELS];
  NAMED(start_sums)(sums, args->bias, pixels, 1);
  if (args->spacing == 1)
    NAMED(add_narrow_rows)(sums, args, x, pixels, 1);
  else
    NAMED(add_narrow_rows)(sums, args, 2 * x, pixels, 2);
  NAMED(end_sums)(sums, pixels);
  int count = (int)nnk_length(args->outputs);
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) {
    vf32 value = REAL ? (vf32)sums[p] : vf_from_int((vi32)sums[p]) * vf_load(args->scale);
    value = (vf32)vi_permute_one((vi32)value, vi_lanes() + (int32_t)args->outputs.begin);
    unsigned char *to = args->to + (x + p) * args->to_stride;
    if (REAL || args->ending.dtype == NNK_F32)
      vf_store_part(to, clamp_reals(value, args->ending.bounds), count);
    else
      vi_store_u8_part(to, requantize(value, &args->ending), count);
  }
}

// The last tile moves back to overlap the one before it.
NNK_INLINE void NAMED(narrow_tiles)(const nnk_narrow_args *args, int pixels) {
  for (int64_t x = 0; x < args->pixels; x += pixels)
    NAMED(narrow_tile)(args, nnk_min(x, args->pixels - pixels), pixels);
}

NNK_KERNEL void NAMED(narrow)(const nnk_narrow_args *restrict args) {
  bool pads_little =
      args->inside.begin <= 1 && args->inside.end >= (args->pixels - 1) * args->spacing + 2;
  if (args->pixels < 7 || !pads_little)
    NAMED(narrow_tiles)(args, 1);
  else if ((args->pixels + 6) / 7 == (args->pixels + 7) / 8)
    NAMED(narrow_tiles)(args, 7);
  else
    NAMED(narrow_tiles)(args, 8);
}

#undef DEPTH
#endif
