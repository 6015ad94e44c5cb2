#include "kernels/riscv/rvv.h"

#if NNK_BUILD_RVV
#include "kernels/rows/template.h"
#endif
