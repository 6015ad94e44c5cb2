// The tuned constants of the cost model and the tiler. They steer which program is made, and how
// fast it is said to be. A target's own figures, with their provenance, are in target/builtin.c.
//
// "Not measured" means that no measurement of the value is on record. After changing one, run
// benchmarks/speed.py for a CPU, and benchmarks/vela.py for an NPU.
#pragma once

// ---- The cost of a command on a CPU (sim/cost.c)

// Winograd's method takes a dense 3x3 layer in blocks of 4x4 results, from 6x6 transformed weights:
// four times as many, for a quarter of the multiplications. The speed-up, a little less than that,
// is not measured.
#define NNK_WINOGRAD_BLOCK 4
#define NNK_WINOGRAD_WEIGHT_GROWTH 4
#define NNK_WINOGRAD_SPEEDUP 3
// A dilated layer is priced so only if the image is this many dilations long. Not measured.
#define NNK_WINOGRAD_LEAST_DILATIONS 8
// Cycles to transform, or only to copy, one input value in each command. Not measured.
#define NNK_CPU_TRANSFORM_CYCLES 0.8
#define NNK_CPU_COPY_CYCLES 0.15
// A convolution costs this many launches, since it sets up that copy. Not measured.
#define NNK_CPU_CONV_LAUNCHES 2
// Starting a run of a tensor that is larger than so many caches defeats the prefetcher for about as
// long as so many bytes take to stream. Not measured.
#define NNK_CPU_UNCACHED_CACHES 8
#define NNK_CPU_RUN_BYTES 1024.0

// ---- The cost of a group on a CPU (tiling/plan/estimate.c)

// The barrier that starts a group. Not measured.
#define NNK_CPU_GROUP_CYCLES 2000.0
// Idle cores and repeated work are free up to so many barriers, and then count for this share of
// their time. On Zen 5 the share costs one thread nothing; at 0.06, networks of small maps are 4%
// to 20% slower on two, and at 0.12 a detector is 4% slower on one. The barriers are not measured.
#define NNK_CPU_FREE_BARRIERS 30
#define NNK_CPU_IDLE_WEIGHT 0.1
// The least work that is worth handing to a thread. Not measured.
#define NNK_CPU_PART_CYCLES 30000.0
// Kernels keep copies of their operands in this share of the cache, and a miss in the rest costs so
// many cycles a byte. Not measured.
#define NNK_CPU_KERNEL_SHARE 0.25
#define NNK_CPU_MISS_CYCLES 0.08
// The share of misses that the prefetcher does not hide when each command fits the cache, but not
// all the ring buffers together. Before misses were priced by command, the search chose narrow
// tiles that cost more in halos than they saved. The value is not measured.
#define NNK_CPU_UNHIDDEN_SHARE 0.15

// ---- The search for a group's tiles (tiling/plan/search.c). None of these is measured.

// A transfer that compute hides still takes power, and bandwidth from the camera and the host, so
// even for least time it counts for this share of its duration. docs/targets.md states it.
#define NNK_HIDDEN_TRANSFER_WEIGHT 0.25
// For least traffic, a cycle counts as this many bytes, to break ties.
#define NNK_TRAFFIC_CYCLE_WEIGHT 1e-4
// Tiles or iterations along one axis. It bounds the time that compiling takes.
#define NNK_MOST_CUTS (1 << 22)
// Tiles are made a multiple of the coarsest stage's row or column, if that is at most so long.
#define NNK_MOST_TILE_UNIT 32
// On a CPU, tiles are a multiple of so many such units, and chunks of so many channels.
#define NNK_CPU_TILE_UNITS 4
#define NNK_CPU_CHANNEL_BLOCK 64
// Ring buffers of one thread, unless the smallest tile takes more.
#define NNK_CPU_RING_BUFFER_BYTES (4 * 1024 * 1024)
// A CPU's tiles stop narrowing at this ratio to the best score; or, once they fit the cache and
// every core has work, at the second.
#define NNK_NARROWER_LOSES 1.05
#define NNK_NARROWER_GAINS_LITTLE 0.99
// Chunks of channels stop halving after two that gain nothing, or one at this ratio to the best.
#define NNK_SMALLER_CHUNK_LOSES 1.2

// ---- The search for groups (tiling/schedule.c, tiling/plan/partition.c). None is measured.

// Tensors that stay on chip save traffic but leave less room for tiles, so the search is repeated
// with these shares of the scratchpad set aside for them.
#define NNK_RESIDENT_SHARES {0, 0.2, 0.45}
// On a CPU, recomputing a halo costs about what storing a tensor does, but needs no memory. So what
// a group stores, beyond so many times the cache, is charged so many more cycles a byte.
#define NNK_CPU_SPILL_CACHES 4.0
#define NNK_CPU_SPILL_CYCLES 3.0
// A larger graph gets a narrower search, to bound the time that compiling takes. Sizes count
// lowered ops.
#define NNK_SMALL_GRAPH 64
#define NNK_MEDIUM_GRAPH 400
#define NNK_LARGE_GRAPH 2000
// The starts of groups that stay open: up to a small graph, up to a large one, and beyond.
#define NNK_MOST_OPEN_STARTS 8
#define NNK_FEWER_OPEN_STARTS 5
#define NNK_FEWEST_OPEN_STARTS 3
// The lowered ops in a group: up to a medium graph, up to a large one, and beyond.
#define NNK_MOST_GROUP_OPS 160
#define NNK_FEWER_GROUP_OPS 40
#define NNK_FEWEST_GROUP_OPS 24

// ---- Placement and memory (tiling/plan/place.c, tiling/plan/memory.c, tiling/emit.c)

// Estimates of a footprint are a little low when boxes round outwards. Not measured.
#define NNK_FOOTPRINT_MARGIN 1.25
// When the exact ring buffers overflow, the search runs again up to so many times, and gives up
// this share more of its room each time. Not measured.
#define NNK_FIT_ATTEMPTS 12
#define NNK_FIT_BACKOFF 0.02
// CPU groups that move so many bytes run in alternate directions. On Zen 5 that takes 6% off a
// network whose LSTM reads 1 MB of weights at each step.
#define NNK_STREAMING_GROUP_BYTES (512.0 * 1024)

// ---- Lowering (tiling/lower)

// A map leaves feature maps so wide and so large in their own order, and does not put the channels
// last. It was added for the same SE block. The values are not measured.
#define NNK_WIDE_FEATURE_MAP 64
#define NNK_LARGE_FEATURE_MAP 16384
// So few values are reduced as channels, wherever they lie. Not measured.
#define NNK_FEW_REDUCED_VALUES 16
// A reduction takes a batch longer than this as pixels. Not measured.
#define NNK_MANY_ITEMS 64
// A reduction of fewer pixels or elements is not worth sharing among threads. Not measured.
#define NNK_PIXELS_FOR_THREADS 4096
#define NNK_ELEMENTS_FOR_THREADS 65536
// One command reduces at most a value for each so many bytes of scratchpad. Not measured.
#define NNK_SCRATCHPAD_BYTES_A_VALUE 32
// A convolution's input channels are cut until its window, and the weights of so many outputs, fill
// half the scratchpad. Not measured.
#define NNK_FEW_OUTPUT_CHANNELS 4
// More per-channel scales than this are filled in on chip if they are all the same. Not measured.
#define NNK_MOST_STORED_SCALES 4096
// A constant is laid out afresh for its reader, unless that would repeat it past so many elements.
// Not measured.
#define NNK_MOST_REPEATED 65536
