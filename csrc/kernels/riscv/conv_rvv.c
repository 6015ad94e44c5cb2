#include "kernels/riscv/rvv.h"

#if NNK_BUILD_RVV
#define PIXELS 6
#define VECTORS 2
#define WORD_DEPTH 1
#define WORD_CYCLES 0.5
#define PORTABLE_WORDS

#include "kernels/conv/template.h"
#endif
