// Convolution of floats in groups narrower than a vector, for all.h. A vector holds several groups,
// and a permutation gives each lane the same input of its own group.
#pragma once

// `first` is the first of the columns that the tile reads. Only that and the last may be padding,
// unless the tile is one pixel.
NNK_INLINE void add_narrow_rows(vf32 *sums, const nnk_narrow_args *args, int64_t first, int pixels,
                                int spacing) {
  const vi32 lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int columns = (pixels - 1) * spacing + 3;
  const unsigned char *weights = args->row.weights;
  for (int64_t ky = 0; ky < args->row.count; ky++) {
    vf32 inputs[2 * NNK_MOST_PIXELS + 1];
    NNK_UNROLL
    for (int i = 0; i < columns; i++) {
      bool at_edge = pixels == 1 || i == 0 || i == columns - 1;
      bool is_padding =
          at_edge && (first + i < args->inside.begin || first + i >= args->inside.end);
      ptrdiff_t shift = args->from_shift + (first + i) * args->from_stride;
      inputs[i] = is_padding ? vf_splat(0) : vf_load_part(args->row.from[ky] + shift, args->inputs);
    }
    for (int member = 0; member < args->group; member++) {
      vi32 index = (lane & -args->group) + member;
      vf32 taps[3];
      NNK_UNROLL
      for (int k = 0; k < 3; k++, weights += args->weights_stride) taps[k] = vf_load(weights);
      NNK_UNROLL
      for (int i = 0; i < columns; i++) {
        vf32 input = vf_from_bits(vi_permute_one(vf_bits(inputs[i]), index));
        NNK_UNROLL
        for (int k = 0; k < 3; k++) {
          int p = (i - k) / spacing;
          if (i >= k && (i - k) % spacing == 0 && p < pixels)
            sums[p] = vf_madd(input, taps[k], sums[p]);
        }
      }
    }
  }
}

NNK_INLINE void narrow_tile(const nnk_narrow_args *args, int64_t x, int pixels) {
  vf32 sums[NNK_MOST_PIXELS];
  start_sums_reals(sums, args->bias, pixels, 1);
  if (args->spacing == 1)
    add_narrow_rows(sums, args, x, pixels, 1);
  else
    add_narrow_rows(sums, args, 2 * x, pixels, 2);
  end_sums_reals(sums, pixels);
  clamp_vectors(sums, pixels, &args->ending);
  const vi32 lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  NNK_UNROLL
  for (int p = 0; p < pixels; p++) {
    vi32 wanted = vi_permute_one(vf_bits(sums[p]), lane + (int32_t)args->outputs.begin);
    vf_store_part(args->row.to + (x + p) * args->to_stride, vf_from_bits(wanted),
                  (int)nnk_length(args->outputs));
  }
}

// The last tile moves back to overlap the one before it.
NNK_KERNEL void narrow_groups(const nnk_narrow_args *restrict args) {
  bool pads_little =
      args->inside.begin <= 1 && args->inside.end >= (args->pixels - 1) * args->spacing + 2;
  if (args->pixels < 7 || !pads_little) {
    for (int64_t x = 0; x < args->pixels; x++) narrow_tile(args, x, 1);
  } else if ((args->pixels + 6) / 7 == (args->pixels + 7) / 8) {
    for (int64_t x = 0; x < args->pixels; x += 7)
      narrow_tile(args, nnk_min(x, args->pixels - 7), 7);
  } else {
    for (int64_t x = 0; x < args->pixels; x += 8)
      narrow_tile(args, nnk_min(x, args->pixels - 8), 8);
  }
}
