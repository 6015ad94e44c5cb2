// Cutting a span of a mixed-radix index into blocks that strided copies can take.
#pragma once

#include "kernels/tile.h"

// The longest block at the start of `rest` in which digit `level` counts up `count` times from
// where it is, and every digit inside it runs through all its values. It covers `length` indices.
typedef struct nnk_block {
  int level;
  int64_t count, length;
} nnk_block;

// `sizes` are the digits', the outermost first; there is at least one.
static inline nnk_block nnk_first_block(const int64_t *sizes, int digits, nnk_span rest) {
  int level = digits - 1;
  int64_t unit = 1;
  while (level > 0 && rest.begin % (unit * sizes[level]) == 0 &&
         unit * sizes[level] <= nnk_length(rest))
    unit *= sizes[level--];
  int64_t count = nnk_min(nnk_length(rest) / unit, sizes[level] - rest.begin / unit % sizes[level]);
  return (nnk_block){level, count, count * unit};
}
