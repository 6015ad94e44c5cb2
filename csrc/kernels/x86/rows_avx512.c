#include "kernels/x86/avx512.h"

#if NNK_BUILD_X86
#include "kernels/rows/template.h"
#endif
