// A fast path takes over some boxes of a direct convolution, and gives the same bits.
//
// It is three files here: NAME.c, which is compiled once; NAME_loop.h, its inner loop, which ends
// in this record; and NAME.h, which is what they share. An instruction set that has the path
// includes the loop after templates/all.h, and lists the record in its nnk_isa_kernels.
#pragma once

#include "kernels/conv/direct.h"

// One group's share of a box.
typedef struct nnk_fast_args {
  const nnk_conv_plan *plan;
  const unsigned char *packed;  // the group's
  int64_t group;
  nnk_span channels;  // counted from the group's first, and fit for a sweep
  const nnk_packer *packer;
  unsigned char *inputs;  // room for a patch
  const nnk_tile *out;
} nnk_fast_args;

typedef struct nnk_fast_path {
  // Asked when planning, and only of layers whose sums are made whole, with a channel in each lane.
  bool (*suits)(const nnk_conv_plan *plan, const nnk_direct *direct);
  // Returns false, having done nothing, to leave this box to the general path.
  bool (*run)(const nnk_fast_args *args);
  // Both NULL if the path reads the general path's weights. Otherwise its own lie at
  // nnk_direct.fast_weights in each group's packed bytes, and each filter is packed once.
  int64_t (*weights_bytes)(const nnk_conv_plan *plan);
  void (*pack)(const nnk_conv_plan *plan, const nnk_filter *filter, void *weights);
  bool shares_loads;  // between pixels, so that even a panel of one vector does not wait on them
} nnk_fast_path;
