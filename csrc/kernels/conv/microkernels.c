#include "kernels/conv/microkernels.h"

#include "kernels/vector.h"

NNK_DECLARE_BY_ISA(nnk_microkernels, nnk_microkernels);
extern const nnk_microkernels nnk_microkernels_avx_vnni, nnk_microkernels_neon_dot;

static const nnk_microkernels *const BY_ISA[NNK_ISA_COUNT] = {
    [NNK_ISA_SCALAR] = &nnk_microkernels_scalar,
#if NNK_BUILD_X86
    [NNK_ISA_AVX2] = &nnk_microkernels_avx2,
    [NNK_ISA_AVX_VNNI] = &nnk_microkernels_avx_vnni,
    [NNK_ISA_AVX512] = &nnk_microkernels_avx512,
#elif NNK_BUILD_NEON
    [NNK_ISA_NEON] = &nnk_microkernels_neon,
    [NNK_ISA_NEON_DOT] = &nnk_microkernels_neon_dot,
#elif NNK_BUILD_RVV
    [NNK_ISA_RVV] = &nnk_microkernels_rvv,
#endif
};

_Alignas(NNK_SLACK) const unsigned char nnk_no_bias[4 * NNK_WIDEST_BLOCK] = {0};

const nnk_microkernels *nnk_microkernels_for(nnk_isa isa) { return BY_ISA[isa]; }
