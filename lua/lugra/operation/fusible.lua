-- The one place where a recorded launch of an operation is handed to fusion.
local request = require "lugra.fusion.request"
local tags = require "lugra.native.tags"

--- What fusion needs of a plan. The launcher of a map or a reduction takes the first result, then
--- one argument for each of the step's names, and then the other results.
---@class lugra.Plan
---@field step lugra.Step? of a map or a reduction
---@field job lugra.Reduction? of a reduction
---@field calls (fun(operands: lugra.Slot[]): lugra.Call[])? in place of those: see rows/fused.lua

--- Returns a function that calls a launcher with the same arguments. While a graph is recording, it
--- also tags the command with the plan, so that fusion finds it in the graph.
---@param launcher lugra.Launcher|function
---@param plan lugra.Plan
---@param array integer? the position of an argument that is always an array; 1 by default
---@return fun(...: any)
return function(launcher, plan, array)
  return function(...)
    local g = select(array or 1, ...).context.recording
    local before = g and g:count()
    launcher(...)
    -- A launch adds no command if it is empty, or if it is the replacement in a `g:offer`.
    if not g or g:count() == before then return end
    tags.set(g, plan)
    request(g)
  end
end
