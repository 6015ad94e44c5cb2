// What nnkit's quantizer takes. nnkit.h includes this; docs/quantization.md explains the methods.
#ifndef NNKIT_QUANT_H
#define NNKIT_QUANT_H

#include "nnkit_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// Calibration samples. They are read several times, each time in order from index 0, and only one
// is held at once.
typedef struct nnk_samples {
  void *user;
  // Sets inputs[i], for each input of the graph, to a dense tensor of that input's type and shape,
  // which must last until the next call. Past the last sample it leaves them NULL.
  nnk_status (*read)(void *user, int64_t index, const void **inputs, nnk_diag *diag);
  int64_t count;  // for progress reports; 0 if it is not known
} nnk_samples;

typedef enum nnk_quant_precision {
  NNK_QUANT_AUTO = 0,  // the cheapest mix of 8 and 16 bits that reaches min_psnr
  NNK_QUANT_INT8 = 1,
  NNK_QUANT_INT16 = 2,  // 16-bit activations
} nnk_quant_precision;

// How the range of an 8-bit activation is chosen.
typedef enum nnk_range_method {
  NNK_RANGES_AUTO = 0,  // by the error measured after the layers that read it
  NNK_RANGES_MINMAX = 1,
  NNK_RANGES_PERCENTILE = 2,
  NNK_RANGES_MSE = 3,
  NNK_RANGES_KL = 4,
} nnk_range_method;

typedef enum nnk_weight_rounding {
  NNK_ROUNDING_COMPENSATED = 0,  // later weights, and the bias, make up for each rounding error
  NNK_ROUNDING_NEAREST = 1,
} nnk_weight_rounding;

// What is fixed about one tensor and the layer that makes it. Zeros leave it to the quantizer.
typedef struct nnk_tensor_choice {
  const char *name;    // of an ONNX tensor, or of the ONNX node that makes it
  int bits;            // 8, 16, or 32 to leave it unrounded
  int weight_bits;     // 8 or 16
  float low, high;     // its range, after `gains`
  const float *gains;  // NULL, or what each channel is multiplied by before it is rounded
  size_t gain_count;
} nnk_tensor_choice;

// All zeros, with samples, is the default. NNK_RANGES_MINMAX, NNK_ROUNDING_NEAREST and
// `no_equalization` together give the plain form, which is the quickest.
typedef struct nnk_quantize_options {
  size_t size;
  // Without a `read`, a tensor that `choices` gives no range gets a placeholder: such a program
  // has the right costs and meaningless outputs.
  nnk_samples samples;
  nnk_quant_precision precision;
  double min_psnr;  // dB; 0 means 40
  nnk_range_method ranges;
  double percentile;  // for NNK_RANGES_PERCENTILE; 0 means 99.99
  nnk_weight_rounding rounding;
  int no_equalization;
  const nnk_tensor_choice *choices;
  size_t choice_count;
} nnk_quantize_options;

#ifdef __cplusplus
}
#endif
#endif
