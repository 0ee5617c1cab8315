---@meta

---@class lugra.Stream: lugra.Object
---@field name? string
local Stream = {}

--- Sends the work that `body` issues to this stream.
---@param body function|lugra.Launcher
---@param ... any its arguments
---@return any ... its results
function Stream:run(body, ...) end

function Stream:sync() end

---@return lugra.Event
function Stream:record() end

---@param event lugra.Event
function Stream:wait(event) end

--- Runs `callback` at the first wait or poll after the work before it has ended.
---@param callback fun()
function Stream:callback(callback) end

--- Gives the stream's CUstream, to which another library may then issue work.
---@return lightuserdata native
function Stream:share() end

---@class lugra.Event: lugra.Object
local Event = {}

function Event:sync() end

---@return boolean
function Event:done() end

--- Waits for both events.
---@param later lugra.Event
---@return number seconds
function Event:elapsed(later) end
