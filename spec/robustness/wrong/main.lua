-- Calls every entry point with wrong arguments, in the current folder, and prints what misbehaved.
-- $OPERATIONS names those that load on first use. $SEED and $ROUNDS set the random part.
local folder = arg[0]:match "^(.*)/"
local gpu = require "lugra"
local fixtures, values_of = dofile(folder .. "/calls.lua"), dofile(folder .. "/values.lua")
local ctx, make, calls = fixtures.ctx, fixtures.make, fixtures.calls
local other = make.context()

local function sorted_keys(t)
  local keys = {}
  for key in pairs(t) do
    table.insert(keys, key)
  end
  table.sort(keys, function(a, b)
    return tostring(a) < tostring(b)
  end)
  return keys
end

-- Finding the entry points ------------------------------------------------------------------------

local entries = {}

local function add_functions(owner, functions)
  for name, value in pairs(functions) do
    if type(value) == "function" then entries[owner .. "." .. name] = value end
  end
end

for name in os.getenv("OPERATIONS"):gmatch "%S+" do
  assert(gpu[name], name)
end
add_functions("gpu", gpu)

-- A class's metatable is in the registry, and its __index holds its methods and properties.
for _, class in pairs(debug.getregistry()) do
  local name = type(class) == "table" and tostring(rawget(class, "__name")):match "^lugra%.(%a+)$"
  if name and class.__tostring then
    add_functions(name, class)
    if type(class.__index) == "function" then
      local members = select(2, debug.getupvalue(class.__index, 2))
      add_functions(name, members)
      for key, member in pairs(members) do
        entries[name .. "." .. key] = type(member) == "function" and member
          or function(self)
            return class.__index(self, key)
          end
      end
    end
  end
end

-- Whoever takes a tensor must free it.
local export = entries["array.to_dlpack"]
entries["array.to_dlpack"] = function(x, ...)
  local tensor = export(x, ...)
  x.context:from_dlpack(tensor)
end

-- Making one call ---------------------------------------------------------------------------------

local count, complaints = 0, {}

local function complain(name, what, complaint)
  local key = name .. complaint:sub(1, 60)
  complaints[key] = complaints[key] or ("%s with %s: %s"):format(name, what, complaint:sub(1, 200))
end

-- Stands for the recorder, which lasts for one call. What is recorded is never launched.
local RECORDER = {}

local function attempt(name, arguments, recorded)
  local function call(g)
    local self = arguments[1]
    entries[name](self == RECORDER and g or self, table.unpack(arguments, 2, arguments.n))
  end
  -- A wait for a wrong value would never end, so it is only recorded.
  recorded = recorded or name == "stream.wait_value"
  if not recorded and not name:find "^recorder" then return pcall(call) end
  return pcall(ctx.graph, ctx, function(g)
    fixtures.clear()
    fixtures.clear()
    call(g)
  end)
end

-- An error must not be a slip in lugra's own Lua, which would name one of its lines.
local function try(name, what, arguments, recorded)
  local ok, message = attempt(name, arguments, recorded)
  count = count + 1
  if not ok and type(message) ~= "string" then
    complain(name, what, "the error is a " .. type(message))
  elseif not ok and message:find "lugra%.[%w_.]+:%d+: " then
    complain(name, what, message)
  end
  return ok
end

-- Spoiling arguments ------------------------------------------------------------------------------

-- The paths to each argument, and to each item of those that are tables.
local function list_places(value, path, places)
  for _, key in ipairs(sorted_keys(value)) do
    local place = { table.unpack(path) }
    table.insert(place, key)
    if #path > 0 or math.type(key) then
      table.insert(places, place)
      if type(value[key]) == "table" then list_places(value[key], place, places) end
    end
  end
  return places
end

local function replaced(value, place, wrong, depth)
  if not place[depth] then return wrong end
  local copy = {}
  for key, item in next, type(value) == "table" and value or {} do
    copy[key] = item
  end
  copy[place[depth]] = replaced(copy[place[depth]], place, wrong, depth + 1)
  return copy
end

local function good_arguments(name)
  local class, call = name:match "^%a+", calls[name] or {}
  local arguments = table.pack(table.unpack(call, 1, call.n or #call))
  if class == "gpu" then return arguments end
  local closes = name:find "close$" or name:find "__gc$"
  local self = class == "recorder" and RECORDER
    or class == "context" and not closes and ctx
    or make[class] and make[class]()
  return table.pack(self, table.unpack(arguments, 1, arguments.n))
end

local function spoil_each_place(name, good, values)
  local call = calls[name]
  if call and not call.fails then
    local ok, message = attempt(name, good)
    if not ok then complain(name, "good arguments", message) end
  end
  for _, place in ipairs(list_places(good, {}, {})) do
    local where = table.concat(place, ".")
    for _, wrong in ipairs(values) do
      local what = ("%s at %s"):format(wrong[1], where)
      local ok = try(name, what, replaced(good, place, wrong[2], 1))
      if ok and wrong.useless and call and call.takes_any ~= where then
        complain(name, what, "it was accepted at " .. where)
      end
    end
  end
end

-- Several places at once, also past the last argument, and half the time in a recording.
local function spoil_at_random(name, good, values)
  local places = list_places(good, {}, {})
  for position = good.n + 1, calls[name] and good.n + 1 or 3 do
    table.insert(places, { position })
  end
  local arguments, what = good, {}
  for i = 1, math.random(3) do
    local place, wrong = places[math.random(#places)], values[math.random(#values)]
    arguments = replaced(arguments, place, wrong[2], 1)
    arguments.n = math.max(arguments.n, place[1])
    what[i] = ("%s at %s"):format(wrong[1], table.concat(place, "."))
  end
  try(name, table.concat(what, " and "), arguments, math.random(2) == 1)
end

for name in pairs(calls) do
  assert(entries[name], name .. " was not found")
end
for _, name in ipairs(sorted_keys(entries)) do
  math.randomseed(tonumber(os.getenv "SEED") or 1)
  local good, values = good_arguments(name), values_of(make, other)
  spoil_each_place(name, good, values)
  for _ = 1, tonumber(os.getenv "ROUNDS") or 50 do
    spoil_at_random(name, good, values)
  end
  -- Each wait reports one callback that raised.
  for _ = 1, count do
    if pcall(ctx.sync, ctx) then break end
  end
  assert(make.array():get(2, 4) == 1 and not ctx.recording, name)
  collectgarbage()
end

for _, key in ipairs(sorted_keys(complaints)) do
  print(complaints[key])
end
print(("made %d calls of %d entry points"):format(count, #sorted_keys(entries)))
