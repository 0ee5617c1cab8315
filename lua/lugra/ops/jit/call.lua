-- Reads the arguments of one call of a gpu.jit function, also inside tables.
--
-- Each value has a path, such as `2["w"]` for the field `w` of the second argument. Arrays and
-- floats become the graph's parameters, under their paths. The signature describes all the rest.
local gpu = require "lugra"

local type_of, math_type = gpu.type, math.type

---@class lugra.JitCall
---@field signature string equal for calls that one recording can serve
---@field context lugra.Context? that of an array among the arguments
---@field params table<string, lugra.Array|number> by path
---@field tables table<string, table> by path
---@field paths table<table, string> of each table
---@field held any[] what the signature names by its address, which must not be used again
---@field parts string[] of the signature
---@field keys table<any, true>? the keys of those tables that are userdata, such as arrays

local call = {}

---@param self lugra.JitCall
---@param value any
---@return string
local function text_of(self, value)
  local kind = type(value)
  if kind == "number" or kind == "string" or kind == "boolean" or kind == "nil" then
    return ("%q"):format(value)
  end
  self.held[#self.held + 1] = value
  return ("%p"):format(value)
end

---@param self lugra.JitCall
---@param path string of a table
---@param key any
---@return string
function call.field_path(self, path, key)
  return path .. "[" .. text_of(self, key) .. "]"
end

---@param self lugra.JitCall
---@param path string
---@param value any
local function read(self, path, value)
  local text
  if type_of(value) == "array" then
    self.params[path], self.context, text = value, self.context or value.context, value.layout
  elseif math_type(value) == "float" then
    self.params[path], text = value, "float"
  elseif type(value) ~= "table" then
    text = text_of(self, value)
  elseif self.paths[value] then
    text = "the table " .. self.paths[value]
  else
    self.tables[path], self.paths[value] = value, path
    text = "a table of class " .. text_of(self, getmetatable(value))
    for key, item in next, value do
      if type(key) == "userdata" then
        self.keys = self.keys or {}
        self.keys[key] = true
      end
      read(self, call.field_path(self, path, key), item)
    end
  end
  self.parts[#self.parts + 1] = path .. "=" .. text
end

--- An array that is also a key of a table does not become a parameter, because the function could
--- not look up its placeholder in that table. The signature names it by its address.
---@param self lugra.JitCall
local function keep_keys(self)
  for path, value in next, self.params do
    if self.keys[value] then
      self.params[path] = nil
      table.insert(self.parts, path .. " is " .. text_of(self, value))
    end
  end
end

--- The path of each argument, made once.
---@type table<integer, string>
call.POSITIONS = setmetatable({}, {
  __index = function(paths, i)
    paths[i] = tostring(i)
    return paths[i]
  end,
})

---@param arguments table with their count in `n`
---@return lugra.JitCall
function call.read(arguments)
  local self = { params = {}, tables = {}, paths = {}, held = {}, parts = {} }
  for i = 1, arguments.n do
    read(self, call.POSITIONS[i], arguments[i])
  end
  if self.keys then keep_keys(self) end
  if next(self.tables) then table.sort(self.parts) end -- equal tables may list fields in any order
  self.signature = text_of(self, self.context) .. table.concat(self.parts, "\n")
  return self
end

return call
