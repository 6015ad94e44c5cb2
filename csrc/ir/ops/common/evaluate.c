#include <string.h>

#include "ir/ops/common.h"
#include "kernels/copy.h"

void nnk_repeat_element(void *to, const void *element, nnk_dtype dtype, int64_t count) {
  size_t done = nnk_dtype_size(dtype), bytes = done * (size_t)count;
  if (!count) return;
  memcpy(to, element, done);
  for (; done < bytes; done *= 2)
    memcpy((char *)to + done, to, done < bytes - done ? done : bytes - done);
}

nnk_copy_side nnk_side_of(const nnk_dense *x) {
  nnk_copy_side view = {x->data, 0, {0}};
  for (int axis = 0; axis < x->rank; axis++)
    view.strides[axis] = nnk_dense_span(x, axis + 1, x->rank);
  return view;
}

void nnk_copy_box(const nnk_dense *box, nnk_copy_side to, nnk_copy_side from) {
  if (!nnk_dense_elements(box)) return;
  ptrdiff_t size = (ptrdiff_t)nnk_dtype_size(box->dtype);
  nnk_copy copy = {(char *)to.data + to.offset * size, (char *)from.data + from.offset * size,
                   nnk_plain_format(box->dtype), nnk_plain_format(box->dtype),
                   .axis_count = box->rank};
  for (int axis = 0; axis < box->rank; axis++)
    copy.axes[axis] =
        (nnk_copy_axis){box->shape[axis], to.strides[axis] * size, from.strides[axis] * size};
  nnk_copy_run(&copy, NNK_ISA_SCALAR);
}

bool nnk_always(const nnk_node *node) {
  (void)node;
  return true;
}

bool nnk_stored_host_call(const nnk_node *node, nnk_host_call *call) {
  *call = node->attrs.host;
  return true;
}

nnk_status nnk_evaluate_on_host(const nnk_evaluation *e) {
  nnk_host_call call = {0};
  e->node->op->host_call(e->node, &call);
  return nnk_host_run(&call, e->inputs, e->node->input_count, e->out, e->diag);
}
