// The kernels for RISC-V's vector extension.
#include "kernels/riscv/rvv.h"

#include "base/os.h"
#include "kernels/dispatch.h"

#if NNK_BUILD_RVV
#include <riscv_vector.h>

#define MOVE_ELEMENTS(type, bits, group)                                                          \
  for (int64_t i = 0, lanes = 0; i < count; i += lanes) {                                         \
    lanes = (int64_t)__riscv_vsetvl_e8m1((size_t)(count - i));                                    \
    type elements = __riscv_vlse##bits##_v_u##bits##group((const void *)(from + i * from_stride), \
                                                          from_stride, lanes);                    \
    __riscv_vsse##bits##_v_u##bits##group((void *)(to + i * to_stride), to_stride, elements,      \
                                          lanes);                                                 \
  }

// Strided loads and stores also do the transposing, for which RVV has no short shuffles.
#define NNK_HAS_STRIDED_MOVES
NNK_INLINE bool move_strided(unsigned char *to, ptrdiff_t to_stride, const unsigned char *from,
                             ptrdiff_t from_stride, int64_t count, int64_t bytes) {
  uintptr_t addresses = (uintptr_t)to | (uintptr_t)from | (uintptr_t)(to_stride | from_stride);
  if (bytes > 8 || ((addresses | (uintptr_t)bytes) & (uintptr_t)(bytes - 1))) return false;
  if (bytes == 1) MOVE_ELEMENTS(vuint8m1_t, 8, m1)
  if (bytes == 2) MOVE_ELEMENTS(vuint16m2_t, 16, m2)
  if (bytes == 4) MOVE_ELEMENTS(vuint32m4_t, 32, m4)
  if (bytes == 8) MOVE_ELEMENTS(vuint64m8_t, 64, m8)
  return true;
}

#include "kernels/rows/template.h"

#include "kernels/riscv/conv_words.h"

#define EPILOGUES 0  // the runtime is to stay under 500 KB
#include "kernels/conv/templates/all.h"

#include "kernels/riscv/conv_halves.h"

const nnk_isa_kernels nnk_kernels_rvv = {.cpu_has = nnk_os_has_riscv_vectors,
                                         .rows = &nnk_rows_rvv,
                                         .conv = &MICROKERNELS,
                                         .halves = &HALVES};
#else
#ifdef __riscv
#pragma message "this build has no RVV kernels, which need clang 19; see docs/deployment.md"
#endif
const nnk_isa_kernels nnk_kernels_rvv = {0};
#endif
