#include "ir/ops/common.h"

const nnk_op nnk_op_fill = {
    .name = "fill",
    .engine = NNK_ENGINE_DMA,
    .infer = nnk_infer_declared,
    .sizes = nnk_declared_sizes,
    .print = nnk_print_elements,
};
