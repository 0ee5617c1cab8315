-- Reads the classes and aliases that LuaCATS annotations define.

-- Splits the type at the start of `text` from the words after it.
local function split(text)
  local depth = 0
  for at, char in text:gmatch "()(.)" do
    depth = depth + (char:find "[({<]" and 1 or char:find "[)}>]" and -1 or 0)
    if char == " " and depth == 0 and not text:sub(at - 1, at - 1):find "[:,]" then
      return text:sub(1, at - 1), text:sub(at + 1)
    end
  end
  return text, ""
end

-- A field or parameter is optional by a question mark after either its name or its type.
local function slot(text)
  local name, mark, rest = text:match "^([][%w_.]+)(%??) (.*)"
  local type, note = split(rest)
  local bare = not type:find "^fun" and (type:match "^%((.*)%)%?$" or type:match "^(.*)%?$")
  return { name = name, optional = mark == "?" or bare, type = bare or type, note = note }
end

local function result(text)
  local type, rest = split(text)
  local name, note = rest:match "^(%S*) ?(.*)"
  return { type = type, name = name ~= "#" and name or "", note = note }
end

local LISTS = {
  field = slot,
  param = slot,
  ["return"] = result,
  overload = tostring,
  operator = tostring,
}

-- What a run of `---` lines says.
local function comment(lines)
  local it, text = { choices = {}, methods = {} }, {}
  for tag in pairs(LISTS) do
    it[tag] = {}
  end
  for _, line in ipairs(lines) do
    local tag, rest = line:match "^@(%a+) ?(.*)"
    if LISTS[tag] then
      table.insert(it[tag], LISTS[tag](rest))
    elseif tag == "class" then
      it.name, it.parent = rest:match "^[%w_.]+", rest:match "^[%w_.]+: ([%w_.]+)"
    elseif tag == "alias" then
      it.name, rest = rest:match "^(%S+) ?(.*)"
      it.alias, text[#text + 1] = split(rest)
    elseif line:find "^|" then
      local type, note = split(line:sub(3))
      table.insert(it.choices, { type = type, note = note:sub(3) })
    elseif not tag then
      text[#text + 1] = line:sub(2)
    end
  end
  it.text = table.concat(text, " ")
  return it
end

-- Calls `visit` with each line of a file that is no annotation, and the comment above it.
local function walk(path, visit)
  local lines = {}
  local function flush(code)
    visit(code, comment(lines))
    lines = {}
  end
  for line in io.lines(path) do
    local annotation = line:match "^%-%-%-(.*)"
    if not annotation then
      flush(line)
    else
      if annotation:find "^@alias" and (lines[#lines] or ""):find "^@alias" then flush "" end
      lines[#lines + 1] = annotation
    end
  end
  flush ""
end

-- The function that a module of lua/lugra returns is the last at its top level.
local function operation(module)
  local found
  walk("lua/" .. module:gsub("%.", "/") .. ".lua", function(code, it)
    if code:find "^return function" or code:find "^function" then found = it end
  end)
  return assert(found, module .. " returns no function")
end

-- Gives each type by its name. A class has its functions in `methods`, in the order written.
return function(paths)
  local types = {}
  for _, path in ipairs(paths) do
    local tables = {}
    walk(path, function(code, it)
      if it.name then
        types[it.name], tables[code:match "^local (%w+) = {}" or ""] = it, it
        return
      end
      local owner, joint, name = code:match "^function (%w+)([.:])([%w_]+)%("
      if not owner then
        local module
        owner, joint, name, module = code:match '^(%w+)(%.)([%w_]+) = require "(.*)"'
        if not tables[owner] then return end
        local text = it.text
        it = operation(module)
        it.text = it.text == "" and text or it.text
      end
      it.name, it.joint = name, joint
      if tables[owner] then table.insert(tables[owner].methods, it) end
    end)
  end
  return types
end
