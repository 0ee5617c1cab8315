-- Chooses how threads share a row. kernels/rows.cuh and kernels/tile.cuh explain the terms.
--
-- Memory stays busy only while enough bytes are on their way, and a block that is summing or
-- storing asks for none. So a good team lets a multiprocessor hold many bytes of its rows.

---@class lugra.Rows what the choice depends on
---@field count integer
---@field width integer
---@field pack integer elements in 16 bytes
---@field fit "Aligned"|"Ragged"|"Skewed"
---@field dense boolean whether every operand's rows follow each other, from an aligned start

---@class lugra.Appetite what an operation's kernel takes
---@field registers integer for a thread with no packs
---@field registers_per_pack integer
---@field most_packs integer for a thread
---@field inputs integer rows that it reads for each that it writes
---@field tiles integer? the longest ragged row, in packs, that its kernel for tiles does better
---@field spills integer? if registers hold fewer packs than this, a long row goes to shared memory
---@field loops boolean? its teams stay, and take all the rows between them

---@class lugra.Team
---@field kind "Thread"|"Warp"|"Block"|"Cluster"
---@field packs integer that each thread works on at once
---@field threads integer of the team, in one block
---@field blocks integer of the team
---@field rows integer that one block takes in a turn
---@field hold "Registers"|"Ahead"|"Shared"|"Memory"
---@field rounds integer
---@field turns integer
---@field registers integer
---@field shared integer dynamic bytes
---@field step integer? rows in each step of a tile

local WARP, PACK = 32, 16
local SMALL_BLOCK, BLOCK, LARGE_BLOCK = 128, 288, 576
local REGISTERS, MOST_REGISTERS, MOST_BLOCKS = 65536, 128, 32 -- of a multiprocessor; of a thread
local LARGEST_CLUSTER = 16
local ENOUGH, ENOUGH_IN_CLUSTERS = 3072, 5120 -- packs on a multiprocessor
local EASY_PACKS = 6 -- with more, a block waits too long for its weights
local LEAST_IN_BLOCK = 256 -- packs
local FEW_ELEMENTS = 1 << 16

