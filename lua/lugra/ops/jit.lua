-- gpu.jit: makes a function run as a graph, which is recorded once for each signature of its calls.
local calls = require "lugra.ops.jit.call"
local contexts = require "lugra.common.contexts"
local errors = require "lugra.common.errors"
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local record = require "lugra.ops.jit.recording"

-- Each recording holds its temporaries, so a function keeps only those that it used last.
local MAX_RECORDINGS = 64

--- Finds the context for a call that has no array among its arguments.
---@param fn function
---@param arguments table
---@return lugra.Context
local function find_context(fn, arguments)
  local open = contexts.list "jit"
  return #open > 1
      and contexts.used_by(function()
        errors.pcall(fn, table.unpack(arguments, 1, arguments.n))
      end, table.unpack(open))
    or open[1]
end

---@param recordings table<string, lugra.JitRecording>
local function make_room(recordings)
  local count, oldest = 0, nil
  for signature, recording in pairs(recordings) do
    count = count + 1
    if not oldest or recording.used < recordings[oldest].used then oldest = signature end
  end
  if count < MAX_RECORDINGS or not oldest then return end
  recordings[oldest].graph:close()
  recordings[oldest] = nil
end

--- Returns a function like `fn` that runs as a graph. Arrays and floats may differ in each call.
---@generic F: function
---@param fn F
---@param options? { context?: lugra.Context } the context, for calls that pass no array
---@return F
return function(fn, options)
  if type(fn) ~= "function" then
    operands.fail("jit", "expected a function, got %s", operands.kind(fn))
  end
  gpu.options(options, { "context" })
  local default = options and options.context
  if default ~= nil and gpu.type(default) ~= "context" then
    operands.fail("jit", "context: expected a context")
  end

  local recordings, count = {}, 0
  return function(...)
    local arguments = table.pack(...)
    local call = calls.read(arguments)
    local recording = recordings[call.signature]
    local ctx = call.context or default or recording and recording.context
    ctx = ctx or find_context(fn, arguments)
    if ctx.recording then return fn(...) end -- its work joins the outer graph, and fuses there
    if not recording then
      recording = record(ctx, fn, call, arguments)
      make_room(recordings)
      recordings[call.signature] = recording
    end
    count = count + 1
    recording.used = count
    return recording:replay(call)
  end
end
