---@meta

---@alias lugra.AddressMode
---| "clamp" # the nearest texel; the default
---| "border" # 0
---| "wrap" # the texture repeats; needs `normalized`
---| "mirror" # it repeats, flipped each time; needs `normalized`

---@class lugra.TextureOptions
---@field filter? "nearest"|"linear"
---@field address? lugra.AddressMode|lugra.AddressMode[] what lies outside; a list is for {x, y, z}
---@field normalized? boolean coordinates go from 0 to 1
---@field channels? integer the extent of the last axis, from 1 to 4, which then holds one texel
---@field as_float? boolean 8-bit and 16-bit integers read as floats up to 1; "linear" implies it
---@field layered? boolean the first axis counts layers
---@field cubemap? boolean the first axis has the six square faces of a cube
---@field storage? "auto"|"array"|"linear" if 1-D: "linear" for tex1Dfetch, "array" for all else

--- Texels for a kernel's `cudaTextureObject_t` or `cudaSurfaceObject_t` parameter.
---@class lugra.Texture: lugra.Object
---@field dtype lugra.Dtype
---@field shape integer[] that of the array that it was made from
---@field handle integer its cudaTextureObject_t, to store in device memory
---@field surface_handle? integer its cudaSurfaceObject_t, unless it is too large to be a surface
local Texture = {}

--- Replaces its texels.
---@param source lugra.Array of its type and shape
---@return lugra.Texture self
function Texture:copy(source) end

---@class lugra.TensorMapOptions
---@field box lugra.Shape the shape of one copy, with its axes in the array's order
---@field swizzle? 0|32|64|128 bytes

--- An array's description, for a kernel's `CUtensorMap` parameter.
---@class lugra.TensorMap: lugra.Object
