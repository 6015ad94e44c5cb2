// Histograms of activations, and the ways of choosing an 8-bit range from one.
#pragma once

#include "quant/grid.h"

enum { NNK_BINS = 2048 };

// However many samples there are, what happens to any one of them has at least this weight.
#define NNK_LEAST_SAMPLE_SHARE 0.125

typedef struct nnk_histogram {
  nnk_range range;          // includes zero, and is not empty
  double counts[NNK_BINS];  // without exact zeros, which every grid holds
  float most[NNK_BINS];     // the most that one sample gave to each bin
  int64_t samples;
} nnk_histogram;

// Adds one sample: every value of a small tensor, and an even spread of a large one's.
void nnk_histogram_add(nnk_histogram *histogram, const float *values, int64_t count);

// What clipping is feared to cost, beyond the error that it causes in the histogram itself.
typedef struct nnk_caution {
  double clip_weight;  // clipping errors come in patches, which later layers do not average away
  nnk_range unseen;    // how far the extremes of a further sample may go,
  double chance;       // and how likely they are to
} nnk_caution;

nnk_range nnk_range_by_error(const nnk_histogram *histogram, const nnk_caution *caution);
nnk_range nnk_range_by_divergence(const nnk_histogram *histogram);
nnk_range nnk_range_by_percentile(const nnk_histogram *histogram, double percentile);
