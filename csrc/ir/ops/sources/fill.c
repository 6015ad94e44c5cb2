#include "ir/ops/common.h"

const nnk_op nnk_op_fill = {
    .name = "fill",
    .infer = nnk_infer_declared,
    .print = nnk_print_elements,
};
