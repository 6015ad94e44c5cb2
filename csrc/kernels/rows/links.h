// Template: the links of a chain, on a tile of values in registers. That is some pixels by some
// vectors of channels, and operands are read as they lie.
#pragma once

#include "kernels/rows/quick.h"
#include "kernels/rows/values.h"

enum { MOST_LINKED_PIXELS = 8, MOST_LINKED_VECTORS = 4 };

// Of a tile. All are constants, but for `lanes` when it is not NNK_LANES.
typedef struct linked {
  int pixels, vectors, lanes;
  bool has_words;  // a tensor may be NNK_I16
} linked;

#define FOR_PIXELS(p) NNK_UNROLL for (ptrdiff_t p = 0; (p) < tile.pixels; (p)++)
#define FOR_VECTORS(v) NNK_UNROLL for (ptrdiff_t v = 0; (v) < tile.vectors; (v)++)
#define FOR_VALUES(i) NNK_UNROLL for (int i = 0; (i) < tile.pixels * tile.vectors; (i)++)

// One vector of each pixel.
NNK_INLINE void load_link(vf32 *values, const nnk_link *link, int64_t x, int64_t c, linked tile) {
  const ptrdiff_t stride = link->pixel_stride;
  const unsigned char *from = link->data + x * stride + c * link->channel_stride;
  const nnk_format format = link->format;
  if (link->channel_stride == sizeof(float) && stride == 0) {
    vf32 value = load_real(from, (nnk_format){NNK_F32}, tile.lanes);
    FOR_PIXELS(p) values[p] = value;
  } else if (link->channel_stride == sizeof(float)) {
    FOR_PIXELS(p) values[p] = load_real(from + p * stride, (nnk_format){NNK_F32}, tile.lanes);
  } else if (link->channel_stride == 0) {
    FOR_PIXELS(p) values[p] = vf_splat(*(const float *)(from + p * stride));
  } else if (link->channel_stride == 1 || !tile.has_words) {
    nnk_format bytes = {NNK_U8, format.zero_point, format.scale};
    FOR_PIXELS(p) values[p] = load_real(from + p * stride, bytes, tile.lanes);
  } else {
    nnk_format words = {NNK_I16, format.zero_point, format.scale};
    FOR_PIXELS(p) values[p] = load_real(from + p * stride, words, tile.lanes);
  }
}

NNK_INLINE void combine_with_link(vf32 *a, const nnk_link *link, int64_t x, int64_t c,
                                  linked tile) {
  FOR_VECTORS(v) {
    vf32 b[MOST_LINKED_PIXELS], *column = a + v;
    load_link(b, link, x, c + v * NNK_LANES, tile);
    if (link->op == NNK_X_MUL) {
      FOR_PIXELS(p) column[p * tile.vectors] *= b[p];
    } else if (link->op == NNK_X_ADD) {
      FOR_PIXELS(p) column[p * tile.vectors] += b[p];
    } else if (link->op == NNK_X_SUB) {
      FOR_PIXELS(p) column[p * tile.vectors] -= b[p];
    } else {
      FOR_PIXELS(p) {
        vf32 value = column[p * tile.vectors];
        column[p * tile.vectors] = vf_select(vf_negative(value), value * b[p], value);
      }
    }
  }
}

// Any link but an exponential, or an exact SILU or GELU.
NNK_INLINE void follow_link(vf32 *a, const nnk_link *link, int64_t x, int64_t c, linked tile) {
  if (link->op == NNK_X_CLAMP) {
    const float low = link->k0, high = link->k1;
    FOR_VALUES(i) a[i] = vf_clamp(a[i], low, high);
  } else if (link->op == NNK_X_HARD_SWISH) {
    FOR_VALUES(i) a[i] = vf_hard_swish(a[i]);
  } else if (link->op == NNK_X_QUICK_SILU) {
    FOR_VALUES(i) a[i] = quick_silu(a[i]);
  } else if (link->op == NNK_X_QUICK_GELU) {
    FOR_VALUES(i) a[i] = quick_gelu(a[i]);
  } else {
    combine_with_link(a, link, x, c, tile);
  }
}

// They are packed four vectors at a time, from one pixel or from several.
NNK_INLINE void store_linked_bytes(unsigned char *to, ptrdiff_t stride, const quantizer *with,
                                   const vf32 *a, linked tile) {
  const int count = tile.pixels * tile.vectors, width = tile.vectors * NNK_LANES;
  unsigned char bytes[MOST_LINKED_PIXELS * MOST_LINKED_VECTORS * NNK_LANES];
  bool adjoin = stride == width && count % 4 == 0 && tile.vectors < 4;
  unsigned char *packed = adjoin ? to : bytes;
  NNK_UNROLL
  for (ptrdiff_t first = 0; first < count; first += 4) {
    vi32 q[4];
    NNK_UNROLL
    for (int i = 0; i < 4; i++) q[i] = quantize(a[nnk_min(first + i, count - 1)], with, NNK_U8);
    vi_store_u8x4(packed + first * NNK_LANES, q[0], q[1], q[2], q[3]);
  }
  if (adjoin) return;
  FOR_PIXELS(p) memcpy(to + p * stride, bytes + p * width, (size_t)width);
}

NNK_INLINE void store_linked(const nnk_link *out, const quantizer *with, const vf32 *a, int64_t x,
                             int64_t c, linked tile) {
  const ptrdiff_t stride = out->pixel_stride;
  unsigned char *to = out->data + x * stride + c * out->channel_stride;
  if (out->format.dtype == NNK_F32 && tile.lanes == NNK_LANES) {
    FOR_PIXELS(p) FOR_VECTORS(v) vf_store(to + p * stride + v * VECTOR_BYTES, *a++);
  } else if (out->format.dtype == NNK_F32) {
    FOR_PIXELS(p) vf_store_part(to + p * stride, a[p], tile.lanes);
  } else if (tile.has_words && out->format.dtype == NNK_I16) {
    FOR_PIXELS(p)
    store_integers(to + p * stride, quantize(a[p], with, NNK_I16), NNK_I16, tile.lanes);
  } else if (tile.lanes == NNK_LANES && tile.pixels > 1) {
    store_linked_bytes(to, stride, with, a, tile);
  } else {
    FOR_PIXELS(p) store_integers(to + p * stride, quantize(a[p], with, NNK_U8), NNK_U8, tile.lanes);
  }
}

NNK_INLINE quantizer quantizer_of_chain(const nnk_links *chain) {
  const nnk_format *format = &chain->out.format;
  return format->dtype == NNK_F32 ? (quantizer){0} : quantizer_for(format, format->dtype);
}
