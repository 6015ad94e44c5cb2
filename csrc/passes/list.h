// Every pass. Each is one file that ends in one nnk_pass, and one line here.
#pragma once

#include "passes/pass.h"

// clang-format off
#define NNK_PASSES(X) \
  X(fold_constants) \
  X(simplify_maps) \
  X(fuse_clamp) \
  X(fuse_maps) \
  X(decompose_conv_transpose) \
  X(decompose_softmax) \
  X(decompose_normalize)
// clang-format on

#define X(name) extern const nnk_pass nnk_pass_##name;
NNK_PASSES(X)
#undef X
