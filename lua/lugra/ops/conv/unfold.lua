-- Rewrites a convolution of few channels, such as a network's first, as one of many.
--
-- cuDNN's kernels for the tensor cores are slow on a picture's three channels. So the pixels under
-- each row of the window become the channels of one pixel, and the window becomes one pixel wide.
-- Each sum keeps its terms, and gains only products of zero by zero.
local Convolution = require "lugra.ops.conv.convolution"
local gpu = require "lugra"
local walk = require "lugra.common.walk"

local FEW_CHANNELS, LEAST_TAPS = 16, 4 -- a narrower window does not pay for the extra pass
local LEAST_UNFOLDED, MOST_UNFOLDED = 8, 128 -- channels
local MOST_ELEMENTS = 1 << 28 -- of the unfolded images, and of a padded row

local unfold = {}

--- Says which columns of an array lie under each position of a window.
---@class lugra.Windows
---@field count integer of positions along a row
---@field taps integer the window's width
---@field stride integer
---@field padding integer
---@field dilation integer

---@param job lugra.Convolution
---@param weight lugra.Array
---@param out lugra.Array
---@return lugra.Windows
local function windows_of(job, weight, out)
  local axes, settings = job.axes, job.settings
  return {
    count = out.shape[axes + 2],
    taps = weight.shape[axes + 2],
    stride = settings[axes],
    padding = settings[2 * axes],
    dilation = settings[3 * axes],
  }
end

--- Rounds a count of channels up to one for which cuDNN has fast kernels.
---@param channels integer
---@return integer
local function rounded(channels)
  return channels <= 16 and 16 or walk.ceil_div(channels, 32) * 32
end

--- Whether unfolding is faster. Here and below, the arrays are batches with their channels second.
---@param job lugra.Convolution
---@param x lugra.Array
---@param weight lugra.Array
---@param out lugra.Array
---@return boolean
function unfold.pays(job, x, weight, out)
  local tensor_cores = gpu.sizeof(x.dtype) == 2 or x.dtype == "f32" and job.settings.tf32
  local channels, width = x.shape[2], x.shape[job.axes + 2]
  if not tensor_cores or channels > FEW_CHANNELS or #x == 0 then return false end
  local windows = windows_of(job, weight, out)
  local unfolded, rows = channels * windows.taps, #x // channels // width
  return weight.shape[2] == channels -- so there is one group
    and windows.taps >= LEAST_TAPS
    and unfolded >= LEAST_UNFOLDED
    and unfolded <= MOST_UNFOLDED
    and width + 2 * windows.padding <= MOST_ELEMENTS
    and rows <= MOST_ELEMENTS // (windows.count * rounded(unfolded))
    and x.context:supports "cuDNN"
end

--- Returns a batch with a column for each position of the window. In memory its channels are last.
---@param job lugra.Convolution
---@param array lugra.Array
---@param windows lugra.Windows
---@param scope lugra.Scope
---@return lugra.Array
local function gather(job, array, windows, scope)
  local source = scope(array:permute(Convolution.CHANNELS_LAST[job.axes]))
  local shape, indices = source.shape, {}
  local rank, channels = #shape, shape[#shape]
  for axis = 1, rank do
    indices[axis] = ("(int)lugra::index(%d)"):format(axis - 1)
  end
  local first = ("%s * %d - %d"):format(indices[rank - 1], windows.stride, windows.padding)
  local tap = ("%s / %d"):format(indices[rank], channels)
  local column = ("%s + %s * %d"):format(first, tap, windows.dilation)
  indices[rank - 1] = ("%s < %d ? %s : -1"):format(tap, windows.taps, column)
  indices[rank] = ("%s %% %d"):format(indices[rank], channels)
  shape[rank - 1], shape[rank] = windows.count, rounded(channels * windows.taps)
  local text = ("lugra::value_or(x(%s), 0)"):format(table.concat(indices, ", "))
  local dense = gpu.map(text, { x = gpu.whole(source) }, { shape = shape, dtype = array.dtype })
  return scope(scope(dense):permute(Convolution.CHANNELS_SECOND[job.axes]))
end

--- Returns the operands of a convolution that has the same result.
---@param job lugra.Convolution
---@param x lugra.Array
---@param weight lugra.Array
---@param out lugra.Array
---@param scope lugra.Scope
---@return lugra.Array x
---@return lugra.Array weight
---@return lugra.ConvSettings
function unfold.apply(job, x, weight, out, scope)
  local axes, windows = job.axes, windows_of(job, weight, out)
  local whole_row = { count = 1, taps = windows.taps, stride = 1, padding = 0, dilation = 1 }
  local settings = { tf32 = job.settings.tf32, table.unpack(job.settings) }
  settings[axes], settings[2 * axes], settings[3 * axes] = 1, 0, 1
  return gather(job, x, windows, scope), gather(job, weight, whole_row, scope), settings
end

return unfold
