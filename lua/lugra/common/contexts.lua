-- Finds the context that a function works on, where no argument tells.
local errors = require "lugra.common.errors"
local gpu = require "lugra"
local operands = require "lugra.common.operands"

local contexts = {}

-- All open contexts record at once, and each takes room on Lua's C stack.
local MAX_CONTEXTS = 24

--- Lists the open contexts, of which there must be at least one, and few enough to search.
---@param operation string
---@return lugra.Context[]
function contexts.list(operation)
  if #gpu.contexts() > MAX_CONTEXTS then collectgarbage() end
  local list = gpu.contexts()
  if #list == 0 or #list > MAX_CONTEXTS then
    operands.fail(operation, "%d contexts are open, so name one with the option 'context'", #list)
  end
  return list
end

--- Calls `work` while the contexts record, so that none of it runs. Returns a context that it used.
---@param work function
---@param ctx lugra.Context?
---@param ... lugra.Context
---@return lugra.Context?
function contexts.used_by(work, ctx, ...)
  if not ctx then return work() end
  local others, used = { ... }, nil
  errors.pcall(ctx.graph, ctx, function(g)
    used = contexts.used_by(work, table.unpack(others)) or g:count() > 0 and ctx or nil
    error() -- abandons the recording, to save building the graph
  end)
  return used
end

return contexts
