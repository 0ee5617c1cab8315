---@meta

---@class lugra.GraphInfo
---@field nodes integer
---@field edges integer
---@field depth integer nodes on the longest path
---@field bytes integer of temporaries
---@field programmatic integer edges that let a kernel start before the last has ended
---@field builds integer times instantiated

---@class lugra.ParamInfo
---@field name string
---@field kind "number"|"array"|"texture"
---@field value? number|boolean of a number: what it is now
---@field dtype? lugra.Dtype of an array or texture
---@field shape? integer[] of an array or texture

--- Recorded work.
---@class lugra.Graph: lugra.Object
---@field name? string
local Graph = {}

--- Runs it on the current stream; inside another recording, copies its commands in.
---@param params? table<string, number|boolean|lugra.Array> which hold from this launch on
function Graph:launch(params) end

--- Counts its parts, after fusion.
---@return lugra.GraphInfo
function Graph:info() end

--- Lists its parameters, in the order declared.
---@return lugra.ParamInfo[]
function Graph:params() end

--- Draws its nodes, and each edge with its cause.
---@return string text for Graphviz
function Graph:dot() end

--- Saves what a launch would overwrite. Writes through stored pointers must be in `writes`.
--- `cautious` also saves all the arrays of kernels whose code lugra cannot read.
---@param options? { cautious?: boolean }
---@return lugra.Graph undo which puts that back
function Graph:snapshot(options) end

--- A graph's placeholder for a number.
---@class lugra.Param: lugra.Object
---@field value number|boolean what it is now

--- A group of commands, to name in `after`.
---@class lugra.Node: lugra.Object

---@class lugra.NodeOptions
---@field name? string
---@field after? lugra.Node|string|(lugra.Node|string)[]

--- The `g` of a recording.
---@class lugra.Recorder: lugra.Object
local Recorder = {}

--- A placeholder for a number, an array or a texture, which `graph:launch` sets by its name.
---@param name string
---@param initial number|boolean
---@return lugra.Param
---@overload fun(self: lugra.Recorder, name: string, initial: lugra.Array): lugra.Array
---@overload fun(self: lugra.Recorder, name: string, initial: lugra.Texture): lugra.Texture
function Recorder:param(name, initial) end

--- Groups what `body` issues.
---@param options? lugra.NodeOptions
---@param body function
---@return lugra.Node node
---@return any ... what `body` returned
---@overload fun(self: lugra.Recorder, body: function): lugra.Node, ...
function Recorder:node(options, body) end

--- Repeats what `body` issues while `flag` is not 0. The function itself runs once.
---@param flag lugra.Array one i32 or bool, tested before each round
---@param body fun()
function Recorder:loop(flag, body) end

--- Runs what `body` issues if `flag` is not 0, and else what `otherwise` does.
---@param flag lugra.Array one i32 or bool
---@param body fun()
---@param otherwise? fun()
function Recorder:when(flag, body, otherwise) end

--- Runs what the body at `index` issues, or nothing if there is none.
---@param index lugra.Array one i32, which counts from 1
---@param bodies fun()[]
function Recorder:switch(index, bodies) end

--- Calls `body` on each launch. It may read and write the arrays listed, and issues no other work.
---@param options { reads?: lugra.Array|lugra.Array[], writes?: lugra.Array|lugra.Array[] }|nil
---@param body fun()
function Recorder:host(options, body) end

--- Calls `pass` once the graph's function has returned, and before the graph is planned.
---@param pass fun(g: lugra.Recorder)
function Recorder:defer(pass) end

--- Returns the number of commands recorded so far. Commands are numbered from 1, in that order.
---@return integer
function Recorder:count() end

--- Returns the number of commands that use a temporary, or nil for any other array.
---@param array lugra.Array
---@return integer?
function Recorder:users(array) end

--- Returns whether these commands, in rising order, could all run at the position of the last.
---@param commands integer[]
---@return boolean
function Recorder:joinable(commands) end

--- Offers the one command that `body` issues as a replacement for several. The graph uses it while
--- they are joinable, and while no parameter makes what it writes overlap its other operands.
---@param commands integer[]
---@param body fun()
function Recorder:offer(commands, body) end
