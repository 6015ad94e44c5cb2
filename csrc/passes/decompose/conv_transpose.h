// A transposed convolution as a plain one and a pixel shuffle.
#pragma once

#include "passes/match.h"

// With `spares_crop`, the plain kernel gets zeros wherever that leaves nothing to crop. Those are
// more MACs, for a target that crops slowly.
nnk_status nnk_decompose_conv_transpose(nnk_rewriter *rw, nnk_node *layer, bool spares_crop);
