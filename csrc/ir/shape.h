// Shapes, whose sizes may be symbolic.
#pragma once

#include "base/arena.h"

// A number, or a handle to an expression over named sizes. Expressions are kept in a normal form
// and interned, so equal handles mean equal sizes.
typedef int64_t nnk_dim;

#define NNK_FIRST_SYMBOL (-(INT64_C(1) << 62))

static inline bool nnk_is_symbolic(nnk_dim dim) {
  return dim >= NNK_FIRST_SYMBOL && dim < NNK_FIRST_SYMBOL + INT32_MAX;
}

typedef struct nnk_shape {
  int rank;
  nnk_dim dims[NNK_MAX_RANK];
} nnk_shape;

typedef enum nnk_dim_op {
  NNK_DIM_NAME,
  NNK_DIM_ADD,
  NNK_DIM_SUB,
  NNK_DIM_MUL,
  NNK_DIM_FLOOR_DIV,
  NNK_DIM_MIN,
  NNK_DIM_MAX,
} nnk_dim_op;

typedef struct nnk_interval {
  int64_t least, most;
} nnk_interval;

typedef struct nnk_symbol {
  nnk_dim_op op;
  const char *name;
  nnk_dim a, b;  // numbers, or earlier symbols
  nnk_interval range;
} nnk_symbol;

typedef struct nnk_symbols {
  nnk_symbol *items;  // handle NNK_FIRST_SYMBOL + i is item i
  int64_t count, capacity;
  int32_t *slots;  // a hash table of item numbers plus one, with 2 * capacity slots
} nnk_symbols;

// NULL for a number, and for a handle that is not in the table.
const nnk_symbol *nnk_symbol_of(const nnk_symbols *symbols, nnk_dim dim);
// Finds or adds exactly this symbol, copying its name. Returns false when memory runs out.
bool nnk_symbols_intern(nnk_symbols *symbols, nnk_arena *arena, nnk_symbol symbol, nnk_dim *handle);
// Fills an empty table so that every handle means the same in both.
bool nnk_symbols_copy(nnk_symbols *to, nnk_arena *arena, const nnk_symbols *from);

bool nnk_shape_is_static(const nnk_shape *shape);
bool nnk_shape_equal(const nnk_shape *a, const nnk_shape *b);
int64_t nnk_shape_elements(const nnk_shape *shape);  // of a static shape; saturates

typedef struct nnk_shape_text {
  char text[256];
} nnk_shape_text;

// "[1,3,height,2*width]". `symbols` may be NULL, which prints symbolic sizes as "?".
nnk_shape_text nnk_shape_format(const nnk_symbols *symbols, const nnk_shape *shape);
nnk_shape_text nnk_dim_format(const nnk_symbols *symbols, nnk_dim dim);  // "2*width"
