// Template: moving bytes.
#pragma once

#include "kernels/rows/rows.h"

NNK_INLINE void fetch_ahead(const void *place, ptrdiff_t bytes) {
  __builtin_prefetch((const void *)((uintptr_t)place + (uintptr_t)bytes), 0, 3);
}

typedef struct moves {
  unsigned char *to;
  const unsigned char *from;
  ptrdiff_t to_stride, from_stride;
  int64_t count, bytes;
} moves;

NNK_INLINE void move_piece(unsigned char *to, const unsigned char *from, int64_t piece) {
  if (piece == VECTOR_BYTES)
    vi_store(to, vi_load(from));
  else
    memcpy(to, from, (size_t)piece);
}

// Each run goes in pieces of a constant size, the last of which may overlap the one before.
// `exact` promises one piece. With `taps`, they choose the runs.
NNK_INLINE void move_in_pieces(moves m, const nnk_taps *taps, int64_t origin, int64_t piece,
                               bool exact) {
  _Pragma("GCC unroll 2") for (int64_t i = 0; i < m.count; i++) {
    unsigned char *to = m.to + i * m.to_stride;
    const unsigned char *from = m.from + (taps ? taps[i].first - origin : i) * m.from_stride;
    move_piece(to, from, piece);
    if (exact) continue;
    if (piece == VECTOR_BYTES)
      _Pragma("GCC unroll 4") for (int64_t at = piece; at < m.bytes - piece; at += piece)
          move_piece(to + at, from + at, piece);
    move_piece(to + m.bytes - piece, from + m.bytes - piece, piece);
  }
}

// Moves the runs if they are at least `piece` long.
NNK_INLINE bool try_pieces(moves m, const nnk_taps *taps, int64_t origin, int64_t piece) {
  if (piece > VECTOR_BYTES || m.bytes < piece) return false;
  if (m.bytes == piece)
    move_in_pieces(m, taps, origin, piece, true);
  else
    move_in_pieces(m, taps, origin, piece, false);
  return true;
}

NNK_INLINE void move_runs(moves m, const nnk_taps *taps, int64_t origin) {
  if (NNK_LANES == 1 && m.bytes >= CACHE_LINE)
    move_in_pieces(m, taps, origin, m.bytes, true);
  else if (!try_pieces(m, taps, origin, 64) && !try_pieces(m, taps, origin, 32) &&
           !try_pieces(m, taps, origin, 16) && !try_pieces(m, taps, origin, 8) &&
           !try_pieces(m, taps, origin, 4) && !try_pieces(m, taps, origin, 2))
    move_in_pieces(m, taps, origin, 1, true);
}

NNK_KERNEL void move(void *to, ptrdiff_t to_stride, const void *from, ptrdiff_t from_stride,
                     int64_t count, int64_t bytes) {
#ifdef NNK_HAS_STRIDED_MOVES
  if (move_strided(to, to_stride, from, from_stride, count, bytes)) return;
#endif
  move_runs((moves){to, from, to_stride, from_stride, count, bytes}, NULL, 0);
}

NNK_KERNEL void pick(void *to, ptrdiff_t to_stride, const void *from, ptrdiff_t from_stride,
                     const nnk_filter_row *row, int64_t bytes) {
  if (row->taps)
    move_runs((moves){to, from, to_stride, from_stride, row->outputs, bytes}, row->taps,
              row->origin);
}

// Only whole cache lines are streamed: part of one would cost a trip to memory of its own.
NNK_KERNEL void stream(void *to, const void *from, int64_t bytes) {
  unsigned char *out = to;
  const unsigned char *in = from;
  int64_t at = nnk_min((int64_t)(-(uintptr_t)to % CACHE_LINE), bytes);
  nnk_copy_few(out, in, (size_t)at);
  for (; at + CACHE_LINE <= bytes; at += CACHE_LINE) {
    NNK_UNROLL
    for (int i = 0; i < CACHE_LINE; i += VECTOR_BYTES)
      vf_stream(out + at + i, vf_from_bits(vi_load(in + at + i)));
  }
  nnk_copy_few(out + at, in + at, (size_t)(bytes - at));
}

NNK_KERNEL void stream_end(void) { vf_stream_end(); }
