-- Generates kernels that hide their accesses in random ways.
--
-- Each kernel reads `n` words and then updates `n` words, in one block of 32 threads. For each of
-- the two runs, it chooses how the address arrives, what the address passes through, and how it is
-- indexed. A run starts `shift` words from the address, and its words are `step` apart.
local hiding = {}

local PRELUDE = [[
  #define T (int)threadIdx.x
  typedef unsigned word;
  typedef unsigned long long u64;
  struct Box { int pad; const word *p; };
  struct Cell { mutable word value; };
  __device__ word *kept[2];
  __device__ __noinline__ word *through(word *p, int by) { return p + by; }
  __device__ __noinline__ void update(word *p, word by) { *p = *p * 33 + by; }

  __global__ void link(u64 *slot, const word *p) { *slot = (u64)p; }
  __global__ void keep(int slot, word *p) { kept[slot] = p; }
]]

-- Each has a parameter's type, and the pointer that the parameter $ gives. `passed` says what the
-- launch must pass, if that is not the array.
local ARRIVALS = {
  { "word *", "$" },
  { "word *", "$" },
  { "word *", "$" },
  { "const word *", "(word *)$" },
  { "const word *", "const_cast<word *>($)" },
  { "const void *", "(word *)$" },
  { "const Cell *", "&$->value" },
  { "Box", "(word *)$.p", passed = "box" },
  { "const void *", "*(word *const *)$", passed = "table" },
  { "const u64 *", "(word *)*$", passed = "table" },
  { "word *const *", "*$", passed = "table" },
  { "u64", "(word *)$", passed = "address" },
  { "int", "kept[$]", passed = "global" },
}

-- Each leaves the pointer p as it was. `zero` is 0, which the compiler cannot know.
local DETOURS = {
  "",
  "",
  "",
  "",
  "p = through(p, zero);",
  "p = (word *)((u64)p + zero);",
  "p = (word *)((char *)p + 8) - 2;",
  "p = zero ? nullptr : p;",
  "word *list[3] = {nullptr, p, p}; p = list[1 + (zero + T) % 2];",
  "__shared__ word *shared; if (!T) shared = p; __syncthreads(); p = shared;",
  "p = (word *)__shfl_sync(~0u, (u64)p, 0);",
  "Box box{0, p}; p = [&] { return (word *)box.p; }();",
  "for (int k = 0; k < zero; k++) p++;",
}

-- Each runs USE with `i` and `at` set to each word's number and address.
local WALKS = {
  "int i = T; word *at = p + (i * step + shift); if (i < n) USE",
  "int i = T; if (!(i >= n || zero)) { word *at = &p[shift] + i * step; USE }",
  "for (int i = T; i < n; i += blockDim.x) { word *at = p + shift + i * step; USE }",
  "for (size_t i = T; i < n; i += 32) { word *at = p + (shift + (int)i * step); USE }",
  "if (!T) for (int i = n - 1; i >= 0; i--) { word *at = p + i * step + shift; USE }",
  "word *at = p + shift; if (!T) for (int i = 0; i < n; i++, at += step) USE",
  "int i = min(T, n - 1); word *at = p + shift + i * step; if (i == T) USE",
  [[for (int row = 0; row < 4; row++) {
      int i = row * 8 + T; word *at = p + shift + i * step; if (T < 8 && i < n) USE }]],
}

local READS = { "sum += *at * (i + 1);", "sum += *(volatile word *)at ^ i;" }
local WRITES = { "*at = *at * 33 + sum + i;", "atomicAdd(at, sum + i);", "update(at, sum + i);" }

local KERNEL = [[
  __global__ void %s(%s out, int out_shift, int out_step, %s in, int in_shift, int in_step, int n,
                     int zero, word sum, int rounds) {
    for (word state = 1; rounds--;) sum += !(state = state * state + 2);
    { int shift = in_shift, step = in_step; %s }
    for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
    __syncthreads();
    { int shift = out_shift, step = out_step; %s }
  }
]]

local function pick(list)
  return list[math.random(#list)]
end

local function run(arrival, name, use)
  local walk = pick(WALKS):gsub("USE", use)
  return ("word *p = %s; { %s } %s"):format(arrival[2]:gsub("%$", name), pick(DETOURS), walk)
end

-- Returns a source, and for each of its kernels a `name` and how its `out` and `in` are passed.
function hiding.generate(seed, count)
  math.randomseed(seed)
  local parts, kernels = { PRELUDE }, {}
  for i = 1, count do
    -- Half of the kernels take both arrays as arguments, so that they are not ordered against all.
    local choices = i % 2 == 0 and #ARRIVALS or 8
    local out, input = ARRIVALS[math.random(choices)], ARRIVALS[math.random(choices)]
    kernels[i] = { name = "hiding" .. i, out = out.passed, input = input.passed }
    local read, write = run(input, "in", pick(READS)), run(out, "out", pick(WRITES))
    parts[i + 1] = KERNEL:format(kernels[i].name, out[1], input[1], read, write)
  end
  return table.concat(parts), kernels
end

return hiding
