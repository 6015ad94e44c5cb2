// Attention and its rotary positions. Tensors are [batch, heads, tokens, features] throughout.
#include <math.h>

#include "onnx/ops/call.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };

// Splits [batch, tokens, heads * features]; a tensor with four axes is split already.
static nnk_node *split_heads(nnk_call *c, nnk_node *x, const char *attribute) {
  if (!nnk_require_rank(c, x, 3, 4, "an input")) return NULL;
  if (x->shape.rank == 4) return x;
  const nnk_dim *in = x->shape.dims;
  int64_t heads = nnk_attr_int(c, attribute, 0), width = nnk_static_size(c, in[2]);
  if (heads < 1 || width % heads)
    return nnk_invalid(c, "%s must divide the %lld features", attribute, (long long)width);
  return nnk_move_axis(c->b, nnk_reshape(c->b, x, NNK_SHAPE(in[0], in[1], heads, width / heads)), 2,
                       1);
}

// Gives the result as many axes as the first input.
static nnk_node *merge_heads(nnk_call *c, nnk_node *x) {
  if (!x || c->x->shape.rank == 4) return x;
  const nnk_dim *in = x->shape.dims;
  nnk_dim width = nnk_dim_apply(c->b, NNK_DIM_MUL, in[1], in[3]);
  return nnk_reshape(c->b, nnk_move_axis(c->b, x, 1, 2), NNK_SHAPE(in[0], in[2], width));
}

// The keys or the values, after any from the past, and with a head for each of the query's.
static nnk_node *memory(nnk_call *c, int input, nnk_dim heads) {
  nnk_builder *b = c->b;
  nnk_node *x = split_heads(c, nnk_operand_at(c, input), "kv_num_heads");
  nnk_node *past = nnk_operand_at(c, input + PAST_KEY - KEY);
  if (past) x = nnk_concat(b, (nnk_node *[]){past, x}, 2, 2);
  if (input < c->output_count) c->outputs[input] = (nnk_onnx_value){x, c->inputs[input].declared};
  if (!x || x->shape.dims[1] == heads) return x;
  const nnk_dim *in = x->shape.dims;
  int64_t own = nnk_static_size(c, in[1]);
  if (own < 1 || nnk_static_size(c, heads) % own)
    return nnk_invalid(c, "the heads of the keys and values must divide those of the query");
  x = nnk_expand(b, nnk_insert_axis(b, x, 2), NNK_SHAPE(in[0], own, heads / own, in[2], in[3]));
  return nnk_reshape(b, x, NNK_SHAPE(in[0], heads, in[2], in[3]));
}

// Adds 0 where `allowed`, and minus infinity elsewhere, to a bias that may be NULL.
static nnk_node *allow_only(nnk_builder *b, nnk_node *bias, nnk_node *allowed) {
  return nnk_affine(b, nnk_masked(b, allowed, nnk_real(b, 0), -INFINITY), NULL, bias);
}

static nnk_node *given_bias(nnk_call *c, nnk_dim keys) {
  nnk_node *mask = nnk_operand_at(c, MASK);
  if (!mask || !nnk_require_rank(c, mask, 1, 4, "attn_mask")) return NULL;
  nnk_pad_attrs pad = {.value = -INFINITY};
  int last = mask->shape.rank - 1;
  pad.end[last] = nnk_dim_apply(c->b, NNK_DIM_SUB, keys, mask->shape.dims[last]);
  mask = mask->dtype == NNK_BOOL ? allow_only(c->b, NULL, mask) : nnk_cast(c->b, mask, NNK_F32);
  return nnk_pad(c->b, mask, &pad);
}

// What is added to the scores: the mask, and the limits on which keys a query sees. NULL for none.
static nnk_node *attention_bias(nnk_call *c, nnk_dim queries, nnk_dim keys) {
  nnk_builder *b = c->b;
  nnk_node *bias = given_bias(c, keys), *valid = nnk_operand_at(c, VALID_KEYS);
  int64_t behind = nnk_attr_int(c, "left_window_size", -1);
  int64_t ahead = nnk_attr_int(c, "is_causal", 0) ? 0 : nnk_attr_int(c, "right_window_size", -1);
  if (!valid && behind < 0 && ahead < 0) return bias;
  nnk_node *key = nnk_iota(b, NNK_F32, nnk_static_size(c, keys), 3, 4);
  nnk_node *query = nnk_iota(b, NNK_F32, nnk_static_size(c, queries), 2, 4);
  const nnk_node *past = nnk_operand_at(c, PAST_KEY);
  if (past)
    query = nnk_binary_with(b, NNK_X_ADD, query, (double)nnk_static_size(c, past->shape.dims[2]));
  if (valid) {  // the queries are the last of the valid keys
    valid = nnk_along_axis(b, nnk_cast(b, valid, NNK_F32), 0, 4);
    bias = allow_only(b, bias, nnk_binary(b, NNK_X_LESS, key, valid));
    if (!past) query = nnk_plus(b, query, nnk_binary_with(b, NNK_X_SUB, valid, (double)queries));
  }
  if (ahead >= 0)
    bias = allow_only(
        b, bias, nnk_binary_with(b, NNK_X_LESS_EQUAL, nnk_minus(b, key, query), (double)ahead));
  if (behind >= 0)
    bias = allow_only(
        b, bias, nnk_binary_with(b, NNK_X_LESS_EQUAL, nnk_minus(b, query, key), (double)behind));
  return bias;
}

