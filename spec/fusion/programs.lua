-- Random programs of the operations that fuse, over views, with updates in place. Their reductions
-- are exact in any order, so a graph must give the same bits as a stream.
local gpu = require "lugra"

local Program = {}
Program.__index = Program

function Program:draw(n)
  self.state = self.state * 6364136223846793005 + 1442695040888963407
  return (self.state >> 33) % n + 1
end

-- Mostly a recent array, so that the program has chains.
function Program:pick()
  local pool = self.pool
  return pool[self:draw(3) > 1 and #pool - self:draw(2) + 1 or self:draw(#pool)]
end

function Program:add(array)
  table.insert(self.pool, array)
end

-- Some view of a matrix that is again a matrix.
function Program:view(x)
  local choice, dim = self:draw(9), self:draw(2)
  local extent = x.shape[dim]
  if choice == 1 then return x:transpose() end
  if choice == 2 and extent > 2 then return x:slice(self:draw(2), -self:draw(2), dim) end
  if choice == 3 then return x:slice(1, -1, dim, 2) end
  if choice == 4 and x.contiguous then return x:reshape { x.shape[2], x.shape[1] } end
  return x
end

-- A view of some array, which has this shape or, with `broadcast`, can be broadcast to it.
function Program:fitting(shape, broadcast)
  for _ = 1, 20 do
    local y = self:view(self:pick())
    for dim = 1, 2 do
      local spare = y and y.shape[dim] - shape[dim]
      if y and spare > 0 then
        local first = self:draw(spare + 1)
        y = y:slice(first, first + shape[dim] - 1, dim)
      elseif y and spare < 0 then
        y = broadcast and y:slice(1, 1, dim)
      end
    end
    if y then return y end
  end
end

-- The library refuses a result that partly overlaps an input, and the program then goes on.
function Program:try(...)
  local ok, message = pcall(...)
  assert(ok or tostring(message):find "overlaps", message)
  self.refused = self.refused + (ok and 0 or 1)
end

local MAP = "x * y * a + 0.25f * x"

local function map(self, x, y)
  self:add(gpu.map(MAP, { x = x, y = y, a = 1 / self:draw(9) }))
end

local function map_into(self, x, y)
  local out = self:draw(2) == 1 and x or self:fitting(x.shape)
  self:try(gpu.map, MAP, { x = x, y = y, a = 1 / self:draw(9) }, { out = out })
end

local function copy(self, x)
  local to = self:draw(3) > 1 and self:fitting(x.shape)
  if to then return to:copy(x) end
  self:add(x:clone())
end

local function fill(self, x)
  x:select(self:draw(x.shape[1])):fill(self:draw(9) / 7)
end

local function reduce(self, x)
  local dim = ({ 1, 2 })[self:draw(3)]
  local extreme = gpu.reduce(self:draw(2) == 1 and "max" or "min", x, { dim = dim, keepdim = true })
  if self:draw(3) == 1 then return map(self, x, extreme) end
  self:add(extreme)
end

local function statements(self, x, y)
  local new = x:like():fill(1)
  self:try(gpu.map, "n = x - y; x *= 0.5f", { y = y }, { out = { n = new, x = x } })
  self:add(new)
end

local function pad(self, x)
  self:add(gpu.pad(x, 1, { value = 0.5 }))
end

local function take(self, x)
  local indices = {}
  for i = 1, self:draw(x.shape[1]) do
    indices[i] = self:draw(x.shape[1])
  end
  self:add(gpu.take(x, x.context:array("i32", indices)))
end

local function normalise(self, x)
  local choice = self:draw(3)
  if choice == 1 then return self:add(gpu.softmax(x)) end
  if choice == 2 then return self:add(gpu.rmsnorm(x)) end
  local residual = self:fitting(x.shape)
  self:try(function()
    self:add(gpu.rmsnorm(x, { residual = residual }))
  end)
end

local ACTIONS = { copy, copy, fill, reduce, reduce, statements, pad, take, normalise }
for i = 1, 10 do
  table.insert(ACTIONS, i <= 7 and map or map_into)
end

-- Runs a program on two matrices. It returns some of its arrays, and how many calls were refused.
return function(seed, length, a, b)
  local self = setmetatable({ state = seed, pool = { a, b }, refused = 0 }, Program)
  for _ = 1, length do
    local x = self:view(self:pick())
    ACTIONS[self:draw(#ACTIONS)](self, x, self:fitting(x.shape, true))
  end
  return { self:pick(), self.pool[#self.pool] }, self.refused
end
