-- Random programs over overlapping views, and three ways to run them.
--
-- A program is a function of a `scope`, which holds the arrays and numbers in scope and a `way` to
-- issue commands. Every array in scope is a window of ROWS by COLUMNS: a part of a pool, a
-- parameter or a temporary. Commands take random views of windows.
local gpu = require "lugra"
local support = require "spec.support"

local programs = {}
local random = math.random

local ROWS, COLUMNS, POOL_ROWS, FLAGS = 4, 32, 10, 32
local PLACES = { "device", "device", "device", "pinned" }
-- The cpu device runs one node at a time, so only a GPU has races to draw out.
local SLOW = support.on_gpu and 4000 or 1
-- Unless the launchers are exact, the cpu device runs a graph in order, and tests no edge.
local EXACT = not support.on_gpu

-- Each kernel is one block that reads all of its input before it writes, so operands may overlap.
programs.source = [[
  using In = lugra::view<const unsigned, 2>;
  using Out = lugra::view<unsigned, 2>;

  __device__ unsigned dawdle(int rounds) {
    unsigned state = 1;
    for (int i = 0; i < rounds; i++) state = state * state + 2;
    return state == 0;
  }

  __device__ __forceinline__ unsigned digest(In in, unsigned seed) {
    __shared__ unsigned parts[32];
    for (int i = threadIdx.x, n = in.size(); i < n; i += blockDim.x) seed = seed * 31 + in[i];
    parts[threadIdx.x] = seed;
    __syncthreads();
    unsigned all = 0;
    for (unsigned t = 0; t < blockDim.x; t++) all = (all ^ all >> 13) * 0x9e3779b1u + parts[t];
    return all;
  }

  __device__ __forceinline__ void blend(Out out, In in, unsigned seed, int rounds) {
    in.data += dawdle(rounds);
    unsigned all = digest(in, seed);
    for (int i = threadIdx.x, n = out.size(); i < n; i += blockDim.x)
      out[i] = out[i] * 33 + all + i;
  }

  __global__ void plain(Out out, In in, unsigned seed, int rounds) { blend(out, in, seed, rounds); }

  __global__ void waiting(Out out, In in, unsigned seed, int rounds) {
    lugra::wait();
    blend(out, in, seed, rounds);
  }

  __global__ void weighted(Out out, In in, unsigned seed, int rounds, lugra::early<unsigned> row) {
    seed += row[threadIdx.x];
    lugra::wait();
    blend(out, in, seed, rounds);
  }

  __global__ void choose(int *flag, In in, unsigned choices) {
    lugra::wait();
    unsigned all = digest(in, 1);
    if (threadIdx.x == 0) *flag = (all >> 8) % choices;
  }

  __global__ void count_down(int *flag) {
    lugra::wait();
    --*flag;
  }
]]

