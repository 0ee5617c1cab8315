---@meta lugra.native.results
-- Lets each launch of a graph write its results to new memory.

local results = {}

--- Finds the parameter that an array is a view of. A temporary first becomes the parameter `name`,
--- which is an array of bytes.
---@param g lugra.Recorder
---@param array lugra.Array
---@param name string
---@return string? param its name, or nil for an ordinary array
function results.param(g, array, name) end

--- Makes the view of a parameter's value that corresponds to a view of its placeholder.
---@param array lugra.Array
---@param value lugra.Array
---@return lugra.Array
function results.view(array, value) end

return results
