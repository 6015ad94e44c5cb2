// Reading and writing at computed positions.
#include <string.h>

#include "kernels/host/kinds.h"

static bool indexing_valid(const nnk_host_job *job) {
  const nnk_dense *x = job->inputs, *indices = x + 1;
  return nnk_host_has_axis(x, job->parameters[0]) && job->out->dtype == x->dtype &&
         (indices->dtype == NNK_I32 || indices->dtype == NNK_I64);
}

// Entry `at` of the indices, counted from the start of the axis.
static inline nnk_status read_index(const nnk_host_job *job, int64_t at, int64_t *position) {
  const nnk_dense *indices = &job->inputs[1];
  int64_t axis = job->parameters[0], size = job->inputs->shape[axis];
  int64_t index = nnk_get_integer(indices->data, indices->dtype, at);
  if (index < -size || index >= size)
    return nnk_fail(job->diag, NNK_BAD_INPUT,
                    "index %lld is out of range for axis %lld, whose size is %lld",
                    (long long)index, (long long)axis, (long long)size);
  *position = index < 0 ? index + size : index;
  return NNK_OK;
}

static inline void copy_block(void *to, int64_t to_index, const void *from, int64_t from_index,
                              size_t bytes) {
  char *target = (char *)to + (size_t)to_index * bytes;
  const char *source = (const char *)from + (size_t)from_index * bytes;
  if (bytes == sizeof(float))  // the usual single element, without a call
    memcpy(target, source, sizeof(float));
  else
    memcpy(target, source, bytes);
}

static bool gather_valid(const nnk_host_job *job) {
  if (!indexing_valid(job)) return false;
  nnk_lanes lanes = nnk_lanes_of(job->inputs, job->parameters[0]);
  return nnk_dense_elements(job->out) ==
         nnk_saturating_mul(lanes.outer * lanes.inner, nnk_dense_elements(&job->inputs[1]));
}

static nnk_status run_gather(const nnk_host_job *job) {
  const nnk_dense *x = job->inputs;
  nnk_lanes lanes = nnk_lanes_of(x, job->parameters[0]);
  int64_t count = nnk_dense_elements(&job->inputs[1]), position = 0;
  size_t bytes = (size_t)lanes.inner * nnk_dtype_size(x->dtype);
  for (int64_t outer = 0; outer < lanes.outer; outer++)
    for (int64_t i = 0; i < count; i++) {
      NNK_TRY(read_index(job, i, &position));
      copy_block(job->out->data, outer * count + i, x->data, outer * lanes.size + position, bytes);
    }
  return NNK_OK;
}

const nnk_host_kernel nnk_host_gather = {2, 2, gather_valid, run_gather};

static bool elements_valid(const nnk_host_job *job) {
  const nnk_dense *x = job->inputs, *indices = x + 1;
  if (!indexing_valid(job) || indices->rank != x->rank) return false;
  for (int axis = 0; axis < x->rank; axis++)
    if (axis != job->parameters[0] && indices->shape[axis] > x->shape[axis]) return false;
  return true;
}

// Walks the indices; at[0] is the element of x that an index of 0 would choose.
static nnk_host_walk walk_indices(const nnk_host_job *job) {
  nnk_host_walk walk = nnk_walk_make(&job->inputs[1], job->inputs, 1);
  walk.strides[0][job->parameters[0]] = 0;
  return walk;
}

static bool gather_elements_valid(const nnk_host_job *job) {
  return elements_valid(job) && nnk_host_same_shape(&job->inputs[1], job->out, -1);
}

static nnk_status run_gather_elements(const nnk_host_job *job) {
  const nnk_dense *x = job->inputs;
  int64_t stride = nnk_lanes_of(x, job->parameters[0]).inner, index = 0, position = 0;
  size_t bytes = nnk_dtype_size(x->dtype);
  nnk_host_walk walk = walk_indices(job);
  do {
    NNK_TRY(read_index(job, index, &position));
    copy_block(job->out->data, index++, x->data, walk.at[0] + position * stride, bytes);
  } while (nnk_walk_next(&walk));
  return NNK_OK;
}

const nnk_host_kernel nnk_host_gather_elements = {2, 2, gather_elements_valid, run_gather_elements};

static bool scatter_valid(const nnk_host_job *job) {
  const nnk_dense *x = job->inputs, *updates = x + 2;
  return elements_valid(job) && job->parameters[1] >= 0 && job->parameters[1] <= NNK_COMBINE_MIN &&
         updates->dtype == x->dtype && nnk_host_same_shape(&job->inputs[1], updates, -1) &&
         nnk_host_same_shape(x, job->out, -1);
}

static nnk_status run_scatter(const nnk_host_job *job) {
  const nnk_dense *x = job->inputs, *updates = x + 2, *out = job->out;
  nnk_combine how = (nnk_combine)job->parameters[1];
  memmove(out->data, x->data, (size_t)nnk_dense_elements(x) * nnk_dtype_size(x->dtype));
  int64_t stride = nnk_lanes_of(x, job->parameters[0]).inner, position = 0;
  int64_t count = nnk_dense_elements(updates);
  nnk_host_walk walk = walk_indices(job);
  for (int64_t i = 0; i < count; i++, nnk_walk_next(&walk)) {
    NNK_TRY(read_index(job, i, &position));
    int64_t at = walk.at[0] + position * stride;
    nnk_host_value old = nnk_host_load(out, at);
    nnk_host_store(out, at, nnk_host_combine(how, x->dtype, old, nnk_host_load(updates, i)));
  }
  return NNK_OK;
}

const nnk_host_kernel nnk_host_scatter = {3, 3, scatter_valid, run_scatter};
