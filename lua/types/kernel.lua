---@meta

---@class lugra.CompileOptions
---@field name? string the source's name in messages
---@field defines? table<string|integer, string|number|boolean> by name, or a list of "NAME=value"
---@field include? string[] folders
---@field headers? table<string, string> texts by name
---@field options? string[] as NVRTC spells them
---@field kernels? string[] instances of templates to compile now
---@field link? string[] the paths of more source files, to compile and link with this one

--- Compiled code, with globals of its own.
---@class lugra.Module: lugra.Object
local Module = {}

--- One of its kernels. A module with one kernel needs no name.
---@param name? string such as "ns::scale<float, 4>"
---@param options? { signature?: string } a C parameter list, for a module with no source
---@return lugra.Kernel
function Module:kernel(name, options) end

--- A `__device__` or `__constant__` variable, as an array.
---@param name string
---@return lugra.Array
function Module:global(name) end

--- The names of the kernels that were compiled with it, as `kernel` takes them.
---@return string[]
function Module:kernels() end

--- A line that names the compiler, then a line for each of its warnings.
---@return string
function Module:log() end

--- Its PTX, or nil if it has none, as on `cpu`.
---@return string?
function Module:ptx() end

---@alias lugra.Size integer|lugra.Param|(integer|lugra.Param)[] a count, or {x, y, z}

---@class lugra.LaunchOptions
---@field threads? lugra.Size past one block, rounded up if the kernel has a bounds test
---@field grid? lugra.Size with `block`, in the place of `threads`
---@field block? lugra.Size
---@field cluster? lugra.Size blocks; needs "clusters"
---@field shared? integer|lugra.Param dynamic bytes
---@field carveout? integer a hint: the percentage of the L1 cache to use as shared memory
---@field cooperative? boolean lets the whole grid synchronise
---@field reads? lugra.Array|lugra.Array[] what the kernel reads by address
---@field writes? lugra.Array|lugra.Array[] what it writes by address
---@field apart? boolean refuse an argument that is written and partly overlaps another
---@field exact? boolean promises that it uses only the elements given, as its signature says

---@class lugra.KernelAttributes
---@field registers integer for each thread
---@field local_memory integer bytes for each thread
---@field shared integer static bytes for each block
---@field max_threads integer in a block
---@field waits boolean it waits for the kernels before it itself, so it needs no variant

--- A `__global__` function. Calling it with a launch size makes a launcher.
---@class lugra.Kernel: lugra.Object
---@field name string
---@field signature string such as "float a, const float *x"
---@overload fun(options: lugra.LaunchOptions): lugra.Launcher
local Kernel = {}

--- What the compiled code takes.
---@return lugra.KernelAttributes
function Kernel:attributes() end

--- How well blocks of this size fill the device.
---@param options { block: integer, shared?: integer }
---@return integer blocks that fit on one multiprocessor
function Kernel:occupancy(options) end

--- The largest cluster of such blocks that the device can run.
---@param options { block: integer, shared?: integer }
---@return integer blocks which is 1 on a device without clusters
function Kernel:max_cluster(options) end

--- A kernel and its launch size. Calling it launches.
---@class lugra.Launcher: lugra.Object, function
---@overload fun(...: any)
