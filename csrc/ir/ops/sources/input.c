#include "ir/ops/common.h"

const nnk_op nnk_op_input = {.name = "input", .infer = nnk_infer_declared};