// A query that may see no key gets weights of 0.
static nnk_node *zero_blind_rows(nnk_builder *b, nnk_node *weights, nnk_node *bias) {
  if (!bias) return weights;
  nnk_node *best =
      nnk_reduction(b, bias, NNK_REDUCE_MAX, INT64_C(1) << (bias->shape.rank - 1), true);
  nnk_node *sees = nnk_binary(b, NNK_X_LESS, nnk_real(b, -INFINITY), best);
  nnk_node *all =
      nnk_materialize(b, nnk_reduction(b, nnk_flattened(b, best), NNK_REDUCE_MIN, 1, false));
  if (all && nnk_is_known(all) && nnk_real_at(all, 0) > -INFINITY) return weights;
  return nnk_masked(b, sees, weights, 0);
}

static nnk_node *attention(nnk_call *c) {
  enum { PRODUCT, CAPPED, BIASED, WEIGHTS, SCORE_FORMS };
  nnk_builder *b = c->b;
  nnk_node *query = split_heads(c, c->x, "q_num_heads"), *scores[SCORE_FORMS];
  if (!query) return NULL;
  const nnk_dim *size = query->shape.dims;
  nnk_node *keys = memory(c, KEY, size[1]), *values = memory(c, VALUE, size[1]);
  if (!keys) return NULL;
  double scale = nnk_attr_real(c, "scale", 1 / sqrt((double)nnk_static_size(c, size[3])));
  double cap = nnk_attr_real(c, "softcap", 0);
  query = nnk_scaled(b, query, scale);
  scores[PRODUCT] = scores[CAPPED] = nnk_matmul(b, query, nnk_move_axis(b, keys, 2, 3), NULL);
  if (cap > 0)
    scores[CAPPED] =
        nnk_scaled(b, nnk_unary(b, NNK_X_TANH, nnk_scaled(b, scores[PRODUCT], 1 / cap)), cap);
  nnk_node *bias = attention_bias(c, size[2], keys->shape.dims[2]);
  scores[BIASED] = nnk_affine(b, scores[CAPPED], NULL, bias);
  scores[WEIGHTS] = zero_blind_rows(b, nnk_softmax(b, scores[BIASED], 3, false), bias);
  int64_t shown = nnk_attr_int(c, "qk_matmul_output_mode", PRODUCT);
  if (shown < 0 || shown >= SCORE_FORMS)
    return nnk_invalid(c, "qk_matmul_output_mode must be 0 to 3");
  nnk_set_output(c, 3, scores[shown]);
  return merge_heads(c, nnk_matmul(b, scores[WEIGHTS], values, NULL));
}

// A cache of cosines or sines as [batch, 1, tokens, pairs].
static nnk_node *angles(nnk_call *c, int input, int64_t pairs) {
  nnk_node *cache = nnk_operand_at(c, input), *positions = nnk_operand_at(c, 3);
  if (positions) cache = nnk_gather(c->b, cache, positions, 0);
  if (!nnk_require_rank(c, cache, 3, 3, "the cache, at the positions,")) return NULL;
  return nnk_insert_axis(c->b, nnk_slice_axis(c->b, cache, 2, 0, pairs, 1), 1);
}

static nnk_node *rotary_embedding(nnk_call *c) {
  nnk_builder *b = c->b;
  nnk_node *x = split_heads(c, c->x, "num_heads");
  if (!x) return NULL;
  int64_t width = nnk_static_size(c, x->shape.dims[3]);
  int64_t turned = nnk_attr_int(c, "rotary_embedding_dim", 0);
  if (!turned) turned = width;
  if (turned < 0 || turned > width || turned % 2)
    return nnk_invalid(c, "rotary_embedding_dim must be even, and at most the size of a head");
  bool interleaved = nnk_attr_int(c, "interleaved", 0);
  int64_t pairs = turned / 2, step = interleaved ? 2 : 1;
  nnk_node *cosine = angles(c, 1, pairs), *sine = angles(c, 2, pairs);
  nnk_node *real = nnk_slice_axis(b, x, 3, 0, pairs, step);
  nnk_node *imaginary = nnk_slice_axis(b, x, 3, interleaved ? 1 : pairs, pairs, step);
  nnk_node *parts[2] = {nnk_times(b, real, cosine)};
  parts[0] = nnk_minus(b, parts[0], nnk_times(b, imaginary, sine));
  parts[1] = nnk_affine(b, real, sine, nnk_times(b, imaginary, cosine));
  nnk_shape shape = x->shape;
  shape.dims[3] = turned;
  parts[0] = nnk_reshape(b, nnk_stack(c, parts, 2, interleaved ? 4 : 3), &shape);
  if (turned < width) parts[1] = nnk_slice_axis(b, x, 3, turned, width - turned, 1);
  return merge_heads(c, nnk_concat(b, parts, turned < width ? 2 : 1, 3));
}

const nnk_operator nnk_attention_operators[] = {
    NNK_OPERATOR("Attention", 23, "float",
                 "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
                 "right_window_size scale softcap softmax_precision",
                 "matmul softmax map", "", 3, 7, attention),
    NNK_OPERATOR("RotaryEmbedding", 23, "float", "interleaved num_heads rotary_embedding_dim",
                 "map slice concat", "", 3, 4, rotary_embedding),
    {{0}},
};
