#include "kernels/arm/neon.h"

#if NNK_BUILD_NEON
#include "kernels/arm/conv_neon.h"
#include "kernels/conv/templates/all.h"
#endif
