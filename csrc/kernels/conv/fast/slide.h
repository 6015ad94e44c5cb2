// Direct convolution by windows three taps wide at stride 1, which load each input once for three
// outputs, and read it where it lies unless they reach the padding.
#pragma once

#include "kernels/conv/fast/path.h"

enum { NNK_SLIDE_ROWS = 7, NNK_SLIDE_SUMS = 16 };

// One row of a sweep whose window is three taps wide, at stride 1. It takes 1 or 2 vectors of a
// panel, and at least NNK_SLIDE_SUMS / vectors pixels.
typedef struct nnk_slide_args {
  nnk_sweep_args sweep;                           // without `from`, `rows`, `iterations` or `ahead`
  const unsigned char *rows[NNK_SLIDE_ROWS + 1];  // of the first window; NULL ends them
  int64_t tap_iterations;
  ptrdiff_t iteration_bytes;  // of the weights
} nnk_slide_args;

typedef void nnk_slide_loop(const nnk_slide_args *args);

bool nnk_suits_slides(const nnk_conv_plan *plan, const nnk_direct *direct);
bool nnk_run_slides(const nnk_fast_args *group, nnk_slide_loop *loop);
