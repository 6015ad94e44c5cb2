// The kernels' tuned constants: those that were chosen for speed, where another value would also be
// right. Each has its evidence. "Not measured" means that no measurement of the value is on record,
// and only its reason is given.
//
// The CPUs are an AMD Zen 3 (AVX2) and an Intel Ice Lake (AVX-512); Arm and RISC-V have not been
// timed. An instruction set's tile of sums and its cost stand in its own file, such as
// x86/avx512.c.
#pragma once

// ---- Direct convolution

enum {
  // Bytes of weights that stay in the L2 cache from one patch to the next. Larger ones are
  // prefetched, as are those of a small map. Not measured.
  NNK_CACHED_WEIGHTS = 128 << 10,
  // The side of a map that is best taken whole, and has too many outputs at an edge to be read in
  // place. Not measured.
  NNK_SMALL_MAP = 16,
  // Pixels from which a row is swept even though it ends in a partial tile. Not measured.
  NNK_SWEEP_LONG_ROW = 30,
  // A float sum of more than twice this many iterations is made in parts of this many. It bounds
  // the rounding error, so changing it changes results. Not measured.
  NNK_FLOAT_PART_ITERATIONS = 4096,
};

// A patch is sized for the L1 cache, unless the weights come from further off. None is measured.
enum {
  NNK_PATCH_PIXELS = 192,          // of output, at most
  NNK_PATCH_FEW_OUTPUTS = 16,      // with more channels than this, half as many
  NNK_PATCH_UNIT = 24,             // pixels that make whole tiles of 4, 6 or 8
  NNK_PATCH_ROWS = 4,              // of output, at least, where they share input
  NNK_PATCH_STRIDED_ROWS = 2,      // likewise at a larger stride
  NNK_PATCH_WINDOWS = 12,          // its bytes are those of so many windows
  NNK_PATCH_DILATED_WINDOWS = 48,  // which share no rows, so that the patch is one longer row
  NNK_PATCH_LEAST_BYTES = 16 << 10,
  NNK_PATCH_LARGE_BYTES = 160 << 10,  // the most beside cached weights, and the least beside others
  NNK_PATCH_MOST_BYTES = 512 << 10,
};

// A floored convolution passes over two arrays of sums for each segment, and they must stay in the
// L1 cache beside the patch. Not measured.
enum { NNK_FLOORED_PATCH_PIXELS = 96 };

// ---- Products in float16

enum {
  // Iterations of four terms that are summed in float16. Changing it changes results.
  NNK_HALF_PART_ITERATIONS = 16,
  NNK_HALF_LEAST_CHANNELS = 9,  // fewer fill half a panel at most, and so are as fast in float32
  // Estimates of cycles, from counting instructions. Not measured.
  NNK_HALF_PART_CYCLES = 2,    // to widen a part of one vector of sums
  NNK_HALF_VECTOR_CYCLES = 4,  // to scale and store that vector
  NNK_HALF_INPUT_CYCLES = 3,   // to narrow a vector of inputs
};

// ---- Fast paths

enum {
  // The general path wastes no pixels, and on whole panels is only an eighth slower than slides on
  // AVX-512. So slides may waste one pixel in this many.
  NNK_SLIDE_GAIN = 8,

  // More matched weights would not stay in the L2 cache. Not measured.
  NNK_MATCHED_MOST_WEIGHTS = 1 << 16,
  // In a layer's usual box, and in a part of a row. Not measured.
  NNK_MATCHED_LEAST_PIXELS = 64,
  // Inputs that stay in the L1 cache from one panel to the next. Not measured.
  NNK_MATCHED_PART_BYTES = 10 << 10,
  // Matching saves one instruction in eight, which many more spare iterations would spend again.
  // Not measured.
  NNK_MATCHED_ITERATIONS_PER_SPARE = 8,
  NNK_MATCHED_LEAST_SPARES = 2,
};

// ---- Depthwise convolution

enum {
  // Columns from which floats with no epilogue take blocks. On Zen 5, strips make a network of wide
  // 3x3 layers 5% slower, and one of small maps 4% faster.
  NNK_BLOCKS_BEAT_STRIPS = 32,

  // The rest are not measured.
  NNK_DEPTHWISE_PATCH_BYTES = 24 << 10,      // within the L1 cache
  NNK_DEPTHWISE_SMALL_MAP_BYTES = 52 << 10,  // beyond it, so that a small map is one patch
  NNK_DEPTHWISE_PATCH_WINDOWS = 8,           // that a patch has room for, at least
  NNK_BLOCKS_LEAST_COLUMNS = 12,
  NNK_BLOCKS_CROWDING_STRIDE = 256,  // pixels a multiple of this apart fall in too few cache sets
  // The pixels in a run, which stays in the L1 cache from one vector of channels to the next.
  NNK_BLOCKS_LONG_RUN = 64,
  NNK_BLOCKS_SHORT_RUN = 16,
  NNK_BLOCKS_MANY_CHANNELS = 64,  // more take the short run
};

