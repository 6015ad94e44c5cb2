#include "kernels/arm/neon_dot.h"

#if NNK_BUILD_NEON
#include "kernels/arm/conv_neon.h"

#define BYTE_CENTRE 128
#define dot_bytes vi_dot_i8_i8

#include "kernels/conv/templates/all.h"
#endif
