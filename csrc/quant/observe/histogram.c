#include "quant/observe/histogram.h"

#include <math.h>

#include "quant/score.h"

enum { LEVELS = 256 };

void nnk_histogram_add(nnk_histogram *histogram, const float *values, int64_t count) {
  enum { RUN = 16, MOST_VALUES = 1 << 19 };  // a run is a cache line
  int64_t stride = count <= MOST_VALUES ? RUN : nnk_even_stride(count, MOST_VALUES / RUN);
  double weight = (double)stride / RUN, per_unit = NNK_BINS / nnk_width(histogram->range);
  int32_t found[NNK_BINS] = {0};
  for (int64_t start = 0; start < count; start += stride) {
    for (int64_t i = start; i < nnk_min(start + RUN, count); i++) {
      float value = values[i];
      double bin = (value - histogram->range.low) * per_unit;
      if (!(bin > -1 && bin < NNK_BINS + 1)) continue;
      found[nnk_min((int64_t)bin, NNK_BINS - 1)] += value != 0;
    }
  }
  for (int bin = 0; bin < NNK_BINS; bin++) {
    histogram->counts[bin] += weight * found[bin];
    histogram->most[bin] = fmaxf(histogram->most[bin], (float)(weight * found[bin]));
  }
  histogram->samples++;
}

static double edge(const nnk_histogram *histogram, double bin) {
  return histogram->range.low + bin * nnk_width(histogram->range) / NNK_BINS;
}

typedef double cost_fn(const nnk_histogram *histogram, nnk_range range, const void *context);

// Moves each end of `widest` towards zero in turn, and keeps the cheapest place for it.
static nnk_range search(const nnk_histogram *histogram, nnk_range widest, cost_fn *cost,
                        const void *context) {
  enum { TURNS = 3, PLACES = 64 };
  nnk_range best = widest;
  double least = cost(histogram, best, context);
  for (int turn = 0; turn < TURNS; turn++) {
    double end = turn % 2 ? widest.low : widest.high;
    nnk_range trial = best;
    for (int place = 0; end != 0 && place < PLACES; place++) {
      *(turn % 2 ? &trial.low : &trial.high) = end * pow(0.95, place);
      double found = cost(histogram, trial, context);
      if (found < least) {
        least = found;
        best = trial;
      }
    }
  }
  return best;
}

static double excess(double value, nnk_range range) {
  if (value > range.high) return value - range.high;
  return value < range.low ? range.low - value : 0;
}

static double squared_error(const nnk_histogram *histogram, nnk_range range, const void *context) {
  const nnk_caution *caution = context;
  double step = nnk_width(range) / (LEVELS - 1), total = 0, clipped = 0;
  double stretch_low = caution->unseen.low / fmin(histogram->range.low, -1e-300);
  double stretch_high = caution->unseen.high / fmax(histogram->range.high, 1e-300);
  for (int bin = 0; bin < NNK_BINS; bin++) {
    double count = histogram->counts[bin], value = edge(histogram, bin + 0.5);
    if (count == 0) continue;
    double seen = excess(value, range);
    double unseen = excess(value * (value < 0 ? stretch_low : stretch_high), range);
    total += count;
    double in_one = histogram->most[bin] * (double)histogram->samples * NNK_LEAST_SAMPLE_SHARE;
    clipped += fmax(count, in_one) * seen * seen + count * caution->chance * unseen * unseen;
  }
  return total * step * step / 12 + caution->clip_weight * clipped;
}

nnk_range nnk_range_by_error(const nnk_histogram *histogram, const nnk_caution *caution) {
  return search(histogram, caution->unseen, squared_error, caution);
}

static double sum(const double *counts, int64_t begin, int64_t end) {
  double total = 0;
  for (int64_t bin = begin; bin < end; bin++) total += counts[bin];
  return total;
}

// The Kullback-Leibler divergence between the clipped values, and those in range after rounding,
// with each level's count spread evenly over the bins that it came from.
static double divergence(const nnk_histogram *histogram, nnk_range range, const void *context) {
  (void)context;
  const double *counts = histogram->counts;
  double per_unit = NNK_BINS / nnk_width(histogram->range);
  int64_t begin = llround((range.low - histogram->range.low) * per_unit);
  int64_t end = nnk_min(llround((range.high - histogram->range.low) * per_unit), NNK_BINS);
  double below = sum(counts, 0, begin), inside = sum(counts, begin, end);
  double above = sum(counts, end, NNK_BINS), total = below + inside + above, result = 0;
  if (end - begin < LEVELS || inside == 0) return INFINITY;
  for (int level = 0; level < LEVELS; level++) {
    int64_t first = begin + (end - begin) * level / LEVELS;
    int64_t last = begin + (end - begin) * (level + 1) / LEVELS;
    double used = 0;
    for (int64_t bin = first; bin < last; bin++) used += counts[bin] > 0;
    double rounded = used > 0 ? sum(counts, first, last) / used / inside : 1e-3 / total;
    for (int64_t bin = first; bin < last; bin++) {
      double share = (counts[bin] + (bin == begin) * below + (bin == end - 1) * above) / total;
      if (share > 0) result += share * log(share / rounded);
    }
  }
  return result;
}

nnk_range nnk_range_by_divergence(const nnk_histogram *histogram) {
  return search(histogram, histogram->range, divergence, NULL);
}

nnk_range nnk_range_by_percentile(const nnk_histogram *histogram, double percentile) {
  double tail = sum(histogram->counts, 0, NNK_BINS) * (1 - percentile / 100);
  if (tail == 0) return histogram->range;
  int begin = 0, end = NNK_BINS;
  double below = histogram->counts[0], above = histogram->counts[NNK_BINS - 1];
  while (below <= tail && begin + 1 < end) below += histogram->counts[++begin];
  while (above <= tail && begin + 1 < end) above += histogram->counts[--end - 1];
  return (nnk_range){edge(histogram, begin), edge(histogram, end)};
}