local function pick(list)
  return list[random(#list)]
end

---- Operands --------------------------------------------------------------------------------------

-- A function from a scope to a view of this shape. Later windows, the temporaries, are favoured.
local function view(site, rows, columns)
  local window = random(3) == 1 and site.windows or random(site.windows)
  local turned = columns <= ROWS and random(2) == 1
  if turned then
    rows, columns = columns, rows
  end
  local row, column = random(ROWS - rows + 1), random(COLUMNS - columns + 1)
  return function(scope)
    local part = scope[window]:slice(row, row + rows - 1):slice(column, column + columns - 1, 2)
    return turned and part:transpose() or part
  end
end

local function shape()
  return pick { 1, 1, 2, 3, ROWS }, pick { 1, 3, 3, 17, COLUMNS, COLUMNS }
end

local function number()
  local literal = random(2) == 1 and random(0, 1 << 31)
  return function(scope)
    return literal or scope.number
  end
end

---- Statements ------------------------------------------------------------------------------------

-- Each takes the `site` where it stands, and gives a function of a scope, or nil if it cannot stand
-- there.
local statements, block = {}, nil

function statements.kernel(site)
  local name = pick { "plain", "waiting", "waiting", "weighted" }
  local out, input, row = view(site, shape()), view(site, shape()), view(site, 1, COLUMNS)
  local seed, rounds, sized = number(), random(4) == 1 and SLOW or 0, random(8) == 1
  return function(scope)
    local launcher =
      scope.bench.kernels[name] { threads = sized and scope.threads or 32, exact = EXACT }
    local arguments = { out(scope), input(scope), seed(scope), rounds }
    if name == "weighted" then arguments[5] = row(scope) end
    scope.way.issue(launcher, table.unpack(arguments))
  end
end

-- A run of n words of a window, as a function from a scope to a hiding kernel's three arguments for
-- it. The part that the kernel gets may hold the run, miss it by one word, or be anywhere.
local function run_of_words(site, n, passed, slot)
  local size = ROWS * COLUMNS
  local window = random(passed == "address" and #site.program.fixed or site.windows)
  local step = pick { 1, 1, 2, n <= ROWS and COLUMNS or 3 }
  local start = random(size - (n - 1) * step)
  local first, last, miss = start, start + (n - 1) * step, random(5)
  if miss == 1 then first = math.min(first + 1, last) end
  if miss == 2 then last = math.max(last - 1, first) end
  if miss == 3 then
    first = random(size)
    last = random(first, math.min(first + 3, size))
  end
  return function(scope)
    local bench, argument = scope.bench, scope[window]:reshape { size }:slice(first, last)
    if passed == "table" then
      scope.way.issue(bench.link, bench.addresses:slice(slot, slot), argument)
      argument = bench.addresses:slice(slot, slot)
    elseif passed == "global" then
      scope.way.issue(bench.keep, slot - 1, argument)
      argument = slot - 1
    elseif passed then
      argument = passed == "box" and { 0, argument } or argument.address
    end
    return { argument, start - first, step }
  end
end

function statements.hiding(site)
  if not site.program.hides then return end
  local kernel, n = pick(site.program.hiding), pick { 1, 3, ROWS, 17, 32 }
  local out, input = run_of_words(site, n, kernel.out, 1), run_of_words(site, n, kernel.input, 2)
  local seed, rounds = number(), random(2) == 1 and SLOW or 0
  return function(scope)
    local to, from = out(scope), input(scope)
    local launcher = scope.bench.kernels[kernel.name] { threads = 32 }
    scope.way.issue(
      launcher,
      to[1],
      to[2],
      to[3],
      from[1],
      from[2],
      from[3],
      n,
      0,
      seed(scope),
      rounds
    )
  end
end

function statements.copy(site)
  local rows, columns = shape()
  local to, from = view(site, rows, columns), view(site, rows, columns)
  return function(scope)
    local target = to(scope)
    scope.way.issue(target.copy, target, from(scope))
  end
end

function statements.fill(site)
  local to, value = view(site, shape()), number()
  return function(scope)
    local target = to(scope)
    scope.way.issue(target.fill, target, value(scope))
  end
end

function statements.upload(site)
  local rows, columns = shape()
  local to, bytes =
    view(site, rows, columns), string.pack("I4", random(1 << 31)):rep(rows * columns)
  return function(scope)
    local target = to(scope)
    scope.way.issue(target.copy, target, bytes)
  end
end

-- A window at either end of a large array. It replaces the last temporary, or joins it.
function statements.temporary(site)
  local from, place = view(site, ROWS, COLUMNS), random(8) == 1 and "pinned" or "device"
  local rows = 128 * random(2)
  local first = pick { 1, rows - ROWS + 1 }
  if site.windows == site.inherited or random(2) == 1 then site.windows = site.windows + 1 end
  local window = site.windows
  return function(scope)
    scope.way.issue(function()
      local whole <close> = scope.bench.ctx:empty("u32", { rows, COLUMNS }, { place = place })
      scope[window] = whole:slice(first, first + ROWS - 1):copy(from(scope))
    end)
  end
end

function statements.host(site)
  if not site.program.hosts then return end
  local rows, columns = shape()
  local to, from, action = view(site, rows, columns), view(site, rows, columns), random(3)
  return function(scope)
    local target, source, n = to(scope), from(scope), scope.number
    scope.way.host({ reads = source, writes = target }, function()
      local value = (source:get(-1, -1) + (math.type(n) and n or n.value)) % (1 << 32)
      if action == 1 then target:set(1, 1, value) end
      if action == 2 then target:fill(value) end
      if action == 3 then target:copy(source) end
    end)
  end
end

function statements.control(site)
  local program = site.program
  if site.depth == 2 or program.flags == FLAGS or not program.controls then return end
  program.flags = program.flags + 1
  local kind, index, input = pick { "loop", "when", "switch" }, program.flags, view(site, shape())
  local bodies = {}
  for i = 1, ({ loop = 1, when = random(2), switch = random(3) })[kind] do
    bodies[i] = block(program, site.windows, site.depth + 1, random(0, 3))
  end
  return function(scope)
    local bench, way = scope.bench, scope.way
    local flag, arms = bench.flags:slice(index, index), {}
    for i, body in ipairs(bodies) do
      arms[i] = function()
        body(setmetatable({}, { __index = scope }))
        if kind == "loop" then way.issue(bench.count_down, flag) end
      end
    end
    way.issue(bench.choose, flag, input(scope), #bodies + 2)
    way[kind](flag, arms)
  end
end

function statements.child(site)
  if #site.program.children == 0 then return end
  local child, seed = random(#site.program.children), number()
  local x, y = random(site.windows), random(site.windows)
  return function(scope)
    scope.children[child] {
      x = scope[x],
      y = scope[y],
      number = seed(scope),
      threads = scope.threads,
    }
  end
end

-- Writers of each cell of a window and readers of all of it, in either order. They have so many
-- conflicts that the graph needs a join.
function statements.crowd(site)
  if not site.program.crowds then return end
  local shared, apart, value = random(site.windows), random(site.windows), random(0, 1 << 30)
  local function cell(window, i)
    local row, column = i // COLUMNS + 1, i % COLUMNS + 1
    return window:slice(row, row):slice(column, column, 2)
  end
  local function write(scope)
    for i = 0, ROWS * COLUMNS - 1 do
      local target = cell(scope[shared], i)
      scope.way.issue(target.fill, target, value + i)
    end
  end
  local function read(scope)
    local launcher = scope.bench.kernels.waiting { threads = 1, exact = EXACT }
    for i = 0, 2 * COLUMNS - 1 do
      scope.way.issue(launcher, cell(scope[apart], i), scope[shared], i, 0)
    end
  end
  local phases = pick { { write, read }, { read, write }, { write, read, write } }
  return function(scope)
    for _, phase in ipairs(phases) do
      phase(scope)
    end
  end
end

local kinds = {}
for kind in
  (
    "kernel kernel kernel kernel kernel kernel copy copy fill upload "
    .. "temporary temporary temporary host control control child crowd crowd "
    .. ("hiding "):rep(12)
  ):gmatch "%a+"
do
  kinds[#kinds + 1] = statements[kind]
end

-- The function that it makes returns the last window.
function block(program, windows, depth, length)
  local site, list =
    { program = program, windows = windows, inherited = windows, depth = depth }, {}
  while #list < length do
    list[#list + 1] = pick(kinds)(site)
  end
  return function(scope)
    for _, statement in ipairs(list) do
      statement(scope)
    end
    return scope[site.windows]
  end
end

---- Programs --------------------------------------------------------------------------------------

local function place()
  return { pool = random(#PLACES), row = random(POOL_ROWS - ROWS + 1) }
end

local choices = {
  { "x", place },
  { "y", place },
  {
    "number",
    function()
      return random(0, 1 << 31)
    end,
  },
  {
    "threads",
    function()
      return pick { 0, 8, 32, 32 }
    end,
  },
}

-- Values for each parameter, or with a chance of 1 in `odds`.
local function settings(odds)
  local values = {}
  for _, choice in ipairs(choices) do
    if random(odds) == 1 then values[choice[1]] = choice[2]() end
  end
  return values
end

-- `kernels` are those of hiding.generate().
function programs.make(seed, kernels)
  math.randomseed(seed)
  local program = { flags = 0, children = {}, hosts = random(3) == 1, controls = random(2) == 1 }
  program.crowds = random(5) == 1
  program.hiding, program.hides = kernels, random(3) <= (support.on_gpu and 2 or 1)
  program.fixed = { place(), place(), place(), place() }
  local windows = 2 + #program.fixed
  for i = 1, random(0, 2) do
    program.children[i] = block(program, windows, 1, random(3))
  end
  program.main = block(program, windows, 0, random(2, 16))
  program.initial, program.launches = settings(1), { settings(4), settings(3) }
  if random(3) == 1 then program.launches[3] = settings(3) end
  return program
end

---- Running ---------------------------------------------------------------------------------------

local first_contents = {}
for i = 1, POOL_ROWS * COLUMNS do
  first_contents[i] = string.pack("I4", i * 2654435761 % (1 << 32))
end
first_contents = table.concat(first_contents)

-- A context with all that programs need.
function programs.bench(options, hiding_source, hiding_kernels)
  local ctx = gpu.open(support.ctx.device, options)
  local module = ctx:compile(programs.source)
  local bench = { ctx = ctx, kernels = {}, pools = {}, flags = ctx:zeros("i32", FLAGS) }
  bench.streams = { ctx:stream(), ctx:stream(), ctx:stream() }
  bench.choose = module:kernel "choose" { threads = 32, exact = EXACT }
  bench.count_down = module:kernel "count_down" { threads = 1, exact = EXACT }
  for _, name in ipairs { "plain", "waiting", "weighted" } do
    bench.kernels[name] = module:kernel(name)
  end
  local hidden = ctx:compile(hiding_source)
  for _, kernel in ipairs(hiding_kernels) do
    bench.kernels[kernel.name] = hidden:kernel(kernel.name)
  end
  bench.link, bench.keep =
    hidden:kernel "link" { threads = 1 }, hidden:kernel "keep" { threads = 1 }
  bench.addresses = ctx:zeros("u64", 2)
  for i, where in ipairs(PLACES) do
    bench.pools[i] = ctx:empty("u32", { POOL_ROWS, COLUMNS }, { place = where })
  end
  return bench
end

-- Puts windows in the place of their descriptions.
local function resolve(bench, values, into)
  for key, value in pairs(values) do
    into[key] = math.type(value) and value
      or bench.pools[value.pool]:slice(value.row, value.row + ROWS - 1)
  end
  return into
end

local function enter(bench, program, way, children, p)
  local scope = { bench = bench, way = way, children = children }
  scope.number, scope.threads = p.number, p.threads
  resolve(bench, program.fixed, scope)
  table.move({ p.x, p.y }, 1, 2, #program.fixed + 1, scope)
  return scope
end

-- Calls `launch` with each change of parameters, and gives all that there is to see afterwards.
local function outcome(bench, program, launch)
  local result
  for i, pool in ipairs(bench.pools) do
    pool:copy(first_contents:sub(4 * i + 1) .. first_contents:sub(1, 4 * i))
  end
  bench.flags:fill(0)
  for _, changes in ipairs(program.launches) do
    result = launch(resolve(bench, changes, {}))
  end
  local seen = { result:bytes(), bench.flags:bytes() }
  for _, pool in ipairs(bench.pools) do
    seen[#seen + 1] = pool:bytes()
  end
  return table.concat(seen)
end

-- Runs a program with no graph. `issue` calls a function with its arguments.
function programs.run_directly(bench, program, issue)
  local way = { issue = issue }
  function way.host(_, body)
    issue(body)
  end
  function way.loop(flag, arms)
    while flag:get(1) ~= 0 do
      arms[1]()
    end
  end
  function way.switch(flag, arms)
    local arm = arms[flag:get(1)]
    if arm then arm() end
  end
  function way.when(flag, arms)
    local arm = arms[flag:get(1) ~= 0 and 1 or 2]
    if arm then arm() end
  end

  local children, current = {}, resolve(bench, program.initial, {})
  for i, body in ipairs(program.children) do
    children[i] = function(p)
      body(enter(bench, program, way, children, p))
    end
  end
  return outcome(bench, program, function(changes)
    for name, value in pairs(changes) do
      current[name] = value
    end
    local last = program.main(enter(bench, program, way, children, current))
    issue(function()
      last = last:clone()
    end)
    return last
  end)
end

local function recording_way(g)
  local way = {}
  function way.issue(command, ...)
    command(...)
  end
  function way.host(lists, body)
    g:host(lists, body)
  end
  function way.loop(flag, arms)
    g:loop(flag, arms[1])
  end
  function way.switch(flag, arms)
    g:switch(flag, arms)
  end
  function way.when(flag, arms)
    g:when(flag, arms[1], arms[2])
  end
  return way
end

-- Runs a program as a graph. `record` stands for ctx:graph when the main one is made.
function programs.run_as_graph(bench, program, record)
  local graphs, children = {}, {}
  local function recorded(body)
    return function(g)
      local p = resolve(bench, program.initial, {})
      for name, value in pairs(p) do
        p[name] = g:param(name, value)
      end
      local last = body(enter(bench, program, recording_way(g), children, p))
      return body == program.main and last:clone()
    end
  end
  for i, body in ipairs(program.children) do
    graphs[i] = bench.ctx:graph(recorded(body))
    children[i] = function(p)
      graphs[i]:launch(p)
    end
  end
  local graph <close>, output = (record or bench.ctx.graph)(bench.ctx, recorded(program.main))
  for _, child in ipairs(graphs) do
    child:close()
  end
  return outcome(bench, program, function(changes)
    bench.streams[math.max(1, random(5) - 2)]:run(graph.launch, graph, changes)
    return output
  end)
end

return programs
