-- Records one call of a gpu.jit function as a graph, and replays it for calls with other values.
--
-- A replay gives what the function gave: its results, and the fields that it set in the tables
-- among its arguments. In those, each array and float that depends on the call is made anew.
local calls = require "lugra.ops.jit.call"
local floats = require "lugra.ops.jit.floats"
local gpu = require "lugra"
local operands = require "lugra.common.operands"
local results = require "lugra.native.results"

---@class lugra.JitRecording
---@field context lugra.Context
---@field graph lugra.Graph
---@field results table what the function returned, with the count in `n`
---@field changes { path: string, key: any, value: any }[] the fields that it set
---@field paths table<any, string> of the placeholders and tables that stood for arguments
---@field views table<lugra.Array, string> the parameter that each other array is a view of
---@field outputs table<string, integer> the size of each parameter that needs new memory
---@field places table<string, lugra.ArrayOptions> and where that memory is
---@field derived lugra.DerivedFloat[]
---@field held any[] what its signature names by address
---@field used integer? the number of the last call that it served
local Recording = {}
Recording.__index = Recording

-- ---- Recording ---------------------------------------------------------------------------------

---@param from table
---@param to table
---@return table to with only the fields of `from`
local function assign(from, to)
  for key in next, to do
    rawset(to, key, nil)
  end
  for key, value in next, from do
    rawset(to, key, value)
  end
  return to
end

--- Gives the placeholder that stands for the argument at a path, or else the argument itself.
---@param g lugra.Recorder
---@param call lugra.JitCall
---@param path string
---@param value any
---@return any
function Recording:stand_in(g, call, path, value)
  if call.params[path] == nil then return value end
  local placeholder = type(value) == "number" and floats.declare(g, path, value, self.derived)
    or g:param(path, value)
  self.paths[placeholder] = path
  return placeholder
end

--- Notes how a replay gets each array and float of a result.
---@param g lugra.Recorder
---@param value any
---@param seen table<table, true>
function Recording:note_result(g, value, seen)
  if self.paths[value] then return end
  if gpu.type(value) == "array" then
    local name = ("result %p"):format(value)
    self.views[value] = results.param(g, value, name)
    if self.views[value] == name then self.places[name] = { place = value.place } end
  elseif floats.name_of(value) then
    self.paths[value] = floats.name_of(value)
  elseif type(value) == "table" and not seen[value] then
    seen[value] = true
    for _, item in next, value do
      self:note_result(g, item, seen)
    end
  end
end

---@param path string
---@param before table
---@param after table
function Recording:note_changes(path, before, after)
  for key, value in next, after do
    if not rawequal(value, before[key]) then
      table.insert(self.changes, { path = path, key = key, value = value })
    end
  end
  for key in next, before do
    if rawget(after, key) == nil then table.insert(self.changes, { path = path, key = key }) end
  end
end

--- Calls the function on placeholders. The caller's own tables hold those for the time being, since
--- the function may also reach such a table in another way.
---@param g lugra.Recorder
---@param fn function
---@param call lugra.JitCall
---@param arguments table
function Recording:record(g, fn, call, arguments)
  local originals, given, list, seen = {}, {}, {}, {}
  local _ <close> = setmetatable({}, {
    __close = function()
      for fields, original in next, originals do
        assign(original, fields)
      end
    end,
  })
  for path, fields in next, call.tables do
    originals[fields], self.paths[fields] = assign(fields, {}), path
    for key, value in next, fields do
      rawset(fields, key, self:stand_in(g, call, calls.field_path(call, path, key), value))
    end
    given[path] = assign(fields, {})
  end
  for i = 1, arguments.n do
    list[i] = self:stand_in(g, call, calls.POSITIONS[i], arguments[i])
  end

  self.results = table.pack(fn(table.unpack(list, 1, arguments.n)))
  for path, fields in next, call.tables do
    self:note_changes(path, given[path], fields)
  end
  self:note_result(g, { self.results, self.changes }, seen)
end

-- ---- Replaying ---------------------------------------------------------------------------------

--- Gives the argument that a key stands for, if the key is a placeholder, or else the key.
---@param call lugra.JitCall
---@param key any
---@return any
function Recording:key_of(call, key)
  return call.params[self.paths[key]] or key
end

--- Gives this call's version of a value that the function produced.
---@param call lugra.JitCall
---@param value any
---@param made table<any, any> the versions made so far
---@return any
function Recording:version_of(call, value, made)
  local path = self.paths[value]
  if path then return call.params[path] or call.tables[path] end
  if made[value] then return made[value] end
  if self.views[value] then
    made[value] = results.view(value, call.params[self.views[value]] --[[@as lugra.Array]])
  elseif type(value) == "table" then
    made[value] = {}
    for key, item in next, value do
      made[value][self:key_of(call, key)] = self:version_of(call, item, made)
    end
    setmetatable(made[value], debug.getmetatable(value))
  end
  return made[value] or value
end

---@param call lugra.JitCall
---@return any ...
function Recording:replay(call)
  local scope <close>, params, made = operands.scope(), call.params, {}
  floats.compute(self.derived, params)
  for name, size in next, self.outputs do
    params[name] = scope(self.context:empty("u8", size, self.places[name]))
  end
  self.graph:launch(params)
  for _, change in ipairs(self.changes) do
    local key = self:key_of(call, change.key)
    rawset(call.tables[change.path], key, self:version_of(call, change.value, made))
  end
  local list = self:version_of(call, self.results, made)
  return table.unpack(list, 1, list.n)
end

---@param ctx lugra.Context
---@param fn function
---@param call lugra.JitCall
---@param arguments table
---@return lugra.JitRecording
return function(ctx, fn, call, arguments)
  local self = { context = ctx, held = call.held, paths = setmetatable({}, { __mode = "k" }) }
  self.changes, self.views, self.outputs, self.places, self.derived = {}, {}, {}, {}, {}
  setmetatable(self, Recording)
  self.graph = ctx:graph(function(g)
    self:record(g, fn, call, arguments)
  end)
  for _, param in ipairs(self.graph:params()) do
    self.outputs[param.name] = self.places[param.name] and param.shape[1]
  end
  return self
end
