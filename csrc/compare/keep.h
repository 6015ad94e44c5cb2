// The value of any of a model's tensors, as its compiled graph has it.
#pragma once

#include "ir/graph.h"
#include "nnkit_quant.h"

nnk_status nnk_keep_tensors(const nnk_graph *compiled, const nnk_keep_options *options,
                            const nnk_env *env, nnk_diag *diag);
