#include "kernels/scalar/scalar.h"

// The compiler vectorizes these with what every CPU of the architecture has: SSE2, or NEON.
#include "arrays/template.h"
