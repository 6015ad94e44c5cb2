#include "kernels/x86/avx512.h"

#if NNK_BUILD_X86
// Sixteen sums cover the latency of two dot-product units, with ten loads to every eight cycles.
#define PIXELS 8
#define VECTORS 2
#define WORD_DEPTH 2
#define WORD_CYCLES 0.5
#define dot_words vi_dot_i16_i16
#define BYTE_CENTRE 0
#define dot_bytes vi_dot_u8_i8

NNK_INLINE vi32 pair_u8(const void *from, const void *below) {
  return vi_load_u8(from) | vi_load_u8(below) << 16;
}

#include "kernels/conv/template.h"
#endif
