-- Asks for the fusion pass to run when a recording ends. The pass is loaded only then.

---@type table<lugra.Recorder, boolean>
local requested = setmetatable({}, { __mode = "k" })

---@param g lugra.Recorder
local function fuse(g)
  requested[g] = nil
  require "lugra.fusion"(g)
end

--- Fusion runs after the passes that the script and other operations have deferred, so that it sees
--- their commands and keeps clear of their replacements.
---@param g lugra.Recorder
local function fuse_last(g)
  g:defer(fuse)
end

---@param g lugra.Recorder
return function(g)
  if not requested[g] then g:defer(fuse_last) end
  requested[g] = true
end
