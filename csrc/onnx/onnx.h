// Reading and writing ONNX, for the folders above. The two halves know nothing of each other.
#pragma once

#include "onnx/export.h"
#include "onnx/import.h"
