// Template: transposing, in squares of 128-bit vectors; or, for a few planes of reals on AVX-512,
// in whole vectors.
#pragma once

#include "kernels/rows/moves.h"

#if defined(NNK_HAS_PERMUTE)
enum { MOST_PERMUTED_PLANES = 6 };

// Vector `which` of a vector's worth of pixels, from the same pixels in the other order. Each
// source costs one permutation, whose indices the compiler works out.
NNK_INLINE vi32 permuted(const vi32 *sources, int which, int planes, bool to_pixels) {
  const vi32 lane = vi_lanes();
  vi32 in_pixels = lane + which * NNK_LANES;
  vi32 element =
      to_pixels ? in_pixels % planes * NNK_LANES + in_pixels / planes : lane * planes + which;
  vi32 result = vi_permute(sources[0], sources[1], element % (2 * NNK_LANES));
  NNK_UNROLL
  for (int i = 2; i < planes; i++) {
    vi32 is_there = vi_equal(element / NNK_LANES, vi_splat(i));
    result =
        vi_permute(result, sources[i], vi_select(is_there, element % NNK_LANES + NNK_LANES, lane));
  }
  return result;
}

// The last vector of pixels moves back to overlap the one before it.
NNK_INLINE void permute_planes(moves m, int planes, bool to_pixels) {
  for (int64_t next = 0; next < m.count; next += NNK_LANES) {
    int64_t x = nnk_min(next, m.count - NNK_LANES);
    vi32 sources[MOST_PERMUTED_PLANES];
    NNK_UNROLL
    for (int i = 0; i < planes; i++) {
      const unsigned char *from =
          m.from + (to_pixels ? i * m.from_stride + 4 * x : i * VECTOR_BYTES + 4 * x * planes);
      if (!to_pixels) fetch_ahead(from, NNK_FETCH_AHEAD);
      sources[i] = vi_load(from);
    }
    NNK_UNROLL
    for (int i = 0; i < planes; i++)
      vi_store(m.to + (to_pixels ? i * VECTOR_BYTES + 4 * x * planes : i * m.to_stride + 4 * x),
               permuted(sources, i, planes, to_pixels));
  }
}

NNK_INLINE bool permute_either_way(moves m, int planes, bool to_pixels) {
  if (to_pixels)
    permute_planes(m, planes, true);
  else
    permute_planes(m, planes, false);
  return true;
}

NNK_INLINE bool permute_few_planes(moves m, int64_t rows, int64_t columns) {
  bool to_pixels = rows < columns;
  int64_t planes = nnk_min(rows, columns);
  m.count = nnk_max(rows, columns);
  if (m.count < NNK_LANES || (to_pixels ? m.to_stride : m.from_stride) != 4 * planes) return false;
  if (planes == 2) return permute_either_way(m, 2, to_pixels);
  if (planes == 3) return permute_either_way(m, 3, to_pixels);
  if (planes == 4) return permute_either_way(m, 4, to_pixels);
  if (planes == 5) return permute_either_way(m, 5, to_pixels);
  return planes == 6 && permute_either_way(m, 6, to_pixels);
}
#else
#define permute_few_planes(m, rows, columns) false
#endif

#if NNK_LANES > 1 && !defined(NNK_HAS_STRIDED_MOVES) && (defined(__clang__) || __GNUC__ >= 12)
typedef uint8_t bytes16 __attribute__((vector_size(16), may_alias, aligned(1)));
typedef uint16_t words8 __attribute__((vector_size(16), may_alias, aligned(1)));
typedef float reals4 __attribute__((vector_size(16), may_alias, aligned(1)));
#define SHUFFLE(type, a, b, ...) \
  ((bytes16)__builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__))

