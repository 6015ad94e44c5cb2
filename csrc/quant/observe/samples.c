// The calibration samples, in an order that their contents fix. Sums of floats and the choice of
// trial samples are then the same however the caller listed them.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "kernels/rows/rows.h"
#include "quant/quantizer.h"

static bool is_finite(const nnk_node *input, const void *values) {
  int64_t count = nnk_dtype_is_float(input->dtype) ? nnk_shape_elements(&input->shape) : 0;
  if (input->dtype == NNK_F32) return nnk_rows_for(NNK_ISA_SCALAR)->all_finite(values, count);
  for (int64_t i = 0; i < count; i++) {
    if (!isfinite(nnk_get_real(values, input->dtype, i))) return false;
  }
  return true;
}

static nnk_status add_sample(nnk_quantizer *q, int64_t index) {
  nnk_sample sample = {.index = index};
  for (int64_t i = 0; i < q->graph->inputs.count; i++) {
    const nnk_port *port = &q->graph->inputs.items[i];
    if (!is_finite(port->node, q->inputs[i])) {
      return nnk_fail_named(q->diag, port->name, NNK_BAD_INPUT,
                            "calibration sample %lld has NaN or Inf in input '%s'; leave it out",
                            (long long)index, port->name);
    }
    sample.hash = nnk_hash_bytes(sample.hash, q->inputs[i], nnk_node_bytes(port->node));
  }
  return NNK_PUSH(&q->arena, &q->samples, sample) ? NNK_OK : nnk_out_of_memory(q->diag);
}

static int by_falling_extent(const void *a, const void *b) {
  const nnk_sample *x = a, *y = b;
  if (x->extent != y->extent) return x->extent < y->extent ? 1 : -1;
  if (x->hash != y->hash) return x->hash > y->hash ? 1 : -1;
  return x->index > y->index ? 1 : -1;
}

void nnk_sort_samples(nnk_quantizer *q) {
  qsort(q->samples.items, (size_t)q->samples.count, sizeof(nnk_sample), by_falling_extent);
}

nnk_status nnk_list_samples(nnk_quantizer *q) {
  for (int64_t index = 0;; index++) {
    bool found = false;
    NNK_TRY(nnk_progress(q->env, "reading samples", index, q->options.samples.count, q->diag));
    NNK_TRY(nnk_read_sample(q->graph, &q->options.samples, index, q->inputs, &found, q->diag));
    if (!found) break;
    NNK_TRY(add_sample(q, index));
  }
  nnk_sort_samples(q);
  return NNK_OK;
}

nnk_status nnk_take_sample(nnk_quantizer *q, const nnk_sample *sample) {
  return nnk_read_sample(q->graph, &q->options.samples, sample->index, q->inputs, NULL, q->diag);
}
