// Direct convolution by windows three taps wide at stride 1, which load each input once for three
// outputs, and read it where it lies unless they reach the padding.
#pragma once

#include "kernels/conv/direct.h"

// The pixels in a tile of slides, or 0 if the layer is not suited to them.
int64_t nnk_slide_pixels(const nnk_conv_plan *plan, const nnk_direct *it);

typedef struct nnk_slides {
  const nnk_conv_plan *plan;
  const unsigned char *packed;  // one group's
  int64_t group;
  nnk_span channels;  // of that group, and fit for a sweep
  const nnk_stager *stager;
  unsigned char *staged;
  const nnk_tile *out;
} nnk_slides;

// Computes those channels of the output. Returns false, having done nothing, if its rows are better
// left to the general path.
bool nnk_run_slides(const nnk_slides *slides);
