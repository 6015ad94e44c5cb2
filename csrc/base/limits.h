// The sizes past which nnkit refuses. docs/limits.md states them for users.
#pragma once

#include <stdint.h>

#define NNK_MAX_DIM INT32_MAX                    // elements along one axis
#define NNK_MAX_ELEMENTS (INT64_C(1) << 36)      // in one tensor
#define NNK_MAX_FILE_BYTES ((size_t)INT32_MAX)   // an ONNX or .nnk file, and external data in all
#define NNK_MAX_NODES 200000                     // primitives, after loops and functions unroll
#define NNK_MAX_NESTING 32                       // subgraphs and function calls
#define NNK_MAX_WINDOW 65535                     // a kernel's side, a stride, a dilation
#define NNK_MAX_FOLDED_BYTES (INT64_C(1) << 30)  // made by constant folding in one graph
#define NNK_MAX_THREADS 256
