// A target is data: figures, and rules that say in a sentence what a limit among them means.
#pragma once

#include "base/bytes.h"

// X(name, type, least, most, meaning). A limit of 0 is no limit. New figures go at the end, with 0
// meaning what nnkit did without them: programs and target files outlive releases.
// clang-format off
#define NNK_TARGET_FIGURES(X)                                                                     \
  X(is_npu, FLAG, 0, 1, "Engines work from a scratchpad that DMA fills; otherwise it is a cache") \
  X(clock_hz, REAL, 1e3, 1e12, "Cycles a second")                                                 \
  X(cores, WHOLE, 1, 256, "Threads that a CPU program is cut for")                                \
  X(scratchpad_bytes, WHOLE, 1, 1073741824, "On-chip memory; on a CPU, the L2 cache")             \
  X(scratchpad_bytes_per_second, REAL, 1e3, 1e15, "Bandwidth of a copy within the scratchpad")    \
  X(dram_bytes_per_second, REAL, 1e3, 1e15, "Sustained DRAM bandwidth, reads and writes together") \
  X(dma_latency_cycles, WHOLE, 0, 1e9, "Fixed cost of one transfer")                              \
  X(launch_cycles, WHOLE, 0, 1e9, "Fixed cost of one engine command")                             \
  X(array_inputs, WHOLE, 1, 65536, "Input channels that the MAC array takes in a cycle")          \
  X(array_outputs, WHOLE, 1, 65536, "Output channels that the MAC array takes in a cycle")        \
  X(array_pixels, WHOLE, 1, 65536, "Pixels that the MAC array takes in a cycle")                  \
  X(depthwise_macs, WHOLE, 1, 1e9, "MACs a cycle in a depthwise convolution")                     \
  X(pool_lanes, WHOLE, 1, 1e9, "Values that the pool engine reads in a cycle")                    \
  X(elementwise_lanes, WHOLE, 1, 1e9, "Simple elementwise operations a cycle")                    \
  X(resample_lanes, WHOLE, 1, 1e9, "Filter taps a cycle")                                         \
  X(host_ops_per_second, REAL, 1e3, 1e15, "MACs or elementwise operations a second on the host")  \
  X(host_switch_cycles, WHOLE, 0, 1e9, "Cost of handing work to the host and back")               \
  X(int16_activations, FLAG, 0, 1, "Activations may be 16-bit")                                   \
  X(int16_weights, FLAG, 0, 1, "Weights may be 16-bit")                                           \
  X(int16_both, FLAG, 0, 1, "A layer may have 16-bit weights and activations at once")            \
  X(max_kernel_height, WHOLE, 0, 1e9, "Convolution kernel height, dilation included")             \
  X(max_kernel_area, WHOLE, 0, 1e9, "Convolution kernel area, dilation included")                 \
  X(max_stride, WHOLE, 0, 1e9, "Convolution stride")                                              \
  X(max_pool_height, WHOLE, 0, 1e9, "Height of one pooling window")                               \
  X(max_pool_width, WHOLE, 0, 1e9, "Width of one pooling window")                                 \
  X(max_pool_area, WHOLE, 0, 1e9, "Area of one pooling window")                                   \
  X(max_pool_stride, WHOLE, 0, 1e9, "Pooling stride")                                             \
  X(max_resample_taps, WHOLE, 0, 1e9, "Filter taps along one axis: 2 is linear, 4 is cubic")      \
  X(native_depthwise_gradient, FLAG, 0, 1, "An engine takes DepthwiseConv2DBackpropInput whole")  \
  X(compiled_by_nncase, FLAG, 0, 1, "The real chip's compiler is nncase, so its rules apply")
// clang-format on

#define NNK_FIGURE_TYPE_FLAG int64_t
#define NNK_FIGURE_TYPE_WHOLE int64_t
#define NNK_FIGURE_TYPE_REAL double

typedef struct nnk_figures {  // a record
#define X(name, type, least, most, meaning) NNK_FIGURE_TYPE_##type name;
  NNK_TARGET_FIGURES(X)
#undef X
} nnk_figures;

typedef struct nnk_target {
  char name[64];
  nnk_figures has;
} nnk_target;

typedef enum nnk_figure_type { NNK_FIGURE_FLAG, NNK_FIGURE_WHOLE, NNK_FIGURE_REAL } nnk_figure_type;

typedef struct nnk_figure {
  const char *name, *meaning;
  nnk_figure_type type;
  double least, most;
  size_t offset;  // in nnk_figures
} nnk_figure;

const nnk_figure *nnk_figure_at(size_t index);  // NULL past the last
const nnk_figure *nnk_figure_named(const char *name);
double nnk_figure_value(const nnk_target *target, const nnk_figure *figure);
// An unknown name, or a value out of range, is NNK_BAD_INPUT and names the figure.
nnk_status nnk_figure_set(nnk_target *target, const char *name, double value, nnk_diag *diag);
nnk_status nnk_target_verify(const nnk_target *target, nnk_diag *diag);

const char *nnk_builtin_target_at(size_t index);  // its name; NULL past the last
nnk_status nnk_builtin_target(const char *name, nnk_target *target, nnk_diag *diag);
// "documented: ...", "measured: ..." or "assumed: ...", for a built-in target's figure; else NULL.
const char *nnk_figure_provenance(const char *target, const char *figure);