---@param count integer
---@param step integer
---@return integer
local function parts(count, step)
  return -(-count // step)
end

--- The warps that fit on a multiprocessor, each quarter of which has registers of its own.
---@param registers integer
---@return integer
local function warps_for(registers)
  return math.min(REGISTERS // 4 // (WARP * math.min(registers, MOST_REGISTERS)) * 4, 64)
end

---@class lugra.Chooser
---@field rows lugra.Rows
---@field appetite lugra.Appetite
---@field device lugra.Device
---@field length integer of a row, in packs
---@field most_blocks integer in a team
---@field few boolean whether the rows are too few to fill the device
local Chooser = {}
Chooser.__index = Chooser

---@param kind "Thread"|"Warp"|"Block"|"Cluster"
---@param packs integer
---@param threads integer
---@param blocks integer
---@param extra integer? registers
---@return lugra.Team
function Chooser:team(kind, packs, threads, blocks, extra)
  local appetite, fit = self.appetite, self.rows.fit
  local registers = appetite.registers + appetite.registers_per_pack * packs + (extra or 0)
  registers = registers + (fit == "Aligned" and 0 or 12) + (fit == "Skewed" and 4 * packs or 0)
  return {
    kind = kind,
    packs = packs,
    threads = threads,
    blocks = blocks,
    rows = kind == "Warp" and SMALL_BLOCK // threads or 1,
    hold = "Registers",
    rounds = parts(self.length, packs * threads * blocks),
    turns = 1,
    registers = registers + 7 & -8,
    shared = 0,
  }
end

---@param packs integer
---@param each integer packs for a thread, in all its rounds
---@param blocks integer
---@param extra integer? registers
---@return lugra.Team
function Chooser:blocks(packs, each, blocks, extra)
  local kind = blocks > 1 and "Cluster" or "Block"
  local most =
    math.min(warps_for(self:team(kind, packs, 1, 1, extra).registers) * WARP, LARGE_BLOCK)
  local threads = math.min(parts(self.length, each * blocks * WARP) * WARP, most)
  return self:team(kind, packs, threads, blocks, extra)
end

--- The packs that a multiprocessor holds at once.
---@param team lugra.Team
---@return number
function Chooser:held(team)
  local resident =
    math.min(warps_for(team.registers) * WARP // (team.threads * team.rows), MOST_BLOCKS)
  local rows = self.appetite.inputs * (self.appetite.loops and 2 or 1) -- the next is on its way
  return resident * team.rows * rows * self.length / team.blocks
end

--- Roughly, the part of memory's speed that a team reaches. The factors are fitted to sweeps of
--- widths and teams on an H100 and an H200.
---@param team lugra.Team
---@return number
function Chooser:score(team)
  local spread = math.log(team.blocks, 2)
  -- With few rows, what counts is how long one thread takes.
  if self.few then return -team.packs - (spread > 0 and 2 or 0) + spread / 16 end
  local score = math.min(self:held(team) / (spread > 0 and ENOUGH_IN_CLUSTERS or ENOUGH), 1) ^ 0.5
  -- Ragged rows are short of instructions: an idle lane costs as many as a busy one, and a thread
  -- with few packs spends many on its sums.
  local used = self.length / (team.packs * team.threads * team.blocks)
  score = score * (self.rows.fit == "Aligned" and 1 or used ^ 0.125 * (1 - 0.4 / team.packs))
  -- Blocks start only so fast. Each waits for its weights, its slowest warp, and its cluster.
  score = score * math.min(self.length * team.rows / LEAST_IN_BLOCK, 1) ^ 0.25
  score = score * (1 - team.packs / 50) * (1 - math.max(team.threads - 256, 0) / 2560)
  -- Large clusters leave some multiprocessors empty, and for good if their teams loop.
  score = score
    * (1 - spread / (self.appetite.loops and 16 or 50))
    * (spread > 0 and team.packs < 3 and 0.95 or 1)
  local strained = team.registers > MOST_REGISTERS
    or team.kind ~= "Warp" and team.packs > EASY_PACKS
  return strained and 0.92 * score or score
end

--- The best team that holds a row in registers, if any does.
---@return lugra.Team?
function Chooser:in_registers()
  local best, best_score
  ---@param team lugra.Team
  local function consider(team)
    local score = self:score(team)
    if team.rounds == 1 and (not best or score > best_score) then
      best, best_score = team, score
    end
  end
  for packs = math.min(self.length, 2), self.appetite.most_packs do
    for shift = 0, 5 do
      -- Fewer lanes than these would each use only a part of a cache line.
      local lanes = 1 << shift
      if lanes >= 8 or packs <= 2 then consider(self:team("Warp", packs, lanes, 1, 8)) end
      if lanes <= self.most_blocks and self.length > WARP * packs * lanes then
        consider(self:blocks(packs, packs, lanes))
      end
    end
  end
  return best
end

--- A team that takes a row in rounds, from shared memory if it fits there.
---@return lugra.Team
function Chooser:in_rounds()
  local each, blocks = 12 // self.appetite.inputs, 1
  while blocks < self.most_blocks and self.length > each * blocks * (BLOCK + 2 * WARP) do
    blocks = blocks * 2
  end
  local team = self:blocks(2, each, blocks, 12)
  local bytes = PACK * team.rounds * team.packs * team.threads * self.appetite.inputs
  if self.rows.fit == "Skewed" or bytes > self.device.max_shared - 4096 then
    team = self:blocks(4, 4, blocks, 8)
    team.hold = "Memory"
  else
    team.hold, team.shared = "Shared", bytes
  end
  return team
end

--- Tiles of 16-bit elements take so many instructions that it pays to work out columns just once
--- for several of them.
---@return lugra.Team
function Chooser:tile()
  local rows, packs = self.rows, 4
  local period = rows.pack // math.min(rows.width & -rows.width, rows.pack)
  local step = math.max(period, BLOCK * rows.pack // rows.width & -period)
  local team = self:team("Block", packs, parts(step * rows.width // rows.pack, WARP) * WARP, 1, -4)
  team.step, team.rows = step, packs * step
  team.shared = (rows.pack == 2 and 16 or 8) * (packs * team.threads + 2 * team.rows + 1)
  if
    rows.pack == 8
    and self.appetite.inputs == 1
    and rows.count > 16 * team.rows * self.device.multiprocessors
  then
    team.hold, team.turns, team.registers = "Ahead", 4, team.registers + 16
  end
  return team
end

---@return lugra.Team
function Chooser:choose()
  local rows, appetite = self.rows, self.appetite
  if rows.dense and rows.width % rows.pack ~= 0 and rows.width > rows.pack then
    if self.length <= (appetite.tiles or 0) then return self:tile() end
  end
  local team = self:in_registers()
  if not team then return self:in_rounds() end
  if appetite.spills and team.blocks > 1 and not self.few and rows.fit ~= "Skewed" then
    local strained = rows.fit == "Ragged" and team.packs > EASY_PACKS
    if strained or self:held(team) < appetite.spills then return self:in_rounds() end
  end
  -- A multiprocessor has a block of a few long rows to itself, and so all of its registers.
  local alone = rows.count * team.blocks <= self.device.multiprocessors
  if alone and team.packs > 2 and team.threads <= WARP * warps_for(MOST_REGISTERS) then
    team.registers = MOST_REGISTERS
  end
  if appetite.loops and team.kind ~= "Warp" and rows.fit ~= "Skewed" then team.hold = "Ahead" end
  return team
end

---@param ctx lugra.Context
---@param rows lugra.Rows
---@param appetite lugra.Appetite
---@return lugra.Team
return function(ctx, rows, appetite)
  local chooser = setmetatable({
    rows = rows,
    appetite = appetite,
    device = ctx:attributes(),
    length = rows.fit == "Aligned" and rows.width // rows.pack
      or parts(rows.width - 1, rows.pack) + 1,
    most_blocks = ctx:supports "clusters" and LARGEST_CLUSTER or 1,
  }, Chooser)
  chooser.few = rows.count * chooser.length < chooser.device.multiprocessors * ENOUGH
  -- On a processor a barrier costs a switch of stacks for each thread, so a thread works alone.
  if ctx:supports "host_memory" and rows.count * rows.width > FEW_ELEMENTS then
    local alone = chooser:team("Thread", 4, 1, 1)
    alone.hold, alone.rows = "Memory", math.max(1, math.min(SMALL_BLOCK, 4096 // rows.width))
    return alone
  end
  local team = chooser:choose()
  team.registers = math.min(team.registers, MOST_REGISTERS)
  if team.hold == "Ahead" then
    team.shared = team.shared + PACK * team.packs * team.threads * appetite.inputs
  end
  return team
end
