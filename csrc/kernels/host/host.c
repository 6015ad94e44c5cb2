#include <math.h>

#include "base/limits.h"
#include "kernels/host/kinds.h"

static const nnk_host_kernel *const KERNELS[NNK_HOST_KIND_COUNT] = {
    [NNK_HOST_INTEGER] = &nnk_host_integer,
    [NNK_HOST_BITWISE] = &nnk_host_bitwise,
    [NNK_HOST_CAST] = &nnk_host_cast,
    [NNK_HOST_REDUCE] = &nnk_host_reduce,
    [NNK_HOST_MATMUL] = &nnk_host_matmul,
    [NNK_HOST_GATHER] = &nnk_host_gather,
    [NNK_HOST_GATHER_ELEMENTS] = &nnk_host_gather_elements,
    [NNK_HOST_SCATTER] = &nnk_host_scatter,
    [NNK_HOST_SCAN] = &nnk_host_scan,
    [NNK_HOST_TOP_INDICES] = &nnk_host_top_indices,
    [NNK_HOST_SUPPRESS] = &nnk_host_suppress,
    [NNK_HOST_SAMPLE] = &nnk_host_sample,
};

// Empty axes count as 1, so that no product of some of the sizes can overflow.
static bool within_limits(const nnk_dense *x) {
  if (!nnk_dtype_size(x->dtype) || x->rank < 0 || x->rank > NNK_MAX_RANK) return false;
  int64_t extent = 1;
  for (int axis = 0; axis < x->rank; axis++) {
    if (x->shape[axis] < 0 || x->shape[axis] > NNK_MAX_DIM) return false;
    extent = nnk_saturating_mul(extent, nnk_max(x->shape[axis], 1));
  }
  return extent <= NNK_MAX_ELEMENTS;
}

bool nnk_host_valid(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                    const nnk_dense *out) {
  if (call->kind < 0 || call->kind >= NNK_HOST_KIND_COUNT) return false;
  const nnk_host_kernel *kernel = KERNELS[call->kind];
  if (input_count < kernel->min_inputs || input_count > kernel->max_inputs) return false;
  for (int i = 0; i < input_count; i++)
    if (!within_limits(&inputs[i])) return false;
  return within_limits(out) &&
         kernel->valid(&(nnk_host_args){call->parameters, inputs, input_count, out, NULL});
}

bool nnk_host_divides(const nnk_host_call *call) {
  bool has_one_a_line = call->kind == NNK_HOST_TOP_INDICES && call->parameters[1] == 1;
  return KERNELS[call->kind]->divides || has_one_a_line;
}

nnk_status nnk_host_run_part(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                             const nnk_dense *out, nnk_span part, nnk_isa isa, nnk_diag *diag) {
  if (nnk_length(part) <= 0) return NNK_OK;
  return KERNELS[call->kind]->run(
      &(nnk_host_args){call->parameters, inputs, input_count, out, diag, part, isa});
}

nnk_status nnk_host_run(const nnk_host_call *call, const nnk_dense *inputs, int input_count,
                        const nnk_dense *out, nnk_diag *diag) {
  nnk_span all = {0, nnk_dense_elements(out)};
  return nnk_host_run_part(call, inputs, input_count, out, all, NNK_ISA_SCALAR, diag);
}

bool nnk_host_same_shape(const nnk_dense *x, const nnk_dense *y, int64_t except) {
  if (x->rank != y->rank) return false;
  for (int axis = 0; axis < x->rank; axis++)
    if (axis != except && x->shape[axis] != y->shape[axis]) return false;
  return true;
}

nnk_host_value nnk_host_load(const nnk_dense *x, int64_t index) {
  if (nnk_dtype_is_float(x->dtype))
    return (nnk_host_value){.real = nnk_get_real(x->data, x->dtype, index)};
  return (nnk_host_value){.whole = nnk_get_integer(x->data, x->dtype, index)};
}

void nnk_host_store(const nnk_dense *x, int64_t index, nnk_host_value value) {
  if (nnk_dtype_is_float(x->dtype))
    nnk_set_real(x->data, x->dtype, index, value.real);
  else
    nnk_set_integer(x->data, x->dtype, index, value.whole);
}

nnk_host_value nnk_host_combine(nnk_combine how, nnk_dtype dtype, nnk_host_value a,
                                nnk_host_value b) {
  bool real = nnk_dtype_is_float(dtype);
  switch (how) {
    case NNK_COMBINE_ADD:
      if (real) return (nnk_host_value){.real = a.real + b.real};
      return (nnk_host_value){.whole = (int64_t)((uint64_t)a.whole + (uint64_t)b.whole)};
    case NNK_COMBINE_MUL:
      if (real) return (nnk_host_value){.real = a.real * b.real};
      return (nnk_host_value){.whole = (int64_t)((uint64_t)a.whole * (uint64_t)b.whole)};
    case NNK_COMBINE_MAX:
      if (real) return isnan(b.real) || a.real < b.real ? b : a;
      return nnk_host_less(dtype, a.whole, b.whole) ? b : a;
    case NNK_COMBINE_MIN:
      if (real) return isnan(b.real) || b.real < a.real ? b : a;
      return nnk_host_less(dtype, b.whole, a.whole) ? b : a;
    default:
      return b;
  }
}

nnk_host_value nnk_host_identity(nnk_combine how, nnk_dtype dtype) {
  bool extreme = how == NNK_COMBINE_MAX || how == NNK_COMBINE_MIN;
  if (nnk_dtype_is_float(dtype)) {
    if (!extreme) return (nnk_host_value){.real = how == NNK_COMBINE_MUL};
    return (nnk_host_value){.real = how == NNK_COMBINE_MAX ? -INFINITY : INFINITY};
  }
  if (!extreme) return (nnk_host_value){.whole = how == NNK_COMBINE_MUL};
  bool is_signed = !nnk_dtype_is_unsigned(dtype) && dtype != NNK_BOOL;
  uint64_t most = UINT64_MAX >> (64 - 8 * nnk_dtype_size(dtype) + is_signed);
  uint64_t least = is_signed ? ~most : 0;
  return (nnk_host_value){.whole = (int64_t)(how == NNK_COMBINE_MAX ? least : most)};
}
