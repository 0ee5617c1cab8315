// Decoding's attention: one token's queries against the KV cache, split over the context.
#include "shared.cuh"

// Attention over some of the keys: the largest score, and with each key weighed by
// exp(score - most), the sum of the weights and that of the weighted values.
struct alignas(16) Partial {
  float values[HEAD_DIM], most, total;
};

// Element d of the sum of several Partials.
struct Merged {
  float value = 0, most = -FLT_MAX, total = 0;
  __device__ Merged(const Partial *parts, int count, int d) {
#pragma unroll 8
    for (int i = 0; i < count; i++) most = fmaxf(most, parts[i].most);
#pragma unroll 8
    for (int i = 0; i < count; i++) {
      float scale = __expf(parts[i].most - most);
      value += parts[i].values[d] * scale;
      total += parts[i].total * scale;
    }
  }
};

// Block (h, s) takes query head h over split s of the context: TEAMS teams of LANES threads, each
// with KEYS keys. The new token's key and value come from `qkv`, and join the cache here. That way
// nothing still running writes `past`, which is the same cache, and it too can be read early.
__global__ __launch_bounds__((TEAMS * LANES)) void attend(T *out, const T *qkv, early<T> past,
                                                          T *cache, int room, early<int> position,
                                                          float *scratch, unsigned *arrived) {
  constexpr int VECTORS = HEAD_DIM / 8, GROUP = HEADS / KV_HEADS;
  cudaTriggerProgrammaticLaunchCompletion();  // the first half of lugra::wait()
  int head = blockIdx.x, team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  int now = *position, first = blockIdx.y * TEAMS * KEYS + team, kv = head / GROUP;
  bool used = VECTORS == LANES || lane < VECTORS;  // LANES is a power of two
  auto slot = [&](int head, int key) { return (size_t(head) * room + key) * VECTORS + lane; };
  auto fresh = [&](int head) { return ((const uint4 *)qkv)[head * VECTORS + lane]; };

  uint4 keys[KEYS] = {}, values[KEYS] = {};
#pragma unroll
  for (int j = 0; j < KEYS; j++) {
    if (!used || first + j * TEAMS >= now) continue;
    keys[j] = ((const uint4 *)past.data)[slot(kv, first + j * TEAMS)];
    values[j] = ((const uint4 *)past.data)[slot(KV_HEADS + kv, first + j * TEAMS)];
  }
  cudaGridDependencySynchronize();

  uint4 query = {};
  if (used) query = fresh(head);
  // One team's keys include the new one. Registers cannot be indexed, hence the loop.
  if (used && unsigned(now - first) < TEAMS * KEYS && (now - first) % TEAMS == 0) {
    uint4 key = fresh(HEADS + kv), value = fresh(HEADS + KV_HEADS + kv);
#pragma unroll
    for (int j = 0; j < KEYS; j++)
      if (first + j * TEAMS == now) keys[j] = key, values[j] = value;
    if (head % GROUP == 0) {
      ((uint4 *)cache)[slot(kv, now)] = key;
      ((uint4 *)cache)[slot(KV_HEADS + kv, now)] = value;
    }
  }

  float scores[KEYS], most = -FLT_MAX, total = 0, sums[8] = {};
#pragma unroll
  for (int j = 0; j < KEYS; j++) {
    float dot = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) dot += element(query, i) * element(keys[j], i);
    dot = lane_sum<LANES>(dot) * (1 / sqrtf(HEAD_DIM));
    scores[j] = first + j * TEAMS <= now ? dot : -INFINITY;
    most = fmaxf(most, scores[j]);
  }
  most = lane_max<32, LANES>(most);
#pragma unroll
  for (int j = 0; j < KEYS; j++) {
    float weight = __expf(scores[j] - most);
    total += weight;
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] += weight * element(values[j], i);
  }

  constexpr int WARPS = TEAMS * LANES / 32;
  __shared__ Partial warps[WARPS];
  Partial &ours = warps[threadIdx.x / 32];
#pragma unroll
  for (int i = 0; i < 8; i++) {
    float sum = lane_sum<32, LANES>(sums[i]);
    if (threadIdx.x % 32 < VECTORS) ours.values[8 * lane + i] = sum;
  }
  total = lane_sum<32, LANES>(total);
  if (threadIdx.x % 32 == 0) ours.most = most, ours.total = total;
  __syncthreads();

  // With several splits, each leaves its part in `scratch`, and the last to arrive adds them up.
  int d = threadIdx.x, splits = gridDim.y;
  Merged merged(warps, d < HEAD_DIM ? WARPS : 0, d);
  if (splits > 1) {
    Partial *parts = (Partial *)scratch + head * splits, &own = parts[blockIdx.y];
    if (d < HEAD_DIM) own.values[d] = merged.value;
    if (d == 0) own.most = merged.most, own.total = merged.total;
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(d == 0 && atomicInc(&arrived[head], splits - 1) == splits - 1)) return;
    __threadfence();
    merged = Merged(parts, d < HEAD_DIM ? splits : 0, d);
  }
  if (d < HEAD_DIM) out[head * HEAD_DIM + d] = T(merged.value / merged.total);
}
