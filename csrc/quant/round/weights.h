// Rounding a layer's weights.
#pragma once

#include "quant/observe/covariance.h"

typedef struct nnk_weights {
  const float *values;
  const float *bias;  // NULL if the layer has none
  nnk_weight_grid grid;
} nnk_weights;

// As `bits`: 8, on steps that run from each output channel's least weight to its greatest. A tool
// that derives such a grid from the weights finds them on it.
enum { NNK_SPANNING_BITS = -8 };

// Rounds the weights of `layer`, given as `exact`, to `bits`, and puts the result in `arena`.
// `input_step` is the scale of the layer's input at 8 bits. Without a covariance each weight goes
// to its nearest step; with one, which needs a bias, the error of the layer's result is made small.
nnk_status nnk_round_weights(const nnk_node *layer, const nnk_weights *exact, int bits,
                             double input_step, const nnk_covariance *covariance, nnk_arena *arena,
                             nnk_weights *rounded, nnk_diag *diag);
