// Gathers, scatters, scans and sorts.
#include "onnx/write/writer.h"

static int64_t parameter(const nnk_writer *w, int i) { return w->node->attrs.host.parameters[i]; }

static nnk_out_value *along_axis(nnk_writer *w, nnk_out_value *latest) {
  nnk_out_int(w, "axis", parameter(w, 0));
  return latest;
}

nnk_out_value *nnk_write_gather(nnk_writer *w) {
  return along_axis(w, NNK_OUT(w, "Gather", nnk_out_input(w, 0), nnk_out_input(w, 1)));
}

// The values that a TopK gives beside these indices, or NULL.
static nnk_out_value *top_values(const nnk_writer *w) {
  const nnk_node *indices = w->node->inputs[1];
  const nnk_out_op *top = nnk_out_input(w, 1)->producer;
  bool matches = nnk_is(indices, top_indices) && top && top->result_count == 2 &&
                 top->inputs[0] == nnk_out_input(w, 0) &&
                 indices->attrs.host.parameters[0] == parameter(w, 0);
  return matches ? top->results[0] : NULL;
}

nnk_out_value *nnk_write_gather_elements(nnk_writer *w) {
  nnk_out_value *values = top_values(w);
  if (values) return w->is_handoff ? NNK_OUT(w, "Identity", values) : values;
  return along_axis(w, NNK_OUT(w, "GatherElements", nnk_out_input(w, 0), nnk_out_input(w, 1)));
}

// Indices with one column, which the scatter's own repeat, or else the scatter's own.
static const nnk_node *row_numbers(const nnk_node *scatter) {
  const nnk_node *indices = scatter->inputs[1];
  return nnk_is(indices, expand) ? indices->inputs[0] : indices;
}

bool nnk_onnx_scatters_rows(const nnk_node *scatter) {
  const int64_t *parameters = scatter->attrs.host.parameters;
  if (scatter->shape.rank != 2 || parameters[0] != 0 || parameters[1] != NNK_COMBINE_REPLACE)
    return false;
  const nnk_shape *indices = &scatter->inputs[1]->shape;
  return indices->dims[1] == scatter->shape.dims[1] &&
         nnk_shape_equal(indices, &scatter->inputs[2]->shape) &&
         nnk_shape_equal(&row_numbers(scatter)->shape, &(nnk_shape){2, {indices->dims[0], 1}});
}

static nnk_out_value *replace_rows(nnk_writer *w) {
  nnk_out_value *rows = nnk_out_cast(w, w->values[row_numbers(w->node)->id], NNK_I64);
  return NNK_OUT(w, "ScatterND", nnk_out_input(w, 0), rows, nnk_out_input(w, 2));
}

nnk_out_value *nnk_write_scatter(nnk_writer *w) {
  static const char *const REDUCTIONS[] = {[NNK_COMBINE_ADD] = "add", "mul", "max", "min"};
  int64_t combine = parameter(w, 1);
  if (nnk_onnx_scatters_rows(w->node)) return replace_rows(w);
  nnk_out_value *y =
      NNK_OUT(w, "ScatterElements", nnk_out_input(w, 0), nnk_out_input(w, 1), nnk_out_input(w, 2));
  if (combine != NNK_COMBINE_REPLACE) {
    nnk_out_need(w, combine >= NNK_COMBINE_MAX ? 18 : 16, "a scatter that combines");
    nnk_out_string(w, "reduction", REDUCTIONS[combine]);
  }
  return along_axis(w, y);
}

// Moves the values `distance` places along the scan, with ones coming in behind them.
static nnk_out_value *shifted(nnk_writer *w, nnk_out_value *x, int64_t distance) {
  int rank = w->node->shape.rank;
  nnk_dim pads[2][2 * NNK_MAX_RANK] = {{0}};
  int64_t front = parameter(w, 0), back = rank + front;
  pads[0][parameter(w, 3) ? back : front] = distance;
  pads[1][parameter(w, 3) ? front : back] = -distance;
  return nnk_out_padded(w, nnk_out_padded(w, x, pads[0], rank, 1), pads[1], rank, 0);
}

nnk_out_value *nnk_write_scan(nnk_writer *w) {
  nnk_out_value *y = nnk_out_widened(w, nnk_out_input(w, 0));
  nnk_dim size = w->node->shape.dims[parameter(w, 0)];
  if (parameter(w, 1) == NNK_COMBINE_ADD) {
    y = NNK_OUT(w, "CumSum", y, nnk_out_scalar(w, NNK_I64, (double)parameter(w, 0)));
    nnk_out_int(w, "exclusive", parameter(w, 2) != 0);
    nnk_out_int(w, "reverse", parameter(w, 3) != 0);
  } else if (parameter(w, 1) == NNK_COMBINE_MUL && !nnk_is_symbolic(size)) {
    if (parameter(w, 2)) y = shifted(w, y, 1);
    for (int64_t span = 1; span < size; span *= 2) y = NNK_OUT(w, "Mul", y, shifted(w, y, span));
  } else {
    return nnk_out_refuse(w, "a running extreme, or a running product of dynamic length,");
  }
  return nnk_out_cast(w, y, w->node->dtype);
}

nnk_out_value *nnk_write_top_indices(nnk_writer *w) {
  nnk_out_value *x = nnk_out_widened(w, nnk_out_input(w, 0));
  int64_t k = parameter(w, 1);
  bool largest = parameter(w, 2), last = parameter(w, 3);
  if (k == 1) {
    nnk_out_value *best = along_axis(w, NNK_OUT(w, largest ? "ArgMax" : "ArgMin", x));
    nnk_out_int(w, "keepdims", 1);
    if (last) nnk_out_int(w, "select_last_index", 1);
    return best;
  }
  if (last) return nnk_out_refuse(w, "a top-k whose ties go to the last");
  nnk_out_value *best = along_axis(w, NNK_OUT(w, "TopK", x, nnk_out_sizes(w, &k, 1)));
  nnk_out_int(w, "largest", largest);
  nnk_out_value **values_and_indices = nnk_out_results(w, best, 2);
  return values_and_indices ? values_and_indices[1] : best;
}
