---@meta

--- A queue of work, which runs beside that of others unless they share bytes.
---@class lugra.Stream: lugra.Object
---@field name? string
local Stream = {}

--- Sends the work that `body` issues to this stream.
---@param body function|lugra.Launcher
---@param ... any its arguments
---@return any ... its results
function Stream:run(body, ...) end

--- Waits for its work.
function Stream:sync() end

--- An event that follows its work so far. In a recording, each launch records it anew.
---@return lugra.Event
function Stream:record() end

--- Holds its later work until the event.
---@param event lugra.Event
function Stream:wait(event) end

--- Holds its later work until `flag` is at least `value`, or with `equal` is just that.
---@param flag lugra.Array one integer of 32 or 64 bits
---@param value integer|lugra.Param
---@param options? { equal?: boolean }
function Stream:wait_value(flag, value, options) end

--- Runs `callback` at the first wait or poll after the work before it has ended, or else when its
--- context ends.
---@param callback fun()
function Stream:callback(callback) end

--- Gives the stream's CUstream, to which another library may then issue work.
---@return lightuserdata native
function Stream:share() end

--- A point in a stream's work.
---@class lugra.Event: lugra.Object
local Event = {}

--- Waits for it.
function Event:sync() end

--- Whether it has been reached.
---@return boolean
function Event:done() end

--- Waits for both events.
---@param later lugra.Event
---@return number seconds
function Event:elapsed(later) end
