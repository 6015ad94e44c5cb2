#include "kernels/x86/avx2.h"

#if NNK_BUILD_X86
#include "kernels/rows/template.h"
#endif
