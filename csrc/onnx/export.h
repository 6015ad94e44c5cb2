// Writing ONNX.
#pragma once

#include "ir/graph.h"

// Standard ONNX, QDQ where the graph is quantized, with the graph's tensor and node names.
// `opset` is 13 or later, or 0 for the earliest from 17 on that can say it all.
nnk_status nnk_onnx_export(const nnk_graph *graph, int opset, nnk_bytes *out, nnk_diag *diag);
