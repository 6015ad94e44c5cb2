// Maps that scale and shift one operand, and the layers whose weights can do that instead.
#pragma once

#include "passes/formula.h"

typedef struct nnk_line {
  double scale, shift;
} nnk_line;

// The one operand that is not constant, if the map is a line in it and has its shape; else -1.
int nnk_affine_operand(const nnk_node *map);
// That line, at index `index` of each constant operand that has more than one element.
nnk_line nnk_line_of(const nnk_node *map, int64_t index);

// Whether the map is a clamp of its one operand, and nothing else.
bool nnk_is_clamp(const nnk_node *map);

// Whether `node` is a float convolution or matrix multiply whose weights a pass may change.
bool nnk_has_free_weights(nnk_node *node);
static inline int nnk_channel_axis(const nnk_node *layer) {
  return nnk_is(layer, matmul) ? layer->shape.rank - 1 : 1;
}
// A copy of a layer with free weights that reads x and gives `count` of its channels, from `first`.
nnk_node *nnk_narrow_layer(nnk_rewriter *rw, const nnk_node *layer, nnk_node *x, int64_t first,
                           int64_t count);
