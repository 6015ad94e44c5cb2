// Instruction sets, chosen at run time.
#pragma once

#include "base/status.h"

typedef enum nnk_isa {
  NNK_ISA_SCALAR,
  NNK_ISA_AVX2,      // with FMA and F16C
  NNK_ISA_AVX_VNNI,  // 256-bit dot products
  NNK_ISA_AVX512,    // F, BW, DQ, VL and VNNI
  NNK_ISA_NEON,
  NNK_ISA_NEON_DOT,
  NNK_ISA_RVV,
  NNK_ISA_COUNT,
} nnk_isa;

const char *nnk_isa_name(nnk_isa isa);  // "scalar", "avx2", "avxvnni", "avx512", "neon", ...
bool nnk_isa_available(nnk_isa isa);    // in this build and on this CPU
// The best available one under the cap in `env` or NNKIT_ISA. An unknown name is NNK_BAD_INPUT.
nnk_status nnk_isa_choose(const nnk_env *env, nnk_isa *isa, nnk_diag *diag);
