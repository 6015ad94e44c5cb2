// Packing, for all.h: from a tile's pixels to operands in the workspace.
#pragma once

#include "kernels/rows/values.h"

typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));
typedef uint8_t half_vu8 __attribute__((vector_size(VECTOR_BYTES / 2), may_alias, aligned(1)));

#ifndef OWN_WIDEN
NNK_INLINE vu16 widen(const void *from) {
  return __builtin_convertvector(*(const half_vu8 *)from, vu16);
}
#endif

// Each reads `count` bytes; the last vector moves back to overlap the one before it.

NNK_INLINE void copy_run(unsigned char *to, const unsigned char *from, int64_t count, int centre) {
  if (count < VECTOR_BYTES) {
    nnk_copy_few(to, from, (size_t)count);
    for (int64_t i = 0; centre && i < count; i++) to[i] ^= (uint8_t)centre;
    return;
  }
  int64_t last = count - VECTOR_BYTES;

#pragma GCC unroll 4
  for (int64_t i = 0; i < last; i += VECTOR_BYTES) {
    *(vu8 *)(to + i) = *(const vu8 *)(from + i) ^ (uint8_t)centre;
  }
  *(vu8 *)(to + last) = *(const vu8 *)(from + last) ^ (uint8_t)centre;
}

NNK_INLINE void widen_run(unsigned char *to, const unsigned char *from, int64_t count, int centre) {
  if (count < VECTOR_BYTES / 2) {
    for (int64_t i = 0; i < count; i++) ((int16_t *)to)[i] = (int16_t)(from[i] - centre);
    return;
  }
  int64_t last = count - VECTOR_BYTES / 2;

#pragma GCC unroll 4
  for (int64_t i = 0; i < last; i += VECTOR_BYTES / 2) {
    *(vu16 *)(to + 2 * i) = widen(from + i) - (uint16_t)centre;
  }
  *(vu16 *)(to + 2 * last) = widen(from + last) - (uint16_t)centre;
}

NNK_INLINE void pack_pixels(nnk_pack_args args, int from_size, int to_size, int centre) {
  if (args.from_stride == args.channels * from_size && args.to_stride == args.channels * to_size) {
    args.channels *= args.pixels;
    args.pixels = 1;
  }
  int64_t bytes = args.channels * from_size;
  NNK_UNROLL
  for (int size = 4; size < VECTOR_BYTES; size *= 2) {  // as in a layer of small groups
    if (from_size != to_size || centre || bytes != size) continue;
#pragma GCC unroll 4
    for (int64_t p = 0; p < args.pixels; p++)
      memcpy(args.to + p * args.to_stride, args.from + p * args.from_stride, (size_t)size);
    return;
  }
  for (int64_t p = 0; p < args.pixels; p++) {
    unsigned char *to = args.to + p * args.to_stride;
    const unsigned char *from = args.from + p * args.from_stride;
    if (from_size == to_size) {
      copy_run(to, from, bytes, centre);
    } else {
      widen_run(to, from, args.channels, centre);
    }
  }
}

NNK_KERNEL void pack_unchanged(const nnk_pack_args *args) {
  nnk_pack_args bytes = *args;
  bytes.channels *= size_of(args->dtype);
  pack_pixels(bytes, 1, 1, 0);
}

NNK_KERNEL void pack_words(const nnk_pack_args *args) {
  if (args->dtype == NNK_U8) {
    pack_pixels(*args, 1, 2, 128);
  } else {
    pack_unchanged(args);
  }
}

#if defined(BYTE_CENTRE) && BYTE_CENTRE
NNK_KERNEL void pack_bytes(const nnk_pack_args *args) { pack_pixels(*args, 1, 1, BYTE_CENTRE); }
#else
#define pack_bytes pack_unchanged
#endif

#if WORD_DEPTH == 1
NNK_KERNEL void pair_words(const nnk_pack_args *args) {
  if (args->dtype == NNK_U8) {
    pack_pixels(*args, 1, 2, 0);
  } else {
    pack_unchanged(args);
  }
}
#else
NNK_INLINE vi32 pair_vector(const unsigned char *from, const unsigned char *below, int size) {
  if (size == 1) return pair_u8(from, below);
  return (vi32)((vu32)vi_load_u16(from) | (vu32)vi_load_u16(below) << 16);
}

NNK_INLINE void pair_run(unsigned char *to, const unsigned char *from, const unsigned char *below,
                         int64_t count, int size) {
  if (count < NNK_LANES) {
    for (int64_t i = 0; i < 2 * count; i++) {
      const unsigned char *row = i % 2 ? below : from;
      ((int16_t *)to)[i] = (int16_t)(size == 1 ? row[i / 2] : ((const int16_t *)row)[i / 2]);
    }
    return;
  }
  int64_t last = count - NNK_LANES;
#pragma GCC unroll 4
  for (int64_t i = 0; i < last; i += NNK_LANES) {
    vi_store(to + 4 * i, pair_vector(from + i * size, below + i * size, size));
  }
  vi_store(to + 4 * last, pair_vector(from + last * size, below + last * size, size));
}

NNK_INLINE void pair(nnk_pack_args args, int size) {
  int64_t bytes = args.channels * size;
  if (args.from_stride == bytes && args.below_stride == bytes &&
      args.to_stride == 4 * args.channels) {
    pair_run(args.to, args.from, args.below, args.channels * args.pixels, size);
    return;
  }
  for (int64_t p = 0; p < args.pixels; p++) {
    pair_run(args.to + p * args.to_stride, args.from + p * args.from_stride,
             args.below + p * args.below_stride, args.channels, size);
  }
}

NNK_KERNEL void pair_words(const nnk_pack_args *args) {
  if (args->dtype == NNK_U8 && args->channels == NNK_BLOCK) {
    nnk_pack_args whole = *args;
    whole.channels = NNK_BLOCK;  // as a constant
    pair(whole, 1);
  } else if (args->dtype == NNK_U8) {
    pair(*args, 1);
  } else {
    pair(*args, 2);
  }
}
#endif
