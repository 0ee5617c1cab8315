-- Usage: lua5.4 tools/stylua.lua check|format FILE...
--
-- Runs StyLua on Lua 5.4. conda-forge's build of it parses only 5.1, so each newer token goes in
-- disguised as an older one of about its width. StyLua neither adds, drops nor reorders names,
-- numbers and operators; so the nth of them that comes out is given the text of the nth put in.

---@type table<string, string>
local OPERATORS =
  { ["//"] = "..", ["<<"] = "..", [">>"] = "..", ["&"] = "+", ["|"] = "+", ["~"] = "-" }

-- Text that is the same in both versions, and is not to be looked into.
local OPAQUE =
  { "%-%-%[(=*)%[.-%]%1%]", "%-%-[^\n]*", "%[(=*)%[.-%]%1%]", "%.%.%.", "~=", "#!.-\n" }

-- Names, numbers and operators, and their disguises. The first pattern that matches wins.
local TOKENS = {
  "goto +[%w_]+",
  "::[%w_]+::",
  "_JUMP_%(%)",
  "[%a_][%w_]* *<close>",
  "[%a_][%w_]* *<const>",
  "0[xX][%x.]+[pP][+-]?%d+",
  "0[xX][%x.]+",
  "%d[%d.]*[eE][+-]?%d+",
  "%d[%d.]*",
  "[%a_][%w_]*",
  "%.%.",
  "//",
  "<<",
  ">>",
  "[-+&|~]",
}

---@param token string
---@return string
local function disguise(token)
  if token:find "^goto " or token:find "^::" then return "_JUMP_()" end
  if token:find "^[%w_]+ *<" or token:find "^0[xX].*[.pP]" then return ("_"):rep(#token) end
  return OPERATORS[token] and " " .. OPERATORS[token] .. " " or token
end

---@param text string
---@param at integer
---@param patterns string[]
---@return integer? last
local function match_end(text, at, patterns)
  for _, pattern in ipairs(patterns) do
    local _, last = text:find("^" .. pattern, at)
    if last then return last end
  end
end

---@param text string
---@param at integer
---@return integer? last
local function string_end(text, at)
  local quote = text:match("^['\"]", at)
  if not quote then return nil end
  repeat
    at = at + (text:sub(at, at) == "\\" and 2 or 1)
  until at >= #text or text:sub(at, at) == quote
  return at
end

---@param text string
---@param replace fun(token: string): string
---@return string
local function map_tokens(text, replace)
  local pieces, at = {}, 1
  while at <= #text do
    local opaque = string_end(text, at) or match_end(text, at, OPAQUE)
    local token = not opaque and match_end(text, at, TOKENS)
    local piece = text:sub(at, opaque or token or at)
    pieces[#pieces + 1] = token and replace(piece) or piece
    at = at + #piece
  end
  return table.concat(pieces)
end

---@param command string
---@param input string
---@return string output
---@return boolean? succeeded
local function filter(command, input)
  local name = os.tmpname()
  assert(io.open(name, "wb")):write(input):close()
  local child = assert(io.popen(command .. " <" .. name))
  local output, succeeded = child:read "a", child:close()
  os.remove(name)
  return output, succeeded
end

---@param source string
---@return string? formatted nil where StyLua refuses it
local function format(source)
  local originals, restored = {}, 0
  local old = map_tokens(source, function(token)
    originals[#originals + 1] = token
    return disguise(token)
  end)
  -- A string may go on after \z only in 5.4, but after a backslash in both.
  local output, succeeded = filter("stylua -", (old:gsub("\\z\n", "\\z\\\n")))
  if not succeeded then return nil end

  local new = map_tokens(output:gsub("\\z\\\n", "\\z\n"), function(token)
    restored = restored + 1
    local original = originals[restored]
    if disguise(original) == original then return token end -- as respelt: .5 becomes 0.5
    assert(disguise(original):find(token, 1, true), "StyLua changed " .. original)
    return original
  end)
  assert(restored == #originals, "StyLua dropped a token")
  return new
end

local mode, clean = arg[1], true
for _, path in ipairs { table.unpack(arg, 2) } do
  local file <close> = assert(io.open(path, "rb"))
  local source = file:read "a"
  local formatted = format(source)
  if not formatted then
    print(path .. ": StyLua cannot parse it")
    clean = false
  elseif formatted ~= source and mode == "format" then
    assert(io.open(path, "wb")):write(formatted):close()
  elseif formatted ~= source then
    io.write((filter(("diff -u %q -"):format(path), formatted)))
    clean = false
  end
end
os.exit(clean)
