#include "ir/ops/common.h"

const nnk_op nnk_op_constant = {
    .name = "constant",
    .engine = NNK_ENGINE_DMA,
    .infer = nnk_infer_static,
    .print = nnk_print_elements,
};
