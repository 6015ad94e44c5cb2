#include "kernels/scalar/scalar.h"

#include "kernels/rows/template.h"
