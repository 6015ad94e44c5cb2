// The types of quantization and comparison. nnkit.h includes this; see docs/quantization.md.
#ifndef NNKIT_QUANT_H
#define NNKIT_QUANT_H

#include "nnkit_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// Calibration samples. All are read once in order, and then some again in any order. Only one is
// held at a time.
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
  int bits;            // 8, 16, 24 for two parts, or 32 to leave it unrounded
  int weight_bits;     // 8 or 16
  double low, high;    // its range, after `gains`
  const float *gains;  // NULL, or what each channel is multiplied by before it is rounded
  size_t gain_count;
} nnk_tensor_choice;

// Whether a tensor is computed in the slower, more exact way that a vendor's chip may have for it.
typedef enum nnk_remedy_choice {
  NNK_REMEDY_AUTO = 0,
  NNK_REMEDY_OFF = 1,
  NNK_REMEDY_ON = 2,
} nnk_remedy_choice;

// The caller's own measure of quality, such as how many detections are kept. More is better.
typedef struct nnk_metric {
  void *user;
  // NULL for none. It is given each output of the quantized graph and of the float one, for one
  // sample. A score of NaN leaves that sample out.
  nnk_status (*score)(void *user, const void *const *results, const void *const *references,
                      double *score, nnk_diag *diag);
  double least;  // what the mean score must reach
} nnk_metric;

// How a quantized graph fared on its samples. Figures are in dB, and 0 if they were not measured.
typedef struct nnk_calibration {
  int64_t samples, held_out;   // all of them, and those that chose no range
  double least, median, most;  // of single samples
  int64_t worst_sample;        // the index of the one with the least
  double other_light;          // the least of a few samples made brighter, darker or lamp-lit
  int64_t has_metric;
  double metric;  // NaN if no sample had a score
} nnk_calibration;

// All zeros, with samples, is the default. NNK_RANGES_MINMAX, NNK_ROUNDING_NEAREST and
// `no_equalization` together give the plain form, which is the quickest.
typedef struct nnk_quantize_options {
  size_t size;
  // Without a `read`, a tensor that `choices` gives no range gets a placeholder: such a program
  // has the right costs and meaningless outputs. With choices and NNK_QUANT_AUTO it is refused.
  nnk_samples samples;
  nnk_quant_precision precision;
  double min_psnr;  // dB; 0 means 40
  nnk_range_method ranges;
  double percentile;  // for NNK_RANGES_PERCENTILE; 0 means 99.99
  nnk_weight_rounding rounding;
  int no_equalization;
  const nnk_tensor_choice *choices;
  size_t choice_count;
  nnk_metric metric;
  int threads;  // 0 means 1; the result does not depend on it
  // For nnk_quantize of a graph with open sizes: the shape of each input in the samples. The result
  // keeps its open sizes.
  const int64_t *const *shapes;
  const nnk_remedy_choice *remedies;  // NULL, or one for each of `choices`
} nnk_quantize_options;

// How close a tensor is to its reference, over all the samples.
typedef struct nnk_closeness {
  double psnr;  // dB; the peak is the reference's range. Infinite if they are equal
  double cosine, max_error;
} nnk_closeness;

typedef struct nnk_layer_comparison {
  const char *name;    // the names of the ONNX nodes in the layer, joined by " + "
  const char *op;      // their operators, joined by "+"
  const char *tensor;  // the ONNX name of its result
  int bits;            // of its result: 8, 16, or 32 if that is not rounded
  int weight_bits;     // 8, 16 or 32; 0 if it has no weights
  nnk_closeness accumulated;
  nnk_closeness own;  // when it is given the model's inputs, which it rounds to its grids
  double saturated;   // the share of its values that lie outside the range of its grid
} nnk_layer_comparison;

typedef struct nnk_output_comparison {
  const char *name;
  nnk_closeness closeness;  // with a peak for each part, which is that of a usual sample
  double ssim;              // the mean over the samples; NaN unless the output is picture-shaped
  double model_psnr;        // of the model, run by nnkit in float32, against the reference
  double least_psnr;        // of a single sample
  int64_t worst_sample;
} nnk_output_comparison;

typedef struct nnk_compare_options {
  size_t size;
  nnk_samples samples;  // inputs of the program, each read once
  void *user;
  // NULL makes the model itself the reference. Otherwise this is given the model's inputs, and sets
  // outputs[i] to what each of its outputs should be; those must last until the next call.
  // One that stays NULL is the model's own.
  nnk_status (*reference)(void *user, const void *const *inputs, const void **outputs,
                          nnk_diag *diag);
  // NULL, or is shown each output of the program beside its reference.
  nnk_status (*show)(void *user, int64_t sample, size_t output, const void *got, const void *want,
                     nnk_diag *diag);
  int threads;  // 0 means 1
} nnk_compare_options;

typedef struct nnk_keep_options {
  size_t size;
  const nnk_binding *inputs;
  const char *const *names;  // of ONNX tensors
  size_t name_count;
  // NULL, or the graph that was compiled. A tensor that was fused away is then computed as this
  // does it, from the program's tensors that remain.
  const struct nnk_graph *model;
  void *user;
  // Is given each tensor in turn. The values are real numbers, and last for the call.
  nnk_status (*take)(void *user, const nnk_tensor_info *tensor, const void *values, nnk_diag *diag);
} nnk_keep_options;

#ifdef __cplusplus
}
#endif
#endif
