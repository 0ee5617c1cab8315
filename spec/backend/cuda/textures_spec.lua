-- What lugra finds in the PTX of kernels that take textures and tensor maps.
local sandbox = require "spec.support.sandbox"
local simulated = require "spec.support.simulated"

local SCRIPT = [==[
  local gpu = require "lugra"
  local ctx = gpu.open "cuda"
  local module = ctx:compile [[
    struct Source { int n; cudaTextureObject_t row; };
    __noinline__ __device__ float at(cudaTextureObject_t t) { return tex1Dfetch<float>(t, 0); }
    __global__ void fetch(float *y, Source source) { *y = at(source.row); }
    __global__ void sample(float *y, cudaTextureObject_t t) { *y = tex1D<float>(t, 0); }
    __global__ void either(float *y, cudaTextureObject_t t) {
      *y = *y ? tex1Dfetch<float>(t, 0) : tex1D<float>(t, 0);
    }
    __global__ void keep(unsigned long long *table, cudaTextureObject_t t) { *table = t; }
    __global__ void paint(cudaSurfaceObject_t s) { surf1Dwrite(1.0f, s, 0); }]]
  local one = { threads = 1 }
  local sample, paint = module:kernel "sample"(one), module:kernel "paint"(one)
  local function fetch(y, row) module:kernel "fetch"(one)(y, { 0, row }) end
  local function array(shape) return ctx:empty("f32", shape) end
  local function texture(shape, storage) return ctx:texture(array(shape), { storage = storage }) end
  local function try(what, ...) print(what, select(2, pcall(...)) or "runs") end
  local function print_edges(what, body)
    local edges = {}
    for from, to in ctx:graph(body):dot():gmatch "n(%d+) %-> n(%d+)" do
      edges[#edges + 1] = from + 1 .. ">" .. to + 1
    end
    table.sort(edges)
    print(what, table.concat(edges, " "))
  end

  local y, z, row, long = array(1), array(1), texture(8), texture(1 << 20)
  try("fetch a row", fetch, y, row)
  try("fetch a long row", fetch, y, long)
  try("fetch a picture", fetch, y, texture { 8, 8 })
  try("sample a row", sample, y, row)
  try("sample a long row", sample, y, long)
  try("read either way", module:kernel "either"(one), y, row)
  try("read linear storage either way", module:kernel "either"(one), y, texture(8, "linear"))
  try("keep a handle", module:kernel "keep"(one), ctx:empty("u64", 1), row)
  try("fetch an array", fetch, y, texture(8, "array"))
  try("paint a fetched row", paint, row)
  try("paint a wide row", paint, texture(1 << 16))
  try("make a wide picture", texture, { 1, 1 << 18 })

  local painted = texture(8)
  print_edges("textures", function()
    sample(y, painted)
    sample(z, painted)
    paint(painted)
  end)
  local copy = ctx:module(EXAMPLE):kernel() { grid = 1, block = 1, shared = 256 }
  local function map() return array({ 8, 8 }):tensor_map { box = { 8, 8 } } end
  local a, b, c = map(), map(), map()
  print_edges("maps", function()
    copy(b, a, 8, 8, 256)
    copy(c, a, 8, 8, 256)
    copy(a, c, 8, 8, 256)
  end)
  try("a number", copy, a, 1, 8, 8, 256)
]==]

describe("on a simulated GPU,", function()
  sandbox.with_nvrtc(it, pending, "sm_90")(
    "a kernel's code decides its handles and edges",
    function()
      local example = require("lfs").currentdir() .. "/examples/tma_copy.cu"
      local output =
        simulated.run(simulated.card(9), ("local EXAMPLE = %q "):format(example) .. SCRIPT)
      for _, line in ipairs {
        "fetch a row\truns",
        "fetch a long row\truns",
        "fetch a picture\t[^\n]*needs a texture of one row",
        "sample a row\truns",
        "sample a long row\t[^\n]*only tex1Dfetch",
        "read either way\t[^\n]*cannot tell",
        "read linear storage either way\truns",
        "keep a handle\t[^\n]*cannot tell",
        "fetch an array\t[^\n]*in linear storage",
        "paint a fetched row\t[^\n]*cannot both write",
        "paint a wide row\t[^\n]*too large for a surface",
        "make a wide picture\t[^\n]*262144 is above the limit of 131072",
        "textures\t1>3 2>3\n",
        "maps\t1>3 2>3\n",
        "a number\t[^\n]*expected a tensor map, got 1",
      } do
        assert.matches(line, output)
      end
    end
  )
end)
