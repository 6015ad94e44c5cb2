// The kernels for any CPU.
#include "kernels/scalar/scalar.h"

#include "kernels/dispatch.h"
#include "kernels/rows/template.h"

#define EPILOGUES 0
#define PIXELS 4
#define VECTORS 2
#define WORD_DEPTH 1
#define WORD_CYCLES 0.5
#define PORTABLE_WORDS

#include "kernels/conv/templates/all.h"

static bool cpu_has(void) { return true; }

const nnk_isa_kernels nnk_kernels_scalar = {
    .cpu_has = cpu_has, .rows = &nnk_rows_scalar, .conv = &MICROKERNELS};
