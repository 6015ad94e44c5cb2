// Template: between one vector of reals and its stored values.
#pragma once

#include "kernels/rows/rows.h"

NNK_INLINE int lanes_left(int64_t count, int64_t at) { return (int)nnk_min(count - at, NNK_LANES); }
NNK_INLINE ptrdiff_t size_of(nnk_dtype dtype) {
  return dtype == NNK_F32 ? 4 : dtype == NNK_I16 || dtype == NNK_U16 ? 2 : 1;
}

// In these, `dtype` is a constant, and so is `lanes` when it is NNK_LANES.
NNK_INLINE vi32 load_integers(const unsigned char *from, nnk_dtype dtype, int lanes) {
  bool whole = lanes == NNK_LANES;
  switch (dtype) {
    case NNK_I8:
      return whole ? vi_load_i8(from) : (vi_load_u8_part(from, lanes) ^ 128) - 128;
    case NNK_I16:
      return whole ? vi_load_i16(from) : vi_load_i16_part(from, lanes);
    case NNK_U16:
      return whole ? vi_load_u16(from) : vi_load_i16_part(from, lanes) & UINT16_MAX;
    case NNK_BOOL:
      return vi_min(vi_load_u8_part(from, lanes), vi_splat(1));
    default:
      return whole ? vi_load_u8(from) : vi_load_u8_part(from, lanes);
  }
}

NNK_INLINE vf32 load_real(const unsigned char *from, nnk_format format, int lanes) {
  if (format.dtype == NNK_F32)
    return lanes == NNK_LANES ? vf_load(from) : vf_load_part(from, lanes);
  return vf_from_int(load_integers(from, format.dtype, lanes) - format.zero_point) * format.scale;
}

NNK_INLINE void store_integers(unsigned char *to, vi32 q, nnk_dtype dtype, int lanes) {
  if (dtype == NNK_I8) q &= UINT8_MAX;
  if (dtype == NNK_U16) q = (q ^ 32768) - 32768;
  if (size_of(dtype) == 1)
    vi_store_u8_part(to, q, lanes);
  else
    vi_store_i16_part(to, q, lanes);
}

typedef struct quantizer {
  vf32 inverse_scale, low, high;  // the bounds are before the zero point is added
  vi32 zero_point;
} quantizer;

NNK_INLINE vi32 quantize(vf32 real, const quantizer *with, nnk_dtype dtype) {
  if (dtype == NNK_BOOL) return vf_equal(real, vf_splat(0)) + 1;
  vf32 bounded = vf_min(vf_max(real * with->inverse_scale, with->low), with->high);
  return vf_round(bounded) + with->zero_point;
}

NNK_INLINE quantizer quantizer_for(const nnk_format *format, nnk_dtype dtype) {
  int32_t least = dtype == NNK_I8 ? INT8_MIN : dtype == NNK_I16 ? INT16_MIN : 0;
  float low = (float)(least - format->zero_point);
  return (quantizer){vf_splat(1.0F / format->scale), vf_splat(low),
                     vf_splat(low + (size_of(dtype) == 1 ? UINT8_MAX : UINT16_MAX)),
                     vi_splat(format->zero_point)};
}
