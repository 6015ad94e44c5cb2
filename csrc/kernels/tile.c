#include "kernels/tile.h"

#include "base/limits.h"

static bool within(int64_t value, int64_t low, int64_t high) {
  return low <= value && value <= high;
}

bool nnk_window_valid(const nnk_window *window) {
  for (int axis = 0; axis < 2; axis++) {
    bool valid = within(window->kernel[axis], 1, NNK_MAX_WINDOW) &&
                 within(window->stride[axis], 1, NNK_MAX_WINDOW) &&
                 within(window->dilation[axis], 1, NNK_MAX_WINDOW) &&
                 within(window->pad_begin[axis], -NNK_MAX_DIM, NNK_MAX_DIM) &&
                 within(window->pad_end[axis], -NNK_MAX_DIM, NNK_MAX_DIM);
    if (!valid) return false;
  }
  return true;
}
