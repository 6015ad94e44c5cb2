// Calls on the host, which take whole, dense tensors.
#include <string.h>

#include "tiling/lower/lower.h"

static void record_shape(nnk_host_stage *host, int index, const nnk_shape *shape) {
  host->shapes[index].rank = shape->rank;
  memcpy(host->shapes[index].dims, shape->dims, (size_t)shape->rank * sizeof(nnk_dim));
}

nnk_value nnk_lower_on_host(nnk_lowering *lw, const nnk_host_call *call) {
  const nnk_node *node = lw->node;
  nnk_parameters parameters = {0};
  nnk_access operands[NNK_HOST_MAX_INPUTS];
  parameters.host.call = *call;
  lw->layer = NULL;
  record_shape(&parameters.host, 0, &node->shape);
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *input = node->inputs[i];
    record_shape(&parameters.host, 1 + i, &input->shape);
    nnk_value plain = nnk_converted(lw, nnk_value_of(lw, i), nnk_plain_format(input->dtype));
    operands[i] = nnk_read_dense(lw, &plain);
  }
  nnk_value result = nnk_flat_value(lw, nnk_plain_format(node->dtype), &node->shape);
  nnk_lowered_op op = {.kind = &nnk_stage_host,
                       .parameters = &parameters,
                       .out = nnk_read_dense(lw, &result),
                       .operand_count = node->input_count,
                       .operands = operands};
  nnk_add_lowered_op(lw, op);
  return result;
}
