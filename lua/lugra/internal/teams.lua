-- Chooses how threads share a row. kernels/rows.cuh and kernels/tile.cuh explain the terms.

---@class lugra.Rows what the choice depends on
---@field count integer
---@field width integer
---@field pack integer elements in 16 bytes
---@field fit "Aligned"|"Ragged"|"Skewed"
---@field dense boolean whether every operand's rows follow each other, from an aligned start

---@class lugra.Appetite what an operation's kernel takes
---@field registers integer for a thread with no packs
---@field registers_per_pack integer
---@field most_packs integer that a thread should hold
---@field tiles boolean? it has a kernel for tiles
---@field stashes boolean? it can keep a row in shared memory

---@class lugra.Team
---@field kind "Thread"|"Warp"|"Block"|"Cluster"
---@field packs integer that each thread holds
---@field threads integer of the team, in one block
---@field blocks integer of the team
---@field rows integer that one block takes
---@field excess "None"|"Stashed"|"Reread"
---@field shared integer dynamic bytes
---@field step integer? rows in each step of a tile

local WARP = 32
local WARPS_BLOCK = 128 -- threads in a block of small teams
local BLOCK, LARGEST_BLOCK = 256, 512
local CLUSTER, LARGEST_CLUSTER = 8, 16
local MOST_ROUNDS = 4 -- beyond which stashed rows leave room for too few blocks
local WIDEST_TILED = 640
local FEW_ELEMENTS = 1 << 16

---@param count integer
---@param step integer
---@return integer
local function parts(count, step)
  return -(-count // step)
end

---@param kind "Thread"|"Warp"|"Block"|"Cluster"
---@param packs integer
---@param threads integer
---@param rows integer
---@return lugra.Team
local function team(kind, packs, threads, rows)
  return { kind = kind, packs = packs, threads = threads, blocks = 1, rows = rows, excess = "None", shared = 0 }
end

---@param rows lugra.Rows
---@return lugra.Team
local function tile(rows)
  local period = rows.pack // math.min(rows.width & -rows.width, rows.pack)
  local step = math.max(period, BLOCK * rows.pack // rows.width & -period)
  local threads, packs = parts(step * rows.width // rows.pack, WARP) * WARP, 4
  local chosen = team("Block", packs, threads, packs * step)
  chosen.step, chosen.shared = step, 16 * (packs * threads + 2 * packs * step + 1)
  return chosen
end

--- The fewest lanes that hold a row, but never so few that a load covers under 64 bytes.
---@param length integer of a row, in packs
---@param packs integer the most for a thread
---@return lugra.Team
local function lanes(length, packs)
  local threads = 1
  while threads * packs < length or threads < math.min(length, 4) do
    threads = threads * 2
  end
  return team("Warp", parts(length, threads), threads, WARPS_BLOCK // threads)
end

--- One block or a cluster of them, which goes to shared memory only when registers cannot hold it.
---@param length integer
---@param packs integer
---@param appetite lugra.Appetite
---@param most_blocks integer
---@param shared integer the bytes that a block may stash
---@return lugra.Team
local function blocks(length, packs, appetite, most_blocks, shared)
  local count = 1
  local function threads_for(rounds)
    return parts(parts(length, count * packs * rounds), WARP) * WARP
  end
  while count < math.min(most_blocks, CLUSTER) and threads_for(1) > (count == 1 and LARGEST_BLOCK or BLOCK) do
    count = count * 2
  end
  local rounds, most_rounds = 1, appetite.stashes and MOST_ROUNDS or 1
  if count < most_blocks and threads_for(most_rounds) > BLOCK and count > 1 then count = count * 2 end
  while rounds < most_rounds and threads_for(rounds) > (most_blocks > 1 and count > 1 and BLOCK or LARGEST_BLOCK) do
    rounds = rounds + 1
  end
  local chosen = team(count > 1 and "Cluster" or "Block", packs, threads_for(rounds), 1)
  chosen.blocks, chosen.shared = count, (rounds - 1) * packs * chosen.threads * 16
  if chosen.threads > LARGEST_BLOCK or chosen.shared > shared then
    chosen.threads, chosen.excess, chosen.shared = LARGEST_BLOCK, "Reread", 0
  elseif rounds > 1 then
    chosen.excess = "Stashed"
  end
  return chosen
end

---@param ctx lugra.Context
---@param rows lugra.Rows
---@param appetite lugra.Appetite
---@return lugra.Team
return function(ctx, rows, appetite)
  local device, packs = ctx:attributes(), appetite.most_packs
  -- On a processor a barrier costs a switch of stacks for each thread, so a thread works alone.
  if ctx:supports "host_memory" and rows.count * rows.width > FEW_ELEMENTS then
    local alone = team("Thread", packs, 1, math.max(1, math.min(BLOCK, 4096 // rows.width)))
    alone.excess = "Reread"
    return alone
  end
  local ragged = rows.width % rows.pack ~= 0
  if appetite.tiles and ragged and rows.dense and rows.pack < rows.width and rows.width <= WIDEST_TILED then
    return tile(rows)
  end

  local length = rows.fit == "Aligned" and rows.width // rows.pack or parts(rows.width - 1, rows.pack) + 1
  -- With too few rows to fill the device, what counts is how long one thread takes.
  if rows.count * length < device.multiprocessors * BLOCK * packs then packs = math.min(packs, 2) end
  if length <= WARP * packs then return lanes(length, packs) end
  local most_blocks = ctx:supports "clusters" and LARGEST_CLUSTER or 1
  return blocks(length, packs, appetite, most_blocks, device.max_shared // 2)
end
