#include "kernels/rows/rows.h"

#include <math.h>

#include "kernels/dispatch.h"

const nnk_row_kernels *nnk_rows_for(nnk_isa isa) {
  const nnk_row_kernels *rows = nnk_kernels_by_isa[isa]->rows;
  return rows ? rows : &nnk_rows_scalar;
}

static int64_t pixel_bytes(const nnk_pixels *pixels) {
  return pixels->channels * (int64_t)nnk_dtype_size(pixels->format.dtype);
}

const float *nnk_read_pixels(const nnk_row_kernels *kernels, const nnk_pixels *pixels,
                             float *buffer, void *scratch) {
  bool real = pixels->format.dtype == NNK_F32;
  int64_t bytes = pixel_bytes(pixels);
  void *packed = pixels->data;
  if (pixels->stride != bytes && pixels->count > 1) {
    packed = real ? buffer : scratch;
    kernels->move(packed, bytes, pixels->data, pixels->stride, pixels->count, bytes);
  }
  if (real) return packed;
  kernels->decode(buffer, packed, &pixels->format, pixels->count * pixels->channels);
  return buffer;
}

void nnk_write_pixels(const nnk_row_kernels *kernels, const nnk_pixels *pixels, const float *reals,
                      void *scratch) {
  int64_t bytes = pixel_bytes(pixels), count = pixels->count * pixels->channels;
  if (pixels->stride == bytes || pixels->count == 1) {
    kernels->encode(pixels->data, reals, &pixels->format, count);
    return;
  }
  const void *packed = reals;
  if (pixels->format.dtype != NNK_F32) {
    kernels->encode(scratch, reals, &pixels->format, count);
    packed = scratch;
  }
  kernels->move(pixels->data, pixels->stride, packed, bytes, pixels->count, bytes);
}

// floor(2^shift * 2 / pi) modulo 2^32, for a shift of 0 to 223.
static uint64_t two_over_pi_word(int shift) {
  static const uint64_t WORDS[] = {0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                   0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  uint64_t pair = WORDS[shift / 32] << 32 | WORDS[shift / 32 + 1];
  return pair >> (32 - shift % 32) & UINT32_MAX;
}

// Payne and Hanek's method: only 96 bits of 2 / pi affect x * 2 / pi modulo 4.
float nnk_reduce_large_angle(float x, int32_t *quadrant) {
  *quadrant = 0;
  if (isinf(x)) return NAN;
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  uint64_t mantissa = (bits & 0x7fffff) | 0x800000;
  int exponent = (int)(bits >> 23 & 0xff) - 150;
  uint64_t turns = (mantissa * two_over_pi_word(exponent + 30) << 32) +  // 62 fractional bits
                   mantissa * two_over_pi_word(exponent + 62) +
                   (mantissa * two_over_pi_word(exponent + 94) >> 32);
  uint64_t nearest = (turns + (UINT64_C(1) << 61)) >> 62;
  *quadrant = (int32_t)nearest;
  return (float)((double)(int64_t)(turns - (nearest << 62)) * 0x1.921fb54442d18p-62);
}
