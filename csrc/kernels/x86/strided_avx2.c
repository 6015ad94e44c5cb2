#include "kernels/x86/avx2.h"

#if NNK_BUILD_X86
#define STRIDED_F16C
#include "kernels/strided_template.h"
#endif
