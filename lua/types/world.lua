---@meta

---@class lugra.WorldOptions
---@field timeout? number seconds to wait for the others; default: LUGRA_TIMEOUT, else 600
---@field folder? string where the ranks meet; default: LUGRA_RENDEZVOUS, else in the cache
---@field context? lugra.Context default: a new one, on this rank's GPU
---@field native? lightuserdata a host's own ncclComm_t

---@class lugra.ReduceRanksOptions
---@field op? "sum"|"product"|"max"|"min"|"mean"
---@field out? lugra.Array

--- The processes of one job. All of them must make the same calls in the same order.
---@class lugra.World: lugra.Object
---@field rank integer this process's number, from 0
---@field size integer
local World = {}

--- Combines the ranks' arrays, in `x` unless there is an `out`.
---@param x lugra.Array
---@param options? lugra.ReduceRanksOptions
---@return lugra.Array
function World:all_reduce(x, options) end

--- Gives each rank the array of `root`, in `x` unless there is an `out`.
---@param x lugra.Array
---@param options? { root?: integer, out?: lugra.Array }
---@return lugra.Array
function World:broadcast(x, options) end

--- Joins the ranks' arrays along the first axis.
---@param x lugra.Array
---@param options? { out?: lugra.Array }
---@return lugra.Array
function World:all_gather(x, options) end

--- Combines the ranks' arrays, and gives this rank its share along the first axis.
---@param x lugra.Array
---@param options? lugra.ReduceRanksOptions
---@return lugra.Array
function World:reduce_scatter(x, options) end

--- Sends an array to a rank that receives it.
---@param x lugra.Array
---@param rank integer
---@return lugra.Array x
function World:send(x, rank) end

--- Fills an array with what a rank sends.
---@param x lugra.Array
---@param rank integer
---@return lugra.Array x
function World:receive(x, rank) end

--- Makes several calls together, each given as its name and arguments: { "send", x, 1 }.
---@param calls table[]
---@return lugra.Array ... the result of each
function World:group(calls) end

--- Changes how long to wait for the other ranks, as once they have got through their slow start.
---@param seconds number
function World:set_timeout(seconds) end
