#include "kernels/riscv/rvv.h"

#if NNK_BUILD_RVV
#include <riscv_vector.h>

#include "kernels/conv/microkernels.h"

#define PIXELS 6
#define VECTORS 2
#define WORD_DEPTH 1
#define WORD_CYCLES 0.5
#define PORTABLE_WORDS

// From the template, clang would make a widening multiply and a separate add. These types cannot be
// in arrays, hence the macros. A panel fits a group of four registers at any vector length.
#define OWN_MULTIPLY_WORDS multiply_widening
#define EACH_PIXEL(step) step(0) step(1) step(2) step(3) step(4) step(5)
#define START(p)             \
  vint32m4_t sums##p = bias; \
  const unsigned char *from##p = job->from[first + p] + job->from_shift;
#define ADD(p) sums##p = __riscv_vwmacc(sums##p, *(const int16_t *)(from##p + *offset), row, width);
#define STORE(p) __riscv_vse32((int32_t *)(job->to[first + p] + job->to_shift), sums##p, width);

NNK_KERNEL void multiply_widening(const nnk_multiply_job *job) {
  size_t width = (size_t)job->vectors * NNK_LANES;
  const int32_t *end = job->steps.offsets + job->steps.count;
  for (int64_t first = 0; first < job->pixels; first += PIXELS) {
    vint32m4_t bias = __riscv_vle32_v_i32m4(job->bias, width);
    EACH_PIXEL(START)
    const int16_t *weights = (const int16_t *)job->weights;
    for (const int32_t *offset = job->steps.offsets; offset != end; offset++, weights += width) {
      vint16m2_t row = __riscv_vle16_v_i16m2(weights, width);
      EACH_PIXEL(ADD)
    }
    EACH_PIXEL(STORE)
  }
}

#include "kernels/conv/templates/all.h"
#endif
