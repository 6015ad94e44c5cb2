#include <math.h>

#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  const nnk_normalize_attrs *normalize = &node->attrs.normalize;
  NNK_TRY(nnk_expect_dtype(node, 0, NNK_F32, diag));
  if (!isfinite(normalize->epsilon))
    return nnk_bad_node(diag, node, "epsilon is %g", normalize->epsilon);
  nnk_infer_like_input(node);
  return nnk_expect_axes(node, normalize->axes, diag);
}

static void normalize_group(const nnk_normalize_attrs *normalize, const float *x, float *out,
                            nnk_host_walk *group) {
  int64_t count = nnk_walk_length(group);
  double mean = 0, variance = 0;
  for (int64_t i = 0; normalize->centred && i < count; i++, nnk_walk_next(group))
    mean += x[group->at[0]];
  mean /= (double)count;
  for (int64_t i = 0; i < count; i++, nnk_walk_next(group))
    variance += (x[group->at[0]] - mean) * (x[group->at[0]] - mean);
  double deviation = sqrt(variance / (double)count + normalize->epsilon);
  for (int64_t i = 0; i < count; i++, nnk_walk_next(group))
    out[group->at[0]] = (float)((x[group->at[0]] - mean) / deviation);
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_host_walk kept, reduced;
  nnk_walk_groups(e->out, e->node->attrs.normalize.axes, &kept, &reduced);
  do {
    normalize_group(&e->node->attrs.normalize, (const float *)e->inputs->data + kept.at[0],
                    (float *)e->out->data + kept.at[0], &reduced);
  } while (nnk_walk_next(&kept));
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  (void)graph;
  const nnk_normalize_attrs *normalize = &node->attrs.normalize;
  nnk_print_axes(normalize->axes, text);
  nnk_bytes_printf(text, " epsilon=%g%s", normalize->epsilon,
                   normalize->centred ? "" : " uncentred");
}

const nnk_op nnk_op_normalize = {
    .name = "normalize",
    .engine = NNK_ENGINE_ELEMENTWISE,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .print = print,
};
