#include "ir/shape.h"

#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "base/numbers.h"

bool nnk_shape_is_static(const nnk_shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (nnk_is_symbolic(shape->dims[axis])) return false;
  return true;
}

bool nnk_shape_equal(const nnk_shape *a, const nnk_shape *b) {
  if (a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->dims[axis] != b->dims[axis]) return false;
  return true;
}

int64_t nnk_shape_elements(const nnk_shape *shape) {
  int64_t elements = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    elements = nnk_saturating_mul(elements, shape->dims[axis]);
  return elements;
}

// ---- The table of symbols

const nnk_symbol *nnk_symbol_of(const nnk_symbols *symbols, nnk_dim dim) {
  if (!symbols || !nnk_is_symbolic(dim) || dim - NNK_FIRST_SYMBOL >= symbols->count) return NULL;
  return &symbols->items[dim - NNK_FIRST_SYMBOL];
}

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ hash >> 32;
}

static bool same_symbol(const nnk_symbol *x, const nnk_symbol *y) {
  if (x->op != y->op) return false;
  return x->op == NNK_DIM_NAME ? !strcmp(x->name, y->name) : x->a == y->a && x->b == y->b;
}

// The slot that holds `symbol`, or the empty one where it belongs.
static int32_t *find_slot(const nnk_symbols *symbols, const nnk_symbol *symbol) {
  uint64_t hash = symbol->op, mask = 2 * (uint64_t)symbols->capacity - 1;
  if (symbol->op == NNK_DIM_NAME)
    for (const char *c = symbol->name; *c; c++) hash = mix(hash, (unsigned char)*c);
  else
    hash = mix(mix(mix(0, hash), (uint64_t)symbol->a), (uint64_t)symbol->b);
  for (;; hash++) {
    int32_t *slot = &symbols->slots[hash & mask];
    if (!*slot || same_symbol(&symbols->items[*slot - 1], symbol)) return slot;
  }
}

static bool grow(nnk_symbols *symbols, nnk_arena *arena) {
  nnk_symbols grown = {.count = symbols->count, .capacity = nnk_max(2 * symbols->capacity, 16)};
  if (grown.capacity > INT32_MAX / 2) return false;
  grown.items = NNK_NEW(arena, nnk_symbol, grown.capacity);
  grown.slots = NNK_NEW(arena, int32_t, 2 * grown.capacity);
  if (!grown.items || !grown.slots) return false;
  for (int32_t i = 0; i < grown.count; i++) {
    grown.items[i] = symbols->items[i];
    *find_slot(&grown, &grown.items[i]) = i + 1;
  }
  *symbols = grown;
  return true;
}

static nnk_interval range_of(const nnk_symbols *symbols, nnk_dim dim) {
  const nnk_symbol *symbol = nnk_symbol_of(symbols, dim);
  return symbol ? symbol->range : (nnk_interval){dim, dim};
}

// An end of int64_t stands for no bound, so it absorbs whatever is added to it.
static nnk_interval add_ranges(nnk_interval a, nnk_interval b) {
  bool no_least = a.least == INT64_MIN || b.least == INT64_MIN;
  bool no_most = a.most == INT64_MAX || b.most == INT64_MAX;
  return (nnk_interval){no_least ? INT64_MIN : nnk_saturating_add(a.least, b.least),
                        no_most ? INT64_MAX : nnk_saturating_add(a.most, b.most)};
}

static nnk_interval multiply_ranges(nnk_interval a, nnk_interval b) {
  nnk_interval range = {INT64_MAX, INT64_MIN};
  for (int corner = 0; corner < 4; corner++) {
    int64_t product =
        nnk_saturating_mul(corner & 1 ? a.least : a.most, corner & 2 ? b.least : b.most);
    range = (nnk_interval){nnk_min(range.least, product), nnk_max(range.most, product)};
  }
  return range;
}

static nnk_interval derive_range(const nnk_symbols *symbols, const nnk_symbol *symbol) {
  nnk_interval a = range_of(symbols, symbol->a), b = range_of(symbols, symbol->b);
  switch (symbol->op) {
    case NNK_DIM_NAME:
      return (nnk_interval){0, NNK_MAX_DIM};
    case NNK_DIM_ADD:
      return add_ranges(a, b);
    case NNK_DIM_SUB:
      return add_ranges(a, multiply_ranges(b, (nnk_interval){-1, -1}));
    case NNK_DIM_MUL:
      return multiply_ranges(a, b);
    case NNK_DIM_MIN:
      return (nnk_interval){nnk_min(a.least, b.least), nnk_min(a.most, b.most)};
    case NNK_DIM_MAX:
      return (nnk_interval){nnk_max(a.least, b.least), nnk_max(a.most, b.most)};
    default:
      if (b.least < 0) return (nnk_interval){INT64_MIN, INT64_MAX};
      return (nnk_interval){nnk_min(a.least, 0), nnk_max(a.most, 0)};
  }
}

