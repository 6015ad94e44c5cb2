#include "kernels/arm/neon.h"

#if NNK_BUILD_NEON
#include "kernels/rows/template.h"
#endif
