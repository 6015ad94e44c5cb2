#include "kernels/x86/avx_vnni.h"

#if NNK_BUILD_X86
#include "kernels/x86/conv_256.h"

#define WORD_CYCLES 0.5
#define dot_words vi_dot_i16_i16
#define BYTE_CENTRE 0
#define dot_bytes vi_dot_u8_i8

#include "kernels/conv/template.h"
#endif
