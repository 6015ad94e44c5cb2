// Finds the tiles that float Winograd must leave to direct sums. Each output of a tile gets a
// rounding error in proportion to the whole tile, and not to its own window. Sizes here are
// energies: sums of squares over the channels, which keep a NaN and overflow at a huge value.
#pragma once

#include <float.h>

NNK_INLINE float sum_of_lanes(vf32 a) {
#if NNK_LANES == 1
  return a;
#else
  typedef float quad __attribute__((vector_size(16)));
  union {
    vf32 whole;
    quad quads[NNK_LANES / 4];
  } parts = {a};
  quad sum = parts.quads[0];
  NNK_UNROLL
  for (int i = 1; i < NNK_LANES / 4; i++) sum += parts.quads[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
#endif
}

// Adds the squares of `count` channels in a run of columns: each to its column's sum or, in rows 2
// and up to `middles` of them, to a sum of its own.
NNK_INLINE void add_squares(const nnk_spread_args *tiles, ptrdiff_t shift, int count, int rows,
                            int columns, int middles, vf32 *by_column, vf32 *by_middle) {
  NNK_UNROLL
  for (int y = 0; y < rows; y++) {
    const unsigned char *row = tiles->rows[y] + shift;
    NNK_UNROLL
    for (int x = 0; x < columns; x++) {
      const void *from = row + x * tiles->from_stride;
      vf32 value = count == NNK_LANES ? vf_load(from) : vf_load_part(from, count);
      bool is_middle = y >= 2 && y < 2 + middles && x < middles;
      vf32 *sum = is_middle ? &by_middle[(y - 2) * middles + x] : &by_column[x];
      *sum = vf_madd(value, value, *sum);
    }
  }
}

NNK_INLINE void measure_columns(const nnk_screen_args *args, int64_t first, int rows, int columns,
                                int middles, vf32 *by_column, vf32 *by_middle) {
  ptrdiff_t shift = first * args->tiles->from_stride;
  int64_t left = args->channels;
  NNK_UNROLL
  for (int x = 0; x < columns; x++) by_column[x] = vf_splat(0);
  NNK_UNROLL
  for (int i = 0; i < middles * middles; i++) by_middle[i] = vf_splat(0);
  for (; left >= NNK_LANES; left -= NNK_LANES, shift += VECTOR_BYTES)
    add_squares(args->tiles, shift, NNK_LANES, rows, columns, middles, by_column, by_middle);
  if (left)
    add_squares(args->tiles, shift, (int)left, rows, columns, middles, by_column, by_middle);
}

NNK_INLINE float energy_of_pixel(const unsigned char *pixel, int64_t channels) {
  vf32 sum = vf_splat(0);
  for (int64_t c = 0; c < channels; c += NNK_LANES) {
    vf32 value = vf_load_part(pixel + 4 * c, (int)nnk_min(channels - c, NNK_LANES));
    sum = vf_madd(value, value, sum);
  }
  return sum_of_lanes(sum);
}

// Whether some wanted window of the tile that starts at column `first` has less than this energy.
NNK_KERNEL bool has_fainter_window(const nnk_screen_args *args, int size, int64_t first,
                                   float least) {
  int64_t rows = nnk_min(args->rows, size), columns = nnk_min(args->columns - first, size);
  float across[NNK_WINOGRAD_MOST_SIDE][4] = {0};  // three pixels side by side
  for (int64_t y = 0; y < rows + 2; y++) {
    float before = 0, last = 0;
    for (int64_t x = 0; x < columns + 2; x++) {
      const unsigned char *pixel = args->tiles->rows[y] + (first + x) * args->tiles->from_stride;
      float energy = energy_of_pixel(pixel, args->channels);
      if (x >= 2) across[y][x - 2] = before + last + energy;
      before = last;
      last = energy;
    }
  }
  for (int64_t y = 0; y < rows; y++)
    for (int64_t x = 0; x < columns; x++)
      if (across[y][x] + across[y + 1][x] + across[y + 2][x] < least) return true;
  return false;
}

NNK_INLINE bool is_wild(const nnk_screen_args *args, int size, int64_t tile, vf32 whole,
                        const vf32 *by_middle, int middles) {
  float least = sum_of_lanes(whole) * (1 / NNK_WINOGRAD_MOST_CONTRAST);
  if (!(least <= FLT_MAX)) return true;
  bool clear = true;
  NNK_UNROLL
  for (int i = 0; i < middles * middles; i++) clear &= sum_of_lanes(by_middle[i]) >= least;
  return !clear && has_fainter_window(args, size, tile * size, least);
}

// Every window holds one of the middle pixels of its tile, so those alone clear most tiles, and
// mostly by the least of them in each lane. A tile takes the energy of its first two columns from
// the tile before.
NNK_INLINE void screen(int size, const nnk_screen_args *given) {
  nnk_spread_args tiles = *given->tiles;  // copies, which no store can change
  nnk_screen_args args = *given;
  args.tiles = &tiles;
  int middles = size / 2;
  vf32 by_column[4], by_middle[4];
  measure_columns(&args, 0, size + 2, 2, 0, by_column, by_middle);
  vf32 shared = by_column[0] + by_column[1];
  for (int64_t tile = 0; tile < tiles.tiles; tile++) {
    measure_columns(&args, tile * size + 2, size + 2, size, middles, by_column, by_middle);
    vf32 middle = by_column[0] + by_column[1], faintest = by_middle[0];
    NNK_UNROLL
    for (int i = 0; i < middles * middles; i++) {
      faintest = vf_min(by_middle[i], faintest);
      middle += by_middle[i];
    }
    vf32 whole = shared + middle;
    shared = size == 2 ? middle : by_column[2] + by_column[3];
    if (size > 2) whole += shared;
    bool clear =
        sum_of_lanes(vf_madd(whole, vf_splat(-1 / NNK_WINOGRAD_MOST_CONTRAST), faintest)) >= 0;
    args.wild[tile] = !clear && is_wild(given, size, tile, whole, by_middle, middles);
  }
}

NNK_KERNEL void screen_2(const nnk_screen_args *args) { screen(2, args); }
NNK_KERNEL void screen_4(const nnk_screen_args *args) { screen(4, args); }
