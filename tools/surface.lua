-- Holds the definitions against the module that this interpreter has.
local gpu = require "lugra"

-- The names in the module and in each kind of object, by their class.
local function surface(paths)
  for _, path in ipairs(paths) do
    local _ = gpu[path:match "^lua/lugra/ops/([^/]*)%.lua$"] -- an operation loads when it is named
  end
  local ctx <close> = gpu.open "cpu"
  assert(ctx.arange and ctx:empty("f32", 1).sum) -- so do the methods that are written in Lua
  local classes = { lugra = gpu }
  for _, value in pairs(debug.getregistry()) do
    local name = type(value) == "table" and rawget(value, "__name")
    local index = name and name:find "^lugra%.%l+$" and value.__index
    -- A handle's __index has its methods and properties as its second upvalue.
    if type(index) == "function" then
      classes[name:gsub("%.%l", string.upper)] = select(2, debug.getupvalue(index, 2))
    end
  end
  assert(classes["lugra.Array"], "found no classes in the registry")
  return classes
end

local function members(types, class)
  local names = class.parent and members(types, types[class.parent]) or {}
  for _, list in ipairs { class.field, class.methods } do
    for _, member in ipairs(list) do
      names[member.name] = true
    end
  end
  return names
end

-- Gives a line for each difference.
return function(types, paths)
  local faults = {}
  for class, present in pairs(surface(paths)) do
    local defined = types[class] and members(types, types[class]) or {}
    local function compare(these, those, fault)
      for name in pairs(these) do
        faults[#faults + 1] = not rawget(those, name) and fault:format(class, name) or nil
      end
    end
    compare(present, defined, "%s.%s has no definition in lua/types")
    compare(defined, present, "%s.%s is defined in lua/types, but does not exist")
  end
  table.sort(faults)
  return faults
end
