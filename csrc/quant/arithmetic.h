// How a target rounds, where that is not nnkit's own way. The quantizer then tries its choices in
// that arithmetic, and prices them by that target's cost.
#pragma once

#include "ir/graph.h"
#include "target/target.h"

// A hint on a layer: it reads its 16-bit operand as an 8-bit part and a 16-bit remainder.
#define NNK_HINT_TWO_PARTS (UINT32_C(1) << 31)
// A node that has a remedy gets one of these, so that a scheme can say whether it was taken.
#define NNK_HINT_REMEDY_ON (UINT32_C(1) << 30)
#define NNK_HINT_REMEDY_OFF (UINT32_C(1) << 29)

typedef struct nnk_arithmetic {
  // On each side of zero, of a 16-bit tensor as a layer reads it.
  int wide_levels;
  double most_value;  // that a tensor can safely hold
  // Whether operand `slot` of a node may have 16 bits.
  bool (*takes_wide)(const nnk_node *reader, int slot);

  // Ways of computing some nodes more exactly, at a price. `remedy` gives the hints that way number
  // `index` adds to a node, or 0.
  int remedy_count;
  // A bit for each that is taken at first, and dropped if it gains little: with a precision that
  // the caller has named, and with "auto".
  uint32_t plain_remedies, auto_remedies;
  uint32_t (*remedy)(const nnk_node *node, int index);

  // Each takes a quantized graph, which afterwards is fit only to be run or destroyed.
  // Rewrites it into ordinary primitives that give the target's bits. Outputs keep their order.
  nnk_status (*emulate)(nnk_graph *graph, nnk_diag *diag);
  nnk_status (*time)(nnk_graph *graph, const nnk_target *target, double *cycles, nnk_diag *diag);
} nnk_arithmetic;
