---@meta

---@alias lugra.Integer "i8"|"u8"|"i16"|"u16"|"i32"|"u32"|"i64"|"u64"
---@alias lugra.Dtype lugra.Integer|"bool"|"f16"|"bf16"|"f32"|"f64"|"c64"
---@alias lugra.Place "device"|"pinned"|"managed"
---@alias lugra.Shape integer|integer[] a count, or up to 8 extents
---@alias lugra.Element number|boolean|number[] a complex one is {real, imaginary}

---@class lugra.ArrayOptions
---@field place? lugra.Place "device" by default
---@field keep? boolean in a graph: an ordinary array, not a temporary

---@class lugra.DataOptions: lugra.ArrayOptions
---@field shape? lugra.Shape that of the nested tables by default

--- Indices start at 1, and negative ones count from the end. `#x` counts all the elements.
---@class lugra.Array: lugra.Object
---@field dtype lugra.Dtype
---@field shape integer[]
---@field strides integer[] in elements
---@field contiguous boolean
---@field alignment integer of the first element, in bytes, up to 256
---@field place lugra.Place
---@field address integer of the first element
---@field layout string a key for its type, shape, strides and alignment up to 16 bytes
---@operator len: integer
local Array = {}

--- The elements from `first` to `last`, both included, along `dim`, which is 1 by default.
---@param first integer
---@param last integer
---@param dim? integer
---@return lugra.Array view
function Array:slice(first, last, dim) end

--- One position along `dim`, which is 1 by default.
---@param index integer
---@param dim? integer
---@return lugra.Array view without that axis
function Array:select(index, dim) end

--- The same elements in another shape. What would need a copy is an error.
---@param shape lugra.Shape one extent may be -1, for whatever fits
---@return lugra.Array view
function Array:reshape(shape) end

--- Swaps two axes, by default the last two.
---@param a? integer
---@param b? integer
---@return lugra.Array view
function Array:transpose(a, b) end

--- Takes the elements as another type, without converting them.
---@param dtype lugra.Dtype
---@return lugra.Array view of the same bytes
function Array:view(dtype) end

--- Whether two arrays share bytes. What is too intricate to rule out counts as "partial".
---@param other lugra.Array
---@return "same"|"partial"|nil
function Array:overlap(other) end

--- Sets every element.
---@param value lugra.Element|lugra.Param
---@return lugra.Array self
function Array:fill(value) end

--- Overwrites it from an array of the same shape and type, nested or flat lists, or bytes.
---@param source lugra.Array|any[]|string
---@return lugra.Array self
function Array:copy(source) end

--- A new array with the same elements.
---@param options? lugra.ArrayOptions
---@return lugra.Array copy which is contiguous
function Array:clone(options) end

--- A new array of the same type and shape, whose elements are not set.
---@param options? lugra.ArrayOptions
---@return lugra.Array
function Array:like(options) end

--- Moves a managed array's pages ahead of their use.
---@param destination? "device"|"host"
---@return lugra.Array self
function Array:prefetch(destination) end

--- Reads it back, after the work that it depends on.
---@return any elements in nested tables
function Array:totable() end

--- As `totable`, but packed.
---@return string elements in row-major order
function Array:bytes() end

--- Reads one element. An array of one element needs no index.
---@param ... integer an index for each axis
---@return any element
function Array:get(...) end

--- Writes one element.
---@param ... lugra.Element|lugra.Param an index for each axis, then the value
---@return lugra.Array self
function Array:set(...) end

--- Exports the array, with no copy, to the stream where work goes now.
---@return lightuserdata tensor a DLManagedTensor, whose deleter the consumer must call
function Array:to_dlpack() end

--- Waits for a shareable array, and describes it for `open_ipc` in another process.
---@return string handle
function Array:ipc_handle() end
