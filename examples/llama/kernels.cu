// The model's CUDA module. The two headers have the large kernels, and the small ones are here.
#include "attention.cuh"
#include "matvec.cuh"

// Sets the hidden state to the embedding of the token at `*position + blockIdx.y`.
__global__ void embed(float *hidden, const T *embeddings, const int *tokens, const int *position) {
  trigger_and_wait();
  size_t token = tokens[*position + blockIdx.y];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < HIDDEN) hidden[blockIdx.y * HIDDEN + i] = embeddings[token * HIDDEN + i];
}

// Applies RoPE to a prompt, and transposes [token][head][d] to [head][token][d]. There is a block
// for each head of each token.
__global__ void rope(T *out, const float *qkv, const float *frequencies, int start) {
  trigger_and_wait();
  int head = blockIdx.x, token = blockIdx.y, d = threadIdx.x;
  const float *x = qkv + (token * QKV_HEADS + head) * HEAD_DIM;
  float partner = x[(d + HEAD_DIM / 2) % HEAD_DIM];
  float angle = (start + token) * frequencies[d % (HEAD_DIM / 2)];
  out[(head * gridDim.y + token) * HEAD_DIM + d] = rotated(x[d], partner, head, d, angle);
}

// Softmax of a prompt's scores, with a warp for each row of [head][token][key]. A token gives no
// weight to later tokens.
__global__ void causal_softmax(T *weights, const float *scores, int keys, int start) {
  trigger_and_wait();
  int head = blockIdx.x, token = blockIdx.y, seen = start + token + 1;
  size_t row = size_t(head * gridDim.y + token) * keys;
  float max_score = -FLT_MAX, total = 0;
  for (int i = threadIdx.x; i < seen; i += 32) max_score = fmaxf(max_score, scores[row + i]);
  max_score = lane_max(max_score);
  for (int i = threadIdx.x; i < seen; i += 32) total += __expf(scores[row + i] - max_score);
  float scale = 1 / lane_sum(total);
  for (int i = threadIdx.x; i < keys; i += 32)
    weights[row + i] = T(i < seen ? __expf(scores[row + i] - max_score) * scale : 0);
}

// Appends the chosen token, and counts down the tokens left in all and in this graph launch.
__global__ void advance(int *tokens, int *position, const int *chosen, const bool *ends, int *left,
                        int *burst) {
  trigger_and_wait();
  int token = *chosen, now = *position + 1, more = !ends[token];
  int all = more * (*left - 1), here = more * (*burst - 1);
  tokens[now] = token, *position = now, *left = all, *burst = here;
}