bool nnk_symbols_intern(nnk_symbols *symbols, nnk_arena *arena, nnk_symbol symbol,
                        nnk_dim *handle) {
  if (symbols->count == symbols->capacity && !grow(symbols, arena)) return false;
  int32_t *slot = find_slot(symbols, &symbol);
  if (!*slot) {
    if (symbol.op == NNK_DIM_NAME) {
      symbol.name = nnk_arena_string(arena, symbol.name, strlen(symbol.name));
      if (!symbol.name) return false;
    }
    symbol.range = derive_range(symbols, &symbol);
    symbols->items[symbols->count++] = symbol;
    *slot = (int32_t)symbols->count;
  }
  *handle = NNK_FIRST_SYMBOL + *slot - 1;
  return true;
}

bool nnk_symbols_copy(nnk_symbols *to, nnk_arena *arena, const nnk_symbols *from) {
  nnk_dim handle = 0;
  for (int64_t i = 0; i < from->count; i++)
    if (!nnk_symbols_intern(to, arena, from->items[i], &handle)) return false;
  return true;
}

// ---- Text

enum { DEEPEST_TEXT = 32 };
typedef enum binding { IN_SUM, IN_PRODUCT, IN_DIVISOR } binding;

static bool is_full(const nnk_shape_text *out) { return out->text[sizeof out->text - 2]; }

static void append(nnk_shape_text *out, const char *text) {
  size_t length = strlen(out->text);
  snprintf(out->text + length, sizeof out->text - length, "%s", text);
}

static void append_number(nnk_shape_text *out, int64_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%lld", (long long)number);
  append(out, digits);
}

static bool starts_negative(const nnk_symbols *symbols, nnk_dim dim) {
  const nnk_symbol *symbol = nnk_symbol_of(symbols, dim);
  if (symbol && symbol->op == NNK_DIM_MUL) dim = symbol->a;
  return !nnk_is_symbolic(dim) && dim < 0;
}

// NOLINTNEXTLINE(misc-no-recursion): at most DEEPEST_TEXT deep
static void append_dim(nnk_shape_text *out, const nnk_symbols *symbols, nnk_dim dim, binding place,
                       int depth) {
  const nnk_symbol *s = nnk_symbol_of(symbols, dim);
  if (!nnk_is_symbolic(dim)) {
    append_number(out, dim);
  } else if (!s || depth == DEEPEST_TEXT || is_full(out)) {
    append(out, "?");
  } else if (s->op == NNK_DIM_NAME) {
    append(out, s->name);
  } else {
    static const struct {
      const char *open, *between;
      binding bare_up_to, left, right;
    } FORMS[] = {
        [NNK_DIM_ADD] = {"", "+", IN_SUM, IN_SUM, IN_SUM},
        [NNK_DIM_SUB] = {"", "-", IN_SUM, IN_SUM, IN_PRODUCT},
        [NNK_DIM_MUL] = {"", "*", IN_PRODUCT, IN_PRODUCT, IN_PRODUCT},
        [NNK_DIM_FLOOR_DIV] = {"", "//", IN_SUM, IN_PRODUCT, IN_DIVISOR},
        [NNK_DIM_MIN] = {"min(", ",", IN_DIVISOR, IN_SUM, IN_SUM},
        [NNK_DIM_MAX] = {"max(", ",", IN_DIVISOR, IN_SUM, IN_SUM},
    };
    bool bracketed = place > FORMS[s->op].bare_up_to;
    append(out, bracketed ? "(" : FORMS[s->op].open);
    if (s->op == NNK_DIM_MUL && s->a == -1) {
      append(out, "-");
    } else {
      append_dim(out, symbols, s->a, FORMS[s->op].left, depth + 1);
      if (s->op != NNK_DIM_ADD || !starts_negative(symbols, s->b))
        append(out, FORMS[s->op].between);
    }
    append_dim(out, symbols, s->b, FORMS[s->op].right, depth + 1);
    if (bracketed || s->op >= NNK_DIM_MIN) append(out, ")");
  }
}

nnk_shape_text nnk_dim_format(const nnk_symbols *symbols, nnk_dim dim) {
  nnk_shape_text out = {{0}};
  append_dim(&out, symbols, dim, IN_SUM, 0);
  return out;
}

nnk_shape_text nnk_shape_format(const nnk_symbols *symbols, const nnk_shape *shape) {
  nnk_shape_text out = {"["};
  for (int axis = 0; axis < shape->rank && axis < NNK_MAX_RANK; axis++) {
    if (axis) append(&out, ",");
    append_dim(&out, symbols, shape->dims[axis], IN_SUM, 0);
  }
  append(&out, "]");
  return out;
}
