-- Prints the reference, from the annotations in the files named. tools/reference runs it.
local paths = { ... }
local types = require "tools.definitions"(paths)
local faults = require "tools.surface"(types, paths)

-- What scripts call an object, where that is not its class in lower case.
local VARIABLES = { lugra = "gpu", Context = "ctx", Array = "x", Recorder = "g" }

local reached, sections = { "lugra", lugra = true }, {}

local function short(name)
  return (name:gsub("^lugra%.", ""))
end

-- A type as text, with a link to each of lugra's in it, which so gets a section.
local function linked(type)
  return (
    type:gsub("[<[|]", "\\%0"):gsub("lugra%.%w+", function(name)
      if not types[name] then
        faults[#faults + 1] = name .. " is not defined"
      elseif not reached[name] then
        reached[#reached + 1], reached[name] = name, true
      end
      return ("[%s](#%s)"):format(short(name), short(name):lower())
    end)
  )
end

local function joined(separator, ...)
  local parts = {}
  for _, part in ipairs { ... } do
    parts[#parts + 1] = part ~= "" and part or nil
  end
  return table.concat(parts, separator)
end

local function rows(head, list, cells)
  local lines = { head, (head:gsub("[^|]+", "---")) }
  for _, item in ipairs(list) do
    lines[#lines + 1] = ("| %s |"):format(table.concat(cells(item), " | "))
  end
  return #list > 0 and table.concat(lines, "\n") or ""
end

local function call(owner, it)
  local names, lines = {}, {}
  for i, param in ipairs(it.param) do
    names[i] = param.optional and "[" .. param.name .. "]" or param.name
    lines[i] = joined(" — ", ("- `%s`: %s"):format(param.name, linked(param.type)), param.note)
  end
  for _, result in ipairs(it["return"]) do
    local what = joined(" ", result.name ~= "" and "*" .. result.name .. "*" or "", result.note)
    lines[#lines + 1] = joined(" — ", "- returns " .. linked(result.type), what)
  end
  for _, form in ipairs(it.overload) do
    lines[#lines + 1] = "- also " .. linked(form:gsub("^fun", ""):gsub("self: [%w.]+, ", ""))
  end
  local variable = VARIABLES[owner] or owner:lower()
  local title = ("### `%s%s%s(%s)`"):format(variable, it.joint, it.name, table.concat(names, ", "))
  return joined("\n\n", title, it.text, table.concat(lines, "\n"))
end

local function section(name)
  local it = types[name]
  local parts = { "## " .. short(name), joined(": ", linked(it.alias or ""), it.text) }
  parts[#parts + 1] = it.parent and ("It has all that is in %s."):format(linked(it.parent))
  for _, form in ipairs(it.overload) do
    parts[#parts + 1] = ("It is called as %s."):format(linked(form:gsub("^fun", "")))
  end
  parts[#parts + 1] = rows("| value | meaning |", it.choices, function(choice)
    return { "`" .. choice.type .. "`", choice.note }
  end)
  parts[#parts + 1] = rows("| field | type | meaning |", it.field, function(field)
    local label = ("`%s%s`"):format(field.name, field.optional and "?" or "")
    return { label, linked(field.type), field.note }
  end)
  for _, method in ipairs(it.methods) do
    parts[#parts + 1] = call(short(name), method)
  end
  return joined("\n\n", table.unpack(parts))
end

local function is_object(name)
  return name == "lugra" or name == "lugra.Object" or types[name].parent == "lugra.Object"
end

for _, name in ipairs(reached) do
  sections[name] = section(name)
end
if #faults > 0 then
  io.stderr:write(table.concat(faults, "\n"), "\n")
  os.exit(false)
end

table.sort(reached, function(a, b)
  if is_object(a) ~= is_object(b) then return is_object(a) end
  return a < b
end)
local index, body = {}, {}
for i, name in ipairs(reached) do
  index[#index + 1] = is_object(name) and ("[%s](#%s)"):format(short(name), short(name):lower())
    or nil
  body[i] = sections[name]
end
print(([[
# Reference

The Lua API, as `tools/reference` writes it from the definitions that editors read. `gpu` is
`require "lugra"`. What is in brackets or has a `?` is optional. For C, the headers `lugra.h` and
`lugra_lua.h` are the reference.

%s; then the options and other types, by name.

%s]]):format(table.concat(index, ", "), table.concat(body, "\n\n")))
