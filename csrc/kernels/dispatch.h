// What an instruction set provides. Its one source file, such as x86/avx2.c, ends in this record.
#pragma once

#include "kernels/isa.h"

enum { NNK_MOST_FAST_PATHS = 4 };

// All zero in a build for another architecture.
typedef struct nnk_isa_kernels {
  bool (*cpu_has)(void);  // runs on any CPU of the architecture
  // Whether this CPU has vector pipelines besides those that multiply. NULL stands for no.
  bool (*has_spare_pipelines)(void);
  const struct nnk_row_kernels *rows;                           // rows/rows.h
  const struct nnk_microkernels *conv;                          // conv/microkernels.h
  const struct nnk_fast_path *fast_paths[NNK_MOST_FAST_PATHS];  // conv/fast/path.h; best first
  const struct nnk_half_kernels *halves;                        // conv/halves.h; or NULL
} nnk_isa_kernels;

#define X(enumerator, suffix, name, level) extern const nnk_isa_kernels nnk_kernels_##suffix;
NNK_ISAS(X)
#undef X

extern const nnk_isa_kernels *const nnk_kernels_by_isa[NNK_ISA_COUNT];