// ---- Winograd's algorithm

enum {
  // Larger weights are prefetched, and get the largest batches: coming from DRAM, they cost a third
  // of the speed on Zen 3. The size suits an L2 cache of 512 KB, and is not measured.
  NNK_WINOGRAD_CACHED_BYTES = 160 << 10,
  // A batch of tiles, and the size of its transformed input. Not measured.
  NNK_WINOGRAD_LEAST_TILES = 18,
  NNK_WINOGRAD_MOST_TILES = 64,
  NNK_WINOGRAD_SPREAD_BYTES = 256 << 10,
};

// A float tile may have this many times the energy of a window, where an even one has about 4
// times. Others are summed directly, which takes about five times as long; on photos they are rare.
// Changing it changes results.
#define NNK_WINOGRAD_MOST_CONTRAST 4096.0F

// ---- Estimates of cycles, which choose an algorithm. They come from Zen 3 unless they say
// otherwise; the timings behind the single figures are not on record.

enum {
  NNK_DIRECT_PIXEL_CYCLES = 4,   // for each pixel, beside its products
  NNK_DIRECT_VECTOR_CYCLES = 2,  // and for each of its vectors of sums
  NNK_INNER_PIXEL_CYCLES = 12,
  NNK_WINOGRAD_PIXEL_CYCLES = 12,
  NNK_WINOGRAD_VECTOR_CYCLES = 3,
  // The transforms of one vector of one tile.
  NNK_SPREAD_2_CYCLES = 32,
  NNK_GATHER_2_CYCLES = 30,
  NNK_SPREAD_4_CYCLES = 110,
  NNK_GATHER_4_CYCLES = 100,
  NNK_WINOGRAD_IDLE_TILES = 3,  // what a dilated layer's batch wastes of the microkernel's tile
  // A pass over the weights: free, then at the near rate, then at the far one, in bytes a cycle.
  NNK_FETCH_FREE_BYTES = 256 << 10,
  NNK_FETCH_NEAR_BYTES = 2 << 20,
  NNK_FETCH_NEAR_RATE = 32,
  NNK_FETCH_FAR_RATE = 8,
};

// For one vector of narrow groups: on Zen 5 in a tile, and by its latency for a lone pixel.
#define NNK_NARROW_ITERATION_CYCLES 0.6
#define NNK_LONE_ITERATION_CYCLES 4.0
#define NNK_LONE_VECTOR_COST 1.3         // in vectors: a panel of just one waits on its loads
#define NNK_WINOGRAD_PRODUCT_CYCLES 1.5  // to start and store one position's vector of sums
// The surcharge on integer Winograd where there are dot products of bytes. It puts Winograd's start
// where Ice Lake measures it: at about 64 channels.
#define NNK_WINOGRAD_BESIDE_BYTES 1.3
// The same where other pipelines take the transforms. On Zen 5 it is then 1.15 to 1.75 times as
// fast as direct sums, from 32 channels and 28x28 pixels up. Less would take in layers that lose.
#define NNK_WINOGRAD_WITH_SPARE_PIPELINES 0.9
// On AVX-512, float layers of so few channels go to the AVX2 kernels unless those are estimated
// this much slower: Ice Lake loads little more than one 512-bit vector a cycle. The allowance is
// not measured.
#define NNK_HALF_WIDTH_CHANNELS 8
#define NNK_HALF_WIDTH_ALLOWANCE 1.25

// ---- Maps, pools, reductions, resampling and copies

enum {
  // A long run is fetched so many bytes ahead: in a later page, into which a CPU does not prefetch
  // by
  // itself. On Zen 5 one page ahead is 1.5 times as fast as reading the run in four places at once,
  // and two are 3% to 5% faster again.
  NNK_FETCH_AHEAD = 8192,

  // The rest are not measured. Most keep a buffer in the L1 cache.
  NNK_LONG_RUN = 8192,    // elements that are worth a loop of their own
  NNK_GROUP_VECTORS = 4,  // in one turn of a loop; encode_bytes needs exactly four
  NNK_MAP_BLOCK = 1024,   // reals that each step of an expression takes at once
  NNK_LINE_REALS = 2048,  // in a line of a pool or a resampling
  NNK_FRAME_RUN = 256,    // pixels that are converted at once
  NNK_COPY_TILE_BYTES = 16 << 10,
  NNK_COPY_LONG_RUN = 256,              // bytes that are worth a call, or streaming, of their own
  NNK_REDUCE_CHANNELS = 1024,           // partial results
  NNK_REDUCE_PIXELS = 160,              // whose channels are reduced at once
  NNK_REDUCE_WINDOW_BYTES = 128 << 10,  // read a few vectors wide at a time, so it must stay cached
};
