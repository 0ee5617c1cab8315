-- Scratch memory for kernels whose blocks meet in global memory. It is all zeros when a launch
-- starts, and the kernel must leave it so. No launch then needs a fill before it.
local tags = require "lugra.native.tags"
local walk = require "lugra.common.walk"

local scratch = {}

local KEEP, WEAK_VALUES = { keep = true }, { __mode = "v" }

-- The launches of one stream share an array, which the collector may free between them.
---@type table<lugra.Context, table<any, {stream: lugra.Stream, array: lugra.Array}>>
local shared = setmetatable({}, { __mode = "k" })

---@param ctx lugra.Context
---@param words integer
---@return lugra.Array
local function for_stream(ctx, words)
  local stream, entries = ctx:current_stream(), shared[ctx] or setmetatable({}, WEAK_VALUES)
  for _, entry in pairs(entries) do
    if entry.stream == stream and #entry.array >= words then
      stream:close()
      return entry.array
    end
  end
  local entry = { stream = stream, array = ctx:zeros("i64", 1 << walk.log2(words)) }
  shared[ctx], entries[#entries + 1] = entries, entry
  return entry.array
end

--- Returns a function that calls a launcher with one more argument, an array of at least `words`
--- i64. A recorded launch gets an array of its own, so that it needs no edge to another.
---@param launcher lugra.Launcher
---@param words integer
---@return fun(first: lugra.Array, ...: any)
function scratch.appending(launcher, words)
  return function(first, ...)
    local ctx, arguments = first.context, { ... }
    local own <close> = ctx.recording and ctx:zeros("i64", words, KEEP)
    -- A graph that is launched twice inside another still has only the one array.
    if own then tags.always_order(own) end
    arguments[#arguments + 1] = own or for_stream(ctx, words)
    launcher(first, table.unpack(arguments))
  end
end

return scratch
