// Template: between reals and stored values.
#pragma once

#include "kernels/rows/moves.h"
#include "kernels/rows/values.h"

enum { GROUP = NNK_GROUP_VECTORS * NNK_LANES };

NNK_INLINE void decode_as(float *to, const unsigned char *from, nnk_format format, int64_t count,
                          nnk_dtype dtype) {
  int64_t i = 0;
  _Pragma("GCC unroll 4") for (; i + NNK_LANES <= count; i += NNK_LANES) {
    vi32 q = load_integers(from + i * size_of(dtype), dtype, NNK_LANES);
    vf_store(to + i, vf_from_int(q - format.zero_point) * format.scale);
  }
  if (i == count) return;
  vi32 q = load_integers(from + i * size_of(dtype), dtype, lanes_left(count, i));
  vf_store_part(to + i, vf_from_int(q - format.zero_point) * format.scale, lanes_left(count, i));
}

NNK_KERNEL void decode(float *to, const void *from, const nnk_format *format, int64_t count) {
  const uint16_t *halves = from;
  switch (format->dtype) {
    case NNK_U8:
      decode_as(to, from, *format, count, NNK_U8);
      break;
    case NNK_I8:
      decode_as(to, from, *format, count, NNK_I8);
      break;
    case NNK_I16:
      decode_as(to, from, *format, count, NNK_I16);
      break;
    case NNK_U16:
      decode_as(to, from, *format, count, NNK_U16);
      break;
    case NNK_BOOL:
      decode_as(to, from, nnk_plain_format(NNK_BOOL), count, NNK_BOOL);
      break;
    case NNK_F16:
      for (int64_t i = 0; i < count; i++) to[i] = nnk_f16_to_f32(halves[i]);
      break;
    case NNK_BF16:
      for (int64_t i = 0; i < count; i++) to[i] = nnk_bf16_to_f32(halves[i]);
      break;
    default:
      move(to, 0, from, 0, 1, count * size_of(NNK_F32));
  }
}

// Zero times a finite value is zero, and times any other it is NaN, whose bits stay in `flaws`.
NNK_INLINE vf32 screened(vf32 real, vi32 *flaws) {
  *flaws |= vf_bits(real * 0.0F);
  return real;
}

NNK_INLINE bool is_flawless(vi32 flaws) { return !vi_any(vf_is_nan(vf_from_bits(flaws))); }

NNK_INLINE void encode_bytes(unsigned char *to, const float *from, const quantizer *with,
                             vi32 *flaws) {
  vi32 q[NNK_GROUP_VECTORS];
  NNK_UNROLL
  for (int at = 0; at < NNK_GROUP_VECTORS * VECTOR_BYTES; at += CACHE_LINE)
    fetch_ahead(from, NNK_FETCH_AHEAD + at);
  NNK_UNROLL
  for (int64_t v = 0; v < NNK_GROUP_VECTORS; v++)
    q[v] = quantize(screened(vf_load(from + v * NNK_LANES), flaws), with, NNK_U8);

  vi_store_u8x4(to, q[0], q[1], q[2], q[3]);
}

NNK_INLINE bool encode_as(unsigned char *to, const float *from, const nnk_format *format,
                          int64_t count, nnk_dtype dtype) {
  quantizer with = quantizer_for(format, dtype);
  vi32 flaws = vi_splat(0);
  int64_t i = 0;
  if (dtype == NNK_U8 && count >= NNK_LONG_RUN) {  // then no load spans two cache lines
    encode_bytes(to, from, &with, &flaws);
    i = (int64_t)(-(uintptr_t)from % VECTOR_BYTES / sizeof *from);
  }
  for (; dtype == NNK_U8 && i + GROUP <= count; i += GROUP)
    encode_bytes(to + i, from + i, &with, &flaws);
  for (; i + NNK_LANES <= count; i += NNK_LANES) {
    vi32 q = quantize(screened(vf_load(from + i), &flaws), &with, dtype);
    store_integers(to + i * size_of(dtype), q, dtype, NNK_LANES);
  }
  if (i < count) {
    vi32 q = quantize(screened(vf_load_part(from + i, lanes_left(count, i)), &flaws), &with, dtype);
    store_integers(to + i * size_of(dtype), q, dtype, lanes_left(count, i));
  }
  return is_flawless(flaws);
}

NNK_KERNEL bool encode(void *to, const float *from, const nnk_format *format, int64_t count) {
  uint16_t *halves = to;
  switch (format->dtype) {
    case NNK_U8:
      return encode_as(to, from, format, count, NNK_U8);
    case NNK_I8:
      return encode_as(to, from, format, count, NNK_I8);
    case NNK_I16:
      return encode_as(to, from, format, count, NNK_I16);
    case NNK_U16:
      return encode_as(to, from, format, count, NNK_U16);
    case NNK_BOOL:
      return encode_as(to, from, format, count, NNK_BOOL);
    case NNK_F16:
      for (int64_t i = 0; i < count; i++) halves[i] = nnk_f32_to_f16(from[i]);
      return true;
    case NNK_BF16:
      for (int64_t i = 0; i < count; i++) halves[i] = nnk_f32_to_bf16(from[i]);
      return true;
    default:
      move(to, 0, from, 0, 1, count * size_of(NNK_F32));
      return true;
  }
}

NNK_KERNEL bool all_finite(const float *values, int64_t count) {
  vi32 flaws = vi_splat(0);
  int64_t i = 0;
  _Pragma("GCC unroll 4") for (; i + NNK_LANES <= count; i += NNK_LANES)
      screened(vf_load(values + i), &flaws);
  if (i < count) screened(vf_load_part(values + i, lanes_left(count, i)), &flaws);
  return is_flawless(flaws);
}
