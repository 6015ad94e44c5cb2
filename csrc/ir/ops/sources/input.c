#include "ir/ops/common.h"

const nnk_op nnk_op_input = {
    .name = "input",
    .engine = NNK_ENGINE_DMA,
    .infer = nnk_infer_declared,
    .sizes = nnk_declared_sizes,
};
