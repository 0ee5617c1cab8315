-- Reads the JSON files of a model's folder.
local cjson = require "cjson"

local json = {}

---@param path string
---@return boolean
function json.exists(path)
  local file <close> = io.open(path)
  return file ~= nil
end

---@param object table
---@param depth integer how far down to look
local function drop_nulls(object, depth)
  for key, value in pairs(object) do
    if value == cjson.null then object[key] = nil end
    if depth > 1 and type(value) == "table" then drop_nulls(value, depth - 1) end
  end
end

---The object in a file. A setting that is null counts as absent.
---@param path string
---@return table
function json.read(path)
  local file <close>, problem = io.open(path, "rb")
  if not file then error("cannot open " .. problem, 0) end
  local text = file:read "a" or ""
  local ok, object = pcall(cjson.decode, text:sub(1, 3) == "\u{FEFF}" and text:sub(4) or text)
  if not ok or type(object) ~= "table" then
    error(("%s is not a JSON object: %s"):format(path, object), 0)
  end
  drop_nulls(object, 2)
  return object
end

return json
