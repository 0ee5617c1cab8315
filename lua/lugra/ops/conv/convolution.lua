-- What the convolutions and their gradients share. It turns PyTorch's options into the core's
-- settings, and the caller's arrays into batches whose second axis is the channels.
local library = require "lugra.native.library"
local operands = require "lugra.common.operands"

local fail = operands.fail

local MOST = (1 << 31) - 1

---@class lugra.Convolution
---@field operation string
---@field axes integer the count of spatial axes, 2 or 3
---@field channels_last boolean
---@field settings lugra.ConvSettings
---@field extra integer[]? the zeros that an even window needs after the image on each axis, if any
---@field shape integer[] of the result, as the caller sees it
---@field channels integer of the result
local Convolution = {}
Convolution.__index = Convolution

local LAYOUTS = { [2] = { "nchw", "nhwc" }, [3] = { "ncdhw", "ndhwc" } }

-- These move the channels of a batch from the last axis to the second, and back.
Convolution.CHANNELS_SECOND = { [2] = { 1, 4, 2, 3 }, [3] = { 1, 5, 2, 3, 4 } }
Convolution.CHANNELS_LAST = { [2] = { 1, 3, 4, 2 }, [3] = { 1, 3, 4, 5, 2 } }

--- The declaration of an operation's settings.
---@param axes integer
---@return table
function Convolution.declare_settings(axes)
  return {
    stride = "any",
    padding = "any",
    dilation = "any",
    groups = "any",
    layout = { choices = LAYOUTS[axes] },
    tf32 = "boolean",
  }
end

---@param name string
---@param value any
---@param least integer which is also the default
---@return integer
function Convolution:number(name, value, least)
  if value == nil then return least end
  local whole = math.type(value) and math.tointeger(value)
  if not whole or whole < least or whole > MOST then
    fail(self.operation, "%s: expected an integer from %d to %d, got %s", name, least, MOST, value)
  end
  return whole --[[@as integer]]
end

---@param name string
---@param value any
---@param least integer
---@return integer[]
function Convolution:for_each_axis(name, value, least)
  local numbers, is_list = {}, type(value) == "table"
  if is_list and #value ~= self.axes then
    local count = self.axes == 2 and "two" or "three"
    fail(self.operation, "%s: expected one number or %s, got %d", name, count, #value)
  end
  for i = 1, self.axes do
    local each = value
    if is_list then each = value[i] end
    numbers[i] = self:number(name, each, least)
  end
  return numbers
end

--- Views one of the caller's arrays as a batch with its channels second.
---@param array lugra.Array
---@param scope lugra.Scope
---@return lugra.Array
function Convolution:view(array, scope)
  if #array.shape == self.axes + 1 then
    array = scope(array:reshape { 1, table.unpack(array.shape) })
  end
  if not self.channels_last then return array end
  return scope(array:permute(Convolution.CHANNELS_SECOND[self.axes]))
end

--- Makes room for the extra zeros after a batch of images, if there are any.
---@param image lugra.Array
---@param scope lugra.Scope
---@return lugra.Array whole a new array of zeros, or else `image`
---@return lugra.Array part the view of it that stands for `image`
function Convolution:padded(image, scope)
  if not self.extra then return image, image end
  local shape = image.shape
  for i, extra in ipairs(self.extra) do
    shape[2 + i] = shape[2 + i] + extra
  end
  if self.channels_last then table.insert(shape, table.remove(shape, 2)) end
  local whole = self:view(scope(image.context:zeros(image.dtype, shape)), scope)
  local part = whole
  for axis = 3, #shape do
    part = scope(part:slice(1, image.shape[axis], axis))
  end
  return whole, part
end

--- Gives the input and the weight as the core takes them, once it has checked that they match.
---@param x lugra.Array
---@param weight lugra.Array
---@param scope lugra.Scope
---@return lugra.Array x
---@return lugra.Array weight
function Convolution:operands(x, weight, scope)
  x, weight = self:view(x, scope), self:view(weight, scope)
  local whole, part = self:padded(x, scope)
  if part ~= x then part:copy(x) end
  library.check_conv(whole, weight, self.settings)
  return whole, weight
end

---@param operation string
---@param axes integer
---@param x lugra.Layout
---@param weight lugra.Layout
---@param bias lugra.Layout?
---@param options lugra.ConvOptions
---@return lugra.Convolution
function Convolution.new(operation, axes, x, weight, bias, options)
  local rank, last = #x.shape, options.layout == LAYOUTS[axes][2]
  if rank < axes + 1 or rank > axes + 2 or #weight.shape ~= axes + 2 then
    local message = "expected x with %d or %d axes and a weight with %d, got %s and %s"
    local given = { operands.describe(x), operands.describe(weight) }
    fail(operation, message, axes + 1, axes + 2, axes + 2, table.unpack(given))
  end
  local self = { operation = operation, axes = axes, channels_last = last, shape = x.shape }
  setmetatable(self, Convolution)
  self.channels = weight.shape[1]
  self.shape[last and rank or rank - axes] = self.channels

  local stride = self:for_each_axis("stride", options.stride, 1)
  local dilation = self:for_each_axis("dilation", options.dilation, 1)
  local named = options.padding == "same" or options.padding == "valid"
  local padding = self:for_each_axis("padding", named and 0 or options.padding, 0)
  local extra = {}
  self.settings = {}
  for i = 1, axes do
    local axis = (last and 1 or 2) + i -- in a batch
    local span = dilation[i] * math.max(weight.shape[axis] - 1, 0)
    extra[i] = 0
    if options.padding == "same" then
      if stride[i] > 1 then fail(operation, 'padding "same" needs a stride of 1') end
      padding[i], extra[i] = self:number("padding", span // 2, 0), span % 2
    end
    if extra[i] > 0 then self.extra = extra end
    -- The core refuses a window that is larger than the padded image, when the plan runs.
    local own = axis + rank - axes - 2
    local extent = self.shape[own] + extra[i] + 2 * padding[i]
    self.shape[own] = math.max(extent - span - 1, 0) // stride[i] + 1
    self.settings[i], self.settings[axes + i] = stride[i], padding[i]
    self.settings[2 * axes + i] = dilation[i]
  end
  self.settings[3 * axes + 1] = self:number("groups", options.groups, 1)
  self.settings.tf32 = options.tf32
  if bias then operands.expect(operation, "bias", bias, x.dtype, { self.channels }) end
  return self
end

return Convolution
