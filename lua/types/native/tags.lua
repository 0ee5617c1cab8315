---@meta lugra.native.tags
-- Lets a pass mark commands while a graph is recording, read them back, and replace them.

local tags = {}

---@class lugra.SurveyedOperand
---@field value lugra.Array|lugra.Param|number|boolean
---@field buffer integer? of an array: the same for all views of one allocation or parameter
---@field offset integer? of an array in its buffer, in bytes
---@field writer integer? the last command that wrote any of an array's bytes

---@class lugra.SurveyedCommand
---@field number integer as `g:count` gave it
---@field tag any nil for a copy, whose operands are its target and its source
---@field region string only commands of one region can be replaced together
---@field operands lugra.SurveyedOperand[]

--- Tags the command that was recorded last.
---@param g lugra.Recorder
---@param tag any
function tags.set(g, tag) end

--- Lists the tagged commands and the copies in device memory, in order, and removes the tags.
---@param g lugra.Recorder
---@param window integer how many commands back to look for writers and conflicts
---@return lugra.SurveyedCommand[]
---@return integer[] conflicts pairs of commands that must keep their order; one may be unlisted
---@return table<lightuserdata, lugra.Object> handles a new one for each array and parameter
function tags.take(g, window) end

--- Called first in the body of `g:offer`, this makes the replacement run at one of its commands.
---@param g lugra.Recorder
---@param command integer
function tags.place(g, command) end

--- Makes any view within the bytes that an array spans.
---@param array lugra.Array
---@param offset integer in bytes, from the start of the array's buffer
---@param shape integer[]
---@param strides integer[]
---@return lugra.Array
function tags.view(array, offset, shape, strides) end

--- Makes graphs order the commands that use an array, even with `infer = false`.
---@param array lugra.Array
function tags.always_order(array) end

return tags
