#include "kernels/x86/avx_vnni.h"

#if NNK_BUILD_X86
#include "kernels/x86/conv_256.h"

#define WORD_CYCLES 0.5
#define dot_words vi_dot_i16_i16
#define BYTE_CENTRE 0
#define dot_bytes vi_dot_u8_i8

#ifndef NNK_SIMDE
#include "kernels/x86/conv_tile.h"
#define TILE_WORDS(left, right) TILE_DOT("%{vex%} vpdpwssd", left, right)
#define TILE_BYTES(left, right) TILE_DOT("%{vex%} vpdpbusd", left, right)
DEFINE_FULL_TILE(full_tile_words, vi32, TILE_WORDS)
DEFINE_FULL_TILE(full_tile_bytes, vi32, TILE_BYTES)
#endif

#include "kernels/conv/templates/all.h"
#endif
