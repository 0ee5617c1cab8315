-- Fits kernels.cu to a model's shape.

local kernels = {
  source = select(2, ...):gsub("lua$", "cu"),
  THREADS = 256, -- of a product's block, where the shape leaves a choice
  LOADS = 8, -- of 16 bytes of weights, that each of those threads has in flight
  ATTENDING = 256, -- the threads of a block of attention
  KEYS = 8, -- that each team of those threads takes
}

---@param n number
---@return integer power of two, the least that reaches n
local function power_of_two(n)
  return n <= 1 and 1 or 2 * power_of_two(n / 2)
end

---Shares a matrix out among blocks. Wider rows take a thread more steps, so a block gets fewer of
---them and, once down to two, more threads. Blocks stay small and many, and so their tail short.
---@param kernel string
---@param height integer
---@param width integer
---@return { name: string, grid: integer, block: integer }
local function product(kernel, height, width)
  local steps = math.min(math.ceil(width / 8 / kernels.THREADS), kernels.LOADS // 2)
  local rows = math.min(8, kernels.LOADS // power_of_two(steps))
  local threads = math.min(1024, math.ceil(width / 8 / steps / 32) * 32)
  local name = ("%s<%d, %d, %d>"):format(kernel, width, threads, rows)
  return { name = name, grid = math.ceil(height / rows), block = threads }
end

---@class llama.Plan
---@field options { defines: table<string, any>, kernels: string[] } to compile with
---@field products table<string, { name: string, grid: integer, block: integer }>
---@field attending integer the threads of a block of attention
---@field span integer the keys that such a block takes

---@param c llama.Config
---@param dtype string
---@return llama.Plan
function kernels.plan(c, dtype)
  local products = {
    qkv = product("project", (c.heads + 2 * c.kv_heads) * c.head_dim, c.hidden),
    o = product("accumulate", c.hidden, c.heads * c.head_dim),
    gate_up = product("swiglu", 2 * c.inner, c.hidden),
    down = product("accumulate", c.hidden, c.inner),
    logits = product("unembed", c.vocabulary, c.hidden),
  }
  local names = {}
  for _, each in pairs(products) do
    table.insert(names, each.name)
  end
  table.sort(names) -- for the same key in the cache on every run
  local lanes = power_of_two(c.head_dim / 8)
  local teams = math.max(kernels.ATTENDING // lanes, 8)
  local defines = {
    BF16 = dtype == "bf16",
    HIDDEN = c.hidden,
    HEADS = c.heads,
    KV_HEADS = c.kv_heads,
    HEAD_DIM = c.head_dim,
    VOCABULARY = c.vocabulary,
    EPSILON = c.epsilon,
    LANES = lanes,
    TEAMS = teams,
    KEYS = kernels.KEYS,
  }
  return {
    options = { defines = defines, kernels = names },
    products = products,
    attending = teams * lanes,
    span = teams * kernels.KEYS,
  }
end

return kernels