// Interleaves the elements of the low halves of a and b, or of the high halves.
NNK_INLINE bytes16 zip(bytes16 a, bytes16 b, int64_t size, bool high) {
  if (size == 4)
    return high ? SHUFFLE(reals4, a, b, 2, 6, 3, 7) : SHUFFLE(reals4, a, b, 0, 4, 1, 5);
  if (size == 2)
    return high ? SHUFFLE(words8, a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                : SHUFFLE(words8, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
  return high ? SHUFFLE(bytes16, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
              : SHUFFLE(bytes16, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

NNK_INLINE void transpose_square(unsigned char *to, ptrdiff_t to_stride, const unsigned char *from,
                                 ptrdiff_t from_stride, int64_t size) {
  const int side = 16 / (int)size, rounds = size == 4 ? 2 : size == 2 ? 3 : 4;
  bytes16 rows[2][16];
  NNK_UNROLL
  for (int i = 0; i < side; i++) rows[0][i] = *(const bytes16 *)(from + i * from_stride);
  NNK_UNROLL
  for (int round = 0; round < rounds; round++) {
    const bytes16 *in = rows[round & 1];
    NNK_UNROLL
    for (int i = 0; i < side; i++)
      rows[~round & 1][i] = zip(in[i / 2], in[(i + side) / 2], size, i & 1);
  }
  NNK_UNROLL
  for (int i = 0; i < side; i++) *(bytes16 *)(to + i * to_stride) = rows[rounds & 1][i];
}

// Squares at the far edges overlap their neighbours.
NNK_INLINE bool transpose_squares(moves m, int64_t rows, int64_t columns, int64_t size) {
  const int64_t side = 16 / size;
  if (rows < side || columns < side) return false;
  for (int64_t next_column = 0; next_column < columns; next_column += side) {
    int64_t column = nnk_min(next_column, columns - side);
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
      int64_t row = nnk_min(next_row, rows - side);
      transpose_square(m.to + column * m.to_stride + row * size, m.to_stride,
                       m.from + row * m.from_stride + column * size, m.from_stride, size);
    }
  }
  return true;
}

// Two or three planes of reals become packed pixels, four pixels at a time.
NNK_INLINE void interleave(moves m, int64_t planes) {
  for (int64_t next = 0; next < m.count; next += 4) {
    int64_t x = nnk_min(next, m.count - 4);
    const unsigned char *from = m.from + 4 * x;
    bytes16 *to = (bytes16 *)(m.to + 4 * planes * x);
    bytes16 r = *(const bytes16 *)from, g = *(const bytes16 *)(from + m.from_stride);
    bytes16 low = zip(r, g, 4, false), high = zip(r, g, 4, true);
    if (planes == 2) {
      to[0] = low;
      to[1] = high;
      continue;
    }
    bytes16 b = *(const bytes16 *)(from + 2 * m.from_stride);
    to[0] = SHUFFLE(reals4, low, SHUFFLE(reals4, b, low, 0, 0, 6, 6), 0, 1, 4, 6);
    to[1] = SHUFFLE(reals4, SHUFFLE(reals4, low, b, 3, 3, 5, 5), high, 0, 2, 4, 5);
    bytes16 last = SHUFFLE(reals4, high, b, 2, 3, 6, 7);
    to[2] = SHUFFLE(reals4, last, last, 2, 0, 1, 3);
  }
}

NNK_INLINE void deinterleave(moves m, int64_t planes) {
  for (int64_t next = 0; next < m.count; next += 4) {
    int64_t x = nnk_min(next, m.count - 4);
    const bytes16 *from = (const bytes16 *)(m.from + 4 * planes * x);
    unsigned char *to = m.to + 4 * x;
    fetch_ahead(from, NNK_FETCH_AHEAD);
    bytes16 low = from[0], high = from[1];  // the first two planes of two pixels each
    if (planes == 3) {
      bytes16 a = low, b = high, c = from[2], middle = SHUFFLE(reals4, a, b, 2, 3, 4, 5);
      low = SHUFFLE(reals4, a, middle, 0, 1, 5, 6);
      high = SHUFFLE(reals4, b, c, 2, 3, 5, 6);
      *(bytes16 *)(to + 2 * m.to_stride) = SHUFFLE(reals4, middle, c, 0, 3, 4, 7);
    }
    *(bytes16 *)to = SHUFFLE(reals4, low, high, 0, 2, 4, 6);
    *(bytes16 *)(to + m.to_stride) = SHUFFLE(reals4, low, high, 1, 3, 5, 7);
  }
}

// Pairs of reals that lie apart, as a pixel shuffle reads them, become two planes.
NNK_INLINE void part_pairs(moves m) {
  typedef uint64_t pairs2 __attribute__((vector_size(16)));
  for (int64_t next = 0; next < m.count; next += 4) {
    int64_t x = nnk_min(next, m.count - 4);
    uint64_t pairs[4];
    NNK_UNROLL
    for (int i = 0; i < 4; i++) memcpy(&pairs[i], m.from + (x + i) * m.from_stride, sizeof *pairs);
    pairs2 low = {pairs[0], pairs[1]}, high = {pairs[2], pairs[3]};
    *(bytes16 *)(m.to + 4 * x) = SHUFFLE(reals4, low, high, 0, 2, 4, 6);
    *(bytes16 *)(m.to + 4 * x + m.to_stride) = SHUFFLE(reals4, low, high, 1, 3, 5, 7);
  }
}

NNK_INLINE bool transpose_vectors(moves m, int64_t rows, int64_t columns, int64_t size) {
  if (size == 1) return transpose_squares(m, rows, columns, 1);
  if (size == 2) return transpose_squares(m, rows, columns, 2);
  if (size != 4) return false;
  m.count = nnk_max(rows, columns);
  if (m.count < 4) return false;
  if (rows == 2 && m.to_stride == 8)
    interleave(m, 2);
  else if (rows == 3 && m.to_stride == 12)
    interleave(m, 3);
  else if (columns == 2 && m.from_stride == 8)
    deinterleave(m, 2);
  else if (columns == 2)
    part_pairs(m);
  else if (columns == 3 && m.from_stride == 12)
    deinterleave(m, 3);
  else
    return transpose_squares(m, rows, columns, 4);
  return true;
}
#else
#define transpose_vectors(m, rows, columns, size) false
#endif

NNK_KERNEL void transpose(void *to, ptrdiff_t to_stride, const void *from, ptrdiff_t from_stride,
                          int64_t rows, int64_t columns, int64_t size) {
  moves m = {to, from, to_stride, from_stride};
  if (size == 4 && permute_few_planes(m, rows, columns)) return;
  if (transpose_vectors(m, rows, columns, size)) return;
  if (rows < columns) {
    for (int64_t i = 0; i < rows; i++)
      move(m.to + i * size, to_stride, m.from + i * from_stride, size, columns, size);
  } else {
    for (int64_t i = 0; i < columns; i++)
      move(m.to + i * to_stride, size, m.from + i * size, from_stride, rows, size);
  }
}
