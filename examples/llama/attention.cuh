// Decoding's attention: one token's queries against the KV cache, split over the context.
#include "shared.cuh"

// The online-softmax state for some of the keys. `max_score` is their largest score, and each key
// has the weight exp(score - max_score). `total` sums the weights, and `values` the weighted
// values.
struct alignas(16) Partial {
  float values[HEAD_DIM], max_score, total;
};

// Combines several Partials, for element d of the values.
struct Merged {
  float value = 0, max_score = -FLT_MAX, total = 0;
  __device__ Merged(const Partial *parts, int count, int d) {
#pragma unroll 8
    for (int i = 0; i < count; i++) max_score = fmaxf(max_score, parts[i].max_score);
#pragma unroll 8
    for (int i = 0; i < count; i++) {
      float scale = __expf(parts[i].max_score - max_score);
      value += parts[i].values[d] * scale;
      total += parts[i].total * scale;
    }
  }
};

// Block (h, s) handles query head h for split s of the context. It has TILES tiles of LANES
// threads, and each tile takes KEYS keys. The new token's key and value come from `qkv`, and this
// kernel appends them to the cache. So no earlier kernel that is still running writes the cache,
// and it can be read through `past` before the wait.
__global__ __launch_bounds__((TILES * LANES)) void attend(T *out, const T *qkv, early<T> past,
                                                          T *cache, int capacity,
                                                          early<int> position, float *scratch,
                                                          unsigned *arrived) {
  constexpr int VECTORS = HEAD_DIM / 8, GROUP = HEADS / KV_HEADS;
  cudaTriggerProgrammaticLaunchCompletion();  // the first half of trigger_and_wait()
  int head = blockIdx.x, tile = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  int now = *position, first = blockIdx.y * TILES * KEYS + tile, kv = head / GROUP;
  bool used = VECTORS == LANES || lane < VECTORS;  // LANES is a power of two
  auto slot = [&](int head, int key) { return (size_t(head) * capacity + key) * VECTORS + lane; };
  auto fresh = [&](int head) { return ((const uint4 *)qkv)[head * VECTORS + lane]; };

  uint4 keys[KEYS] = {}, values[KEYS] = {};
#pragma unroll
  for (int j = 0; j < KEYS; j++) {
    if (!used || first + j * TILES >= now) continue;
    keys[j] = ((const uint4 *)past.data)[slot(kv, first + j * TILES)];
    values[j] = ((const uint4 *)past.data)[slot(KV_HEADS + kv, first + j * TILES)];
  }
  cudaGridDependencySynchronize();

  uint4 query = {};
  if (used) query = fresh(head);
  // One tile's keys include the new one. It takes a loop, because registers cannot be indexed.
  if (used && unsigned(now - first) < TILES * KEYS && (now - first) % TILES == 0) {
    uint4 key = fresh(HEADS + kv), value = fresh(HEADS + KV_HEADS + kv);
#pragma unroll
    for (int j = 0; j < KEYS; j++)
      if (first + j * TILES == now) keys[j] = key, values[j] = value;
    if (head % GROUP == 0) {
      ((uint4 *)cache)[slot(kv, now)] = key;
      ((uint4 *)cache)[slot(KV_HEADS + kv, now)] = value;
    }
  }

  float scores[KEYS], max_score = -FLT_MAX, total = 0, sums[8] = {};
#pragma unroll
  for (int j = 0; j < KEYS; j++) {
    float dot = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) dot += element(query, i) * element(keys[j], i);
    dot = lane_sum<LANES>(dot) * (1 / sqrtf(HEAD_DIM));
    scores[j] = first + j * TILES <= now ? dot : -INFINITY;
    max_score = fmaxf(max_score, scores[j]);
  }
  max_score = lane_max<32, LANES>(max_score);
#pragma unroll
  for (int j = 0; j < KEYS; j++) {
    float weight = __expf(scores[j] - max_score);
    total += weight;
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] += weight * element(values[j], i);
  }

  constexpr int WARPS = TILES * LANES / 32;
  __shared__ Partial warps[WARPS];
  Partial &ours = warps[threadIdx.x / 32];
#pragma unroll
  for (int i = 0; i < 8; i++) {
    float sum = lane_sum<32, LANES>(sums[i]);
    if (threadIdx.x % 32 < VECTORS) ours.values[8 * lane + i] = sum;
  }
  total = lane_sum<32, LANES>(total);
  if (threadIdx.x % 32 == 0) ours.max_score = max_score, ours.total = total;
  __syncthreads();

  // With several splits, each block writes a Partial to `scratch`, and the last combines them.
  int d = threadIdx.x, splits = gridDim.y;
  Merged merged(warps, d < HEAD_DIM ? WARPS : 0, d);
  if (splits > 1) {
    Partial *parts = (Partial *)scratch + head * splits, &own = parts[blockIdx.y];
    if (d < HEAD_DIM) own.values[d] = merged.value;
    if (d == 0) own.max_score = merged.max_score, own.total = merged.total;
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(d == 0 && atomicInc(&arrived[head], splits - 1) == splits - 1)) return;
    __threadfence();
    merged = Merged(parts, d < HEAD_DIM ? splits : 0, d);
  }
  if (d < HEAD_DIM) out[head * HEAD_DIM + d] = T(merged.value / merged.total);
}
