#include "kernels/scalar/scalar.h"

#define PIXELS 4
#define VECTORS 2
#define WORD_DEPTH 1
#define WORD_CYCLES 0.5
#define PORTABLE_WORDS

#include "kernels/conv/templates/all.h"
