// The kernels of the particle simulation. Change one and save while it runs.

constexpr float PULL = 0.3f, SOFTENING = 0.002f, FADE = 0.9f;

// A particle is {x, y, vx, vy}. It falls towards a star at the centre, and a smaller one in orbit.
__global__ void move(float4 *particles, int count, float time, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float4 p = particles[i];
  const float3 stars[] = {{0, 0, 1}, {0.6f * cosf(1.2f * time), 0.6f * sinf(1.2f * time), 0.02f}};
  for (float3 star : stars) {
    float dx = star.x - p.x, dy = star.y - p.y, near = rsqrtf(dx * dx + dy * dy + SOFTENING);
    float kick = dt * PULL * star.z * near * near * near;
    p.z += kick * dx;
    p.w += kick * dy;
  }
  particles[i] = make_float4(p.x + dt * p.z, p.y + dt * p.w, p.z, p.w);
}

// Counts the particles over each pixel of a picture of the square from -1 to 1.
__global__ void splat(const float4 *particles, int count, int *hits, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float x = (particles[i].x + 1) / 2 * size, y = (particles[i].y + 1) / 2 * size;
  if (x >= 0 && x < size && y >= 0 && y < size) atomicAdd(&hits[int(y) * size + int(x)], 1);
}

// Adds the hits to a glow that fades, and turns that into red, green and blue.
__global__ void shade(const int *hits, float *glow, unsigned char *picture, int pixels) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= pixels) return;
  glow[i] = FADE * glow[i] + hits[i];
  const float tint[] = {0.09f, 0.04f, 0.02f};
  for (int c = 0; c < 3; c++) picture[3 * i + c] = 255 * (1 - expf(-tint[c] * glow[i]));
}
