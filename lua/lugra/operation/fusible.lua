-- The one place where a recorded launch of an operation is handed to fusion.
local fuse = require "lugra.expr.fusion"
local step = require "lugra.expr.step"
local tags = require "lugra.native.tags"

--- Returns a function that launches a plan's launcher with the same arguments. While a graph is
--- recording, it also tags the command with the plan, so that fusion finds it in the graph.
---@param plan lugra.Plan
---@return fun(out: lugra.Array, ...: any)
return function(plan)
  local launcher = plan.launch.launcher
  if not step.is_plain(plan.step) then
    return function(...)
      launcher(...)
    end
  end
  return function(out, ...)
    local g = out.context.recording
    local before = g and g:count()
    launcher(out, ...)
    -- A launch adds no command if it is empty, or if it is the replacement in a `g:offer`.
    if g and g:count() > before and tags.set(g, plan) then g:defer(fuse) end
  end
end
