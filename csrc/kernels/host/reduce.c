// Reductions, scans and integer matrix products. Floats accumulate in double.
#include "kernels/reduce.h"
#include "kernels/host/kinds.h"

static bool reduce_valid(const nnk_host_args *args) {
  const nnk_dense *x = args->inputs;
  int64_t kind = args->parameters[0], axes = args->parameters[1];
  if (kind < 0 || kind > NNK_REDUCE_PRODUCT || axes < 0 || axes >> x->rank) return false;
  if (kind == NNK_REDUCE_VARIANCE && !nnk_dtype_is_float(x->dtype)) return false;
  nnk_host_walk kept, reduced;
  nnk_walk_groups(x, axes, &kept, &reduced);
  return args->out->dtype == x->dtype && nnk_dense_elements(args->out) == nnk_walk_length(&kept);
}

static nnk_combine combine_of(nnk_reduce_kind kind) {
  switch (kind) {
    case NNK_REDUCE_MAX:
      return NNK_COMBINE_MAX;
    case NNK_REDUCE_MIN:
      return NNK_COMBINE_MIN;
    case NNK_REDUCE_PRODUCT:
      return NNK_COMBINE_MUL;
    default:
      return NNK_COMBINE_ADD;
  }
}

static nnk_host_value reduce_group(const nnk_dense *x, nnk_reduce_kind kind, int64_t start,
                                   nnk_host_walk *group) {
  int64_t count = nnk_walk_length(group);
  nnk_combine how = combine_of(kind);
  nnk_host_value total = nnk_host_identity(how, x->dtype);
  for (int64_t i = 0; i < count; i++, nnk_walk_next(group))
    total = nnk_host_combine(how, x->dtype, total, nnk_host_load(x, start + group->at[0]));
  if (kind != NNK_REDUCE_MEAN && kind != NNK_REDUCE_VARIANCE) return total;
  if (x->dtype == NNK_U64)
    return (nnk_host_value){.whole =
                                (int64_t)((uint64_t)total.whole / (uint64_t)nnk_max(count, 1))};
  if (!nnk_dtype_is_float(x->dtype))
    return (nnk_host_value){.whole = total.whole / nnk_max(count, 1)};
  double mean = total.real / (double)count, squares = 0;
  if (kind == NNK_REDUCE_MEAN) return (nnk_host_value){.real = mean};
  for (int64_t i = 0; i < count; i++, nnk_walk_next(group)) {
    double distance = nnk_host_load(x, start + group->at[0]).real - mean;
    squares += distance * distance;
  }
  return (nnk_host_value){.real = squares / (double)count};
}

static nnk_status run_reduce(const nnk_host_args *args) {
  nnk_reduce_kind kind = (nnk_reduce_kind)args->parameters[0];
  nnk_host_walk kept, reduced;
  nnk_walk_groups(args->inputs, args->parameters[1], &kept, &reduced);
  int64_t index = 0;
  do {
    nnk_host_store(args->out, index++, reduce_group(args->inputs, kind, kept.at[0], &reduced));
  } while (nnk_walk_next(&kept));
  return NNK_OK;
}

const nnk_host_kernel nnk_host_reduce = {1, 1, reduce_valid, run_reduce};

static bool scan_valid(const nnk_host_args *args) {
  const nnk_dense *x = args->inputs;
  return nnk_host_has_axis(x, args->parameters[0]) && args->parameters[1] >= NNK_COMBINE_ADD &&
         args->parameters[1] <= NNK_COMBINE_MIN && args->out->dtype == x->dtype &&
         nnk_host_same_shape(x, args->out, -1);
}

static nnk_status run_scan(const nnk_host_args *args) {
  const nnk_dense *x = args->inputs;
  nnk_around dims = nnk_around_axis(x, args->parameters[0]);
  nnk_combine how = (nnk_combine)args->parameters[1];
  bool exclusive = args->parameters[2], reverse = args->parameters[3];
  for (int64_t outer = 0; outer < dims.outer; outer++)
    for (int64_t inner = 0; inner < dims.inner; inner++) {
      nnk_host_value total = nnk_host_identity(how, x->dtype);
      for (int64_t i = 0; i < dims.size; i++) {
        int64_t at = (outer * dims.size + (reverse ? dims.size - 1 - i : i)) * dims.inner + inner;
        nnk_host_value before = total;
        total = nnk_host_combine(how, x->dtype, total, nnk_host_load(x, at));
        nnk_host_store(args->out, at, exclusive ? before : total);
      }
    }
  return NNK_OK;
}

const nnk_host_kernel nnk_host_scan = {1, 1, scan_valid, run_scan};

static bool matmul_valid(const nnk_host_args *args) {
  const nnk_dense *a = args->inputs, *b = a + 1, *out = args->out;
  int rank = out->rank;
  if (rank < 2 || a->rank != rank || b->rank != rank || nnk_dtype_is_float(out->dtype))
    return false;
  for (int i = 0; i < args->input_count; i++)
    if (args->inputs[i].dtype != out->dtype) return false;
  for (int axis = 0; axis < rank - 2; axis++)
    for (const nnk_dense *x = a; x <= b; x++)
      if (x->shape[axis] != 1 && x->shape[axis] != out->shape[axis]) return false;
  int64_t columns = out->shape[rank - 1];
  if (args->input_count == 3 && nnk_dense_elements(&args->inputs[2]) != columns) return false;
  return a->shape[rank - 2] == out->shape[rank - 2] && a->shape[rank - 1] == b->shape[rank - 2] &&
         b->shape[rank - 1] == columns;
}

static nnk_status run_matmul(const nnk_host_args *args) {
  const nnk_dense *a = args->inputs, *b = a + 1, *out = args->out;
  int64_t rows = a->shape[a->rank - 2], depth = a->shape[a->rank - 1];
  int64_t columns = b->shape[b->rank - 1], index = 0;
  nnk_host_walk batch = nnk_walk_batches(args->inputs, out);
  do {
    for (int64_t m = 0; m < rows; m++)
      for (int64_t n = 0; n < columns; n++) {
        uint64_t sum = args->input_count == 3 ? (uint64_t)nnk_host_load(b + 1, n).whole : 0;
        for (int64_t k = 0; k < depth; k++)
          sum += (uint64_t)nnk_host_load(a, (batch.at[0] * rows + m) * depth + k).whole *
                 (uint64_t)nnk_host_load(b, (batch.at[1] * depth + k) * columns + n).whole;
        nnk_set_integer(out->data, out->dtype, index++, (int64_t)sum);
      }
  } while (nnk_walk_next(&batch));
  return NNK_OK;
}

const nnk_host_kernel nnk_host_matmul = {2, 3, matmul_valid, run_matmul};
