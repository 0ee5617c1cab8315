-- An array as text: what it is, then its elements in aligned rows, cut short where it is large.

local WHOLE = 200 -- an array with more elements shows only its edges
local EDGE = 3

---@param value number|boolean|number[]
---@param dtype lugra.Dtype
---@return string
local function element(value, dtype)
  if type(value) == "table" then return ("%.6g%+.6gi"):format(value[1], value[2]) end
  if dtype == "u64" and value < 0 then -- it has wrapped around
    local tens = (value >> 1) // 5
    return ("%d%d"):format(tens, value - 10 * tens)
  end
  return math.type(value) == "float" and ("%.6g"):format(value) or tostring(value)
end

--- The texts of the elements to show, nested as the array is, with "..." for what is left out.
---@param x lugra.Array
---@param cut boolean
---@param widest { width: integer }
---@return string|table
local function gather(x, cut, widest)
  local extent = x.shape[1]
  if not extent then
    local text = element(x:get(), x.dtype)
    widest.width = math.max(widest.width, #text)
    return text
  end
  local items, i = {}, 1
  while i <= extent do
    if cut and i == EDGE + 1 and extent > 2 * EDGE then
      items[#items + 1], i = "...", extent - EDGE + 1
    end
    local part <close> = x:select(i)
    items[#items + 1], i = gather(part, cut, widest), i + 1
  end
  return items
end

---@param items string|table
---@param width integer
---@param depth integer
---@return string
local function lay_out(items, width, depth)
  if type(items) == "string" then
    return items == "..." and items or (" "):rep(width - #items) .. items
  end
  local texts = {}
  for i, item in ipairs(items) do
    texts[i] = lay_out(item, width, depth + 1)
  end
  local gap = type(items[1]) == "table" and ",\n" .. (" "):rep(depth) or ", "
  return "{" .. table.concat(texts, gap) .. "}"
end

---@param x lugra.Array
local function address_of(x)
  return x.address
end

---@param x lugra.Array
---@return string
return function(x)
  local place = x.place == "device" and "" or ", " .. x.place
  local shape = table.concat(x.shape, ", ")
  local head = ("array %s {%s} on %s%s"):format(x.dtype, shape, x.context.device, place)
  -- A temporary has no elements to show, and nor has any array while a graph records.
  if #x == 0 or x.context.recording or not pcall(address_of, x) then return head end
  local widest = { width = 0 }
  local items = gather(x, #x > WHOLE, widest)
  return head .. "\n" .. lay_out(items, widest.width, 1)
end
