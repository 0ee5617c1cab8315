-- Designs the one kernel that does the work of several calls, or finds that there is none.
--
-- A kernel has one or two *stages*. A stage visits the elements of a space, and for each it loads,
-- computes and stores. Maps and copies need only one stage. With reductions or a row operation,
-- which are called *pivots* here, the early stage feeds the pivots, and the late one is given their
-- results.
-- After reductions it visits those results, or *spreads* them over the rows that they came from.
--
-- A call is computed wherever a later call of the kernel reads its result, through whatever view
-- that call uses. Its result is also stored, unless nothing else can see it.
local accesses = require "lugra.fusion.accesses"
local layouts = require "lugra.operation.layout"

--- A value of a stage. It is one of these, as its fields show.
---@class lugra.StageTerm
---@field number lugra.Slot? a number, or a placeholder
---@field whole lugra.Slot? an array that is indexed
---@field view {map: lugra.Mapping, shape: integer[]}? of that array, to index in its place
---@field load lugra.Mapping? an element of an array
---@field given lugra.Dtype? a value that the kernel hands to the late stage
---@field instance lugra.Instance? with `result`: a result of a step
---@field result integer?

--- A call that is computed with certain mappings.
---@class lugra.Instance
---@field call lugra.Call
---@field step lugra.Step? the call's, unless it gathers another type
---@field stage lugra.Stage
---@field placement lugra.Mappings
---@field inputs lugra.StageTerm[]
---@field results lugra.StageTerm[]

---@class lugra.Stage
---@field space integer[]
---@field instances lugra.Instance[] of steps, each after those that it reads
---@field terms table<any, lugra.StageTerm> the loads by key, and the numbers and whole arrays
---@field stores {map: lugra.Mapping, term: lugra.StageTerm}[]
---@field values lugra.StageTerm[] of the early stage: what each pivot takes
---@field given lugra.StageTerm[] of the late stage: each pivot's result, and then a row's input

--- A read of memory.
---@class lugra.Read
---@field slot lugra.Slot
---@field map lugra.Mapping? none for a whole array
---@field by lugra.Call whose step reads it
---@field stage lugra.Stage

---@class lugra.Design
---@field early lugra.Stage
---@field late lugra.Stage?
---@field pivots lugra.Call[]
---@field results_space integer[] the shape of the pivots' results, with any folded axes as 1
---@field spreads boolean? whether the late stage goes over the folded axes again
---@field reads lugra.Read[]
---@field copies_bytes boolean? whether it copies a bool array, whose bytes a kernel would make 0 or
--- 1
---@field members table<lugra.Call, lugra.Instance[]> each call's instances
---@field sizes {instances: integer, arrays: integer, numbers: integer}
local Design = {}
Design.__index = Design

-- These bound a kernel's code and registers.
local MAX_INSTANCES, MAX_ARRAYS, MAX_NUMBERS, MAX_FOLDS = 64, 16, 64, 4

local MANY_ROWS, SHORT_ROW, LONG_ROW = 256, 4096, 32768

local concat = table.concat

---@param space integer[]
---@return lugra.Stage
local function new_stage(space)
  return { space = space, instances = {}, terms = {}, stores = {}, values = {}, given = {} }
end

-- ---- Computing ---------------------------------------------------------------------------------

--- A constant is not fused, because the compiler would then compute the later steps itself, and may
--- not round as the device does.
---@param call lugra.Call
---@return boolean
local function is_constant(call)
  return #call.inputs + #call.indices == 0
end

--- Returns the position of the whole array, if a step is nothing but one element of it.
---@param step lugra.Step?
---@return integer?
local function gathered_input(step)
  if not step or step.results then return nil end
  local at = next(step.whole)
  if not at or next(step.whole, at) then return nil end
  local tokens, depths = step.expression.tokens, step.expression.depths
  local only = tokens[1] == step.names[at] and (tokens[2] == "(" or tokens[2] == "[")
  for i = 3, #tokens - 1 do
    only = only and depths[i] > 0 and tokens[i] ~= tokens[1]
  end
  return only and at or nil
end

--- Returns a stage's term with this key, and adds it if it is new.
---@param stage lugra.Stage
---@param key any
---@param term lugra.StageTerm
---@return lugra.StageTerm
function Design:shared(stage, key, term)
  if not stage.terms[key] then
    local kind = term.number and "numbers" or "arrays"
    stage.terms[key], self.sizes[kind] = term, self.sizes[kind] + 1
  end
  return stage.terms[key]
end

--- The term for a pivot's result, which the late stage has only in the pivot's own order.
---@param stage lugra.Stage
---@param output lugra.Slot
---@param wanted lugra.Mapping
---@return lugra.StageTerm?
function Design:pivot_result(stage, output, wanted)
  local own = stage == self.late and accesses.in_order(output, self.results_space)
  for i, pivot in ipairs(own and own.key == wanted.key and self.pivots or {}) do
    if pivot == output.call then return stage.given[i] end
  end
end

--- The term for the wanted elements of a member's output.
---@param stage lugra.Stage
---@param output lugra.Slot
---@param wanted lugra.Mapping
---@return lugra.StageTerm?
function Design:result(stage, output, wanted)
  local call, n = output.call, 1
  if call.job or call.row then return self:pivot_result(stage, output, wanted) end
  while call.outputs[n] ~= output do
    n = n + 1
  end
  for _, instance in ipairs(self.members[call]) do
    if instance.stage == stage and instance.placement[output].key == wanted.key then
      return instance.results[n]
    end
  end
  local placement = accesses.place(output, wanted, stage.space)
  local instance = placement and self:instantiate(stage, call, placement)
  return instance and instance.results[n]
end

--- The term for one input of an instance.
---@param stage lugra.Stage
---@param slot lugra.Slot
---@param map lugra.Mapping?
---@return lugra.StageTerm?
function Design:input(stage, slot, map)
  if not slot.buffer then return self:shared(stage, slot, { number = slot }) end
  -- A row operation still holds its own input in registers.
  local row = stage == self.late and self.pivots[1].row and self.pivots[1].inputs[1]
  local source = slot.source
  local held = row and map and map.key == accesses.own(row).key and row.source == source
  if row and held and (source or row.writer == slot.writer) then return stage.given[2] end

  if source and self.members[source.call] then
    return map and not is_constant(source.call) and self:result(stage, source, map) or nil
  end
  table.insert(self.reads, { slot = slot, map = map, stage = stage, by = slot.call })
  if slot.call.kind == "copy" and slot.dtype == "bool" then self.copies_bytes = true end
  if not map then return self:shared(stage, slot.value, { whole = slot }) end
  return self:shared(stage, map.key, { load = map })
end

--- Adds an instance whose inputs are known, and gives it its results.
---@param instance lugra.Instance
---@return lugra.Instance?
function Design:add(instance)
  self.sizes.instances, instance.results = self.sizes.instances + 1, {}
  for n = 1, #instance.call.outputs do
    instance.results[n] = instance.step and { instance = instance, result = n }
      or instance.inputs[1]
  end
  if instance.step then table.insert(instance.stage.instances, instance) end
  return self.sizes.instances <= MAX_INSTANCES and instance or nil
end

--- The term for what a gather would take from an array. If a member computes that array, its inputs
--- are gathered instead, so take(a + b, i) becomes take(a, i) + take(b, i).
---@param gather lugra.Instance with all its inputs but the whole array
---@param at integer the position of that input
---@param slot lugra.Slot
---@param map lugra.Mapping? from the shape of the whole array
---@return lugra.StageTerm?
function Design:gathered(gather, at, slot, map)
  local stage, shape = gather.stage, assert(gather.call.inputs[at].shape)
  if not map or slot.count == 1 then
    return not slot.whole and self:input(stage, slot, map and accesses.first(map, stage.space))
      or nil
  end
  local source, inputs = slot.source, {}
  local instance
  if source and self.members[source.call] then
    local call = source.call
    local plain = not (
      call.job
      or call.row
      or call.indices[1]
      or call.outputs[2]
      or is_constant(call)
    )
    local placement = plain and accesses.place(source, map, shape)
    if not placement then return nil end
    for i, input in ipairs(call.inputs) do
      inputs[i] = self:gathered(gather, at, input, placement[input])
      if not inputs[i] then return nil end
    end
    instance = { call = call, step = call.step, stage = stage, inputs = inputs }
  else
    local step = setmetatable(
      { dtype = slot.dtype, unconfirmed = false },
      { __index = gather.step }
    )
    step.types = table.move(step.types, 1, #step.types, 1, {})
    step.types[at], inputs = slot.dtype, table.move(gather.inputs, 1, #step.types, 1, {})
    inputs[at] = self:shared(
      stage,
      "whole " .. concat(shape, " ") .. map.key,
      { whole = slot, view = { map = map, shape = shape } }
    )
    table.insert(self.reads, { slot = slot, stage = stage, by = gather.call })
    if slot.call.kind == "copy" and slot.dtype == "bool" then self.copies_bytes = true end
    instance = {
      call = gather.call,
      step = step,
      stage = stage,
      placement = gather.placement,
      inputs = inputs,
    }
  end
  return self:add(instance) and instance.results[1]
end

---@param stage lugra.Stage
---@param call lugra.Call
---@param placement lugra.Mappings
---@return lugra.Instance?
function Design:instantiate(stage, call, placement)
  local instance =
    { call = call, step = call.step, stage = stage, placement = placement, inputs = {} }
  local at = gathered_input(call.step)
  local table_slot = at and call.inputs[at]
  local source = table_slot and table_slot.source
  local through = source and self.members[source.call] and call.step.dtype == source.dtype
  for i, slot in ipairs(call.inputs) do
    if not (through and i == at) then
      instance.inputs[i] = self:input(stage, slot, placement[slot])
      if not instance.inputs[i] then return nil end
    end
  end
  if at and table_slot and through then
    instance.results = { self:gathered(instance, at, table_slot, accesses.own(table_slot)) }
    if not instance.results[1] then return nil end
  elseif not self:add(instance) then
    return nil
  end
  table.insert(self.members[call], instance)
  return instance
end

-- ---- Storing -----------------------------------------------------------------------------------

--- Returns the outputs that must reach memory. The others are overwritten by a later call, or are
--- temporaries that only the kernel uses. If it also reads such a temporary from memory, a loop may
--- carry that from one round to the next.
---@param calls lugra.Call[]
---@param members table<lugra.Call, any>
---@return table<lugra.Slot, boolean>
local function find_stored(calls, members)
  local users, last_user, loaded, later, stored = {}, {}, {}, {}, {}
  local function use(slot)
    local buffer, command = slot.buffer, slot.call.command
    if last_user[buffer] ~= command then users[buffer] = (users[buffer] or 0) + 1 end
    last_user[buffer] = command
  end
  for _, call in ipairs(calls) do
    for _, input in ipairs(call.inputs) do
      if input.users then
        use(input)
        loaded[input.buffer] = loaded[input.buffer]
          or not (input.source and members[input.source.call])
      end
    end
    for _, output in ipairs(call.outputs) do
      if output.users then use(output) end
    end
  end

  for i = #calls, 1, -1 do
    for _, output in ipairs(calls[i].outputs) do
      local buffer = output.buffer --[[@as integer]]
      local private = output.users and output.users == users[buffer] and not loaded[buffer]
      stored[output] = not (output.internal or private and #output.readers > 0)
      later[buffer] = later[buffer] or {}
      for _, other in ipairs(later[buffer]) do
        if accesses.overlap(output, other) == "same" then stored[output] = false end
      end
      if stored[output] then table.insert(later[buffer], output) end
    end
  end
  return stored
end

--- Returns an instance of a map or a copy that computes each element once, and adds one if need be.
---@param call lugra.Call
---@param is_late boolean whether it depends on a pivot
---@return lugra.Instance?
function Design:storable_instance(call, is_late)
  local output, found = call.outputs[1], nil
  for _, instance in ipairs(self.members[call]) do
    if accesses.is_one_to_one(instance.placement[output], instance.stage.space) then
      found = found and found.stage == self.early and found or instance
    end
  end
  if found then return found end
  local early = not is_late and call.count == layouts.count(self.early.space)
  local stage = early and self.early or self.late
  if not stage then return nil end
  local wanted = accesses.in_order(output, stage.space)
  local placement = wanted and accesses.place(output, wanted, stage.space)
  return placement and self:instantiate(stage, call, placement)
end

--- Makes the kernel store those of a call's outputs that must reach memory.
---@param call lugra.Call
---@param stored table<lugra.Slot, boolean>
---@param is_late boolean
---@return boolean
function Design:add_stores(call, stored, is_late)
  for n, output in ipairs(call.outputs) do
    if stored[output] then
      local stage, map, term
      if call.job then
        stage = assert(self.late)
        map = accesses.in_order(output, stage.space)
        term = map and self:pivot_result(stage, output, map)
      else
        local instance = self:storable_instance(call, is_late)
        if not instance then return false end
        stage, map, term = instance.stage, instance.placement[output], instance.results[n]
      end
      if not term then return false end
      table.insert(stage.stores, { map = map, term = term })
      self.sizes.arrays = self.sizes.arrays + 1
    end
  end
  return true
end

--- Whether the kernel reads and writes memory as the separate calls would. Threads run in no order,
--- so an element that is stored may be read only by the thread that stores it, and only before.
---@param calls lugra.Call[]
---@return boolean
function Design:keeps_order(calls)
  local outputs, stores = {}, {}
  for _, stage in ipairs { self.early, self.late } do
    for _, store in ipairs(stage.stores) do
      for other in pairs(stores) do
        if accesses.overlap(store.map.slot, other) then return false end
      end
      stores[store.map.slot] = { key = store.map.key, stage = stage }
    end
  end
  for _, call in ipairs(calls) do
    for _, output in ipairs(call.outputs) do
      outputs[output.buffer] = outputs[output.buffer] or {}
      table.insert(outputs[output.buffer], output)
    end
  end

  for _, read in ipairs(self.reads) do
    for _, output in ipairs(outputs[read.slot.buffer] or {}) do
      if accesses.overlap(read.slot, output) then
        local store = stores[output]
        if read.slot.call.order > output.call.order then return false end
        if store and not (read.map and read.map.key == store.key) then return false end
        if store and store.stage == self.early and read.stage == self.late then return false end
      end
    end
  end
  return true
end

-- ---- Kernels -----------------------------------------------------------------------------------

--- Whether a pivot can share a kernel with the first: only reductions over the same axes can.
---@param pivot lugra.Call
---@param first lugra.Call
---@return boolean
local function folds_alike(pivot, first)
  if not (pivot.job and first.job) or concat(pivot.shape, " ") ~= concat(first.shape, " ") then
    return false
  end
  for axis, folds in ipairs(pivot.job.folds) do
    if first.job.folds[axis] ~= folds then return false end
  end
  return true
end

--- Whether the threads that fold a row can then go over it again. The row must be short enough to
--- stay in the cache, and no other block may be needed to fill the device.
---@param job lugra.Reduction
---@return boolean
local function can_spread(job)
  for axis = 2, #job.folds do
    if job.folds[axis - 1] and not job.folds[axis] and job.shape[axis] > 1 then return false end
  end
  return job.length <= (job.outputs >= MANY_ROWS and LONG_ROW or SHORT_ROW)
end

--- Adds the late stage, with the values that it is given.
function Design:add_late_stage()
  local first, space = self.pivots[1], {}
  for axis, extent in ipairs(first.shape) do
    space[axis] = first.job and first.job.folds[axis] and 1 or extent
  end
  self.results_space, self.late = space, new_stage(self.spreads and first.shape or space)
  for i, pivot in ipairs(self.pivots) do
    self.late.given[i] = { given = pivot.outputs[1].dtype }
  end
  if first.row then self.late.given[2] = { given = first.inputs[1].dtype } end
end

---@param calls lugra.Call[] in order
---@param pivots lugra.Call[]
---@param is_late table<lugra.Call, boolean>
---@param space integer[]
---@return lugra.Design?
local function design_in(calls, pivots, is_late, space)
  local sizes = { instances = 0, arrays = 0, numbers = 0 }
  local self = setmetatable(
    { early = new_stage(space), pivots = pivots, reads = {}, members = {}, sizes = sizes },
    Design
  )
  for _, call in ipairs(calls) do
    self.members[call] = {}
    local job = is_late[call] and not call.job and pivots[1].job
    self.spreads = self.spreads or job and call.count > job.outputs
  end
  if self.spreads and not can_spread(pivots[1].job) then return nil end
  if pivots[1] then self:add_late_stage() end
  for i, pivot in ipairs(pivots) do
    local placement = {}
    for _, slot in ipairs(pivot.slots) do
      placement[slot] = accesses.own(slot)
    end
    local instance = self:instantiate(self.early, pivot, placement)
    if not instance then return nil end
    self.early.values[i] = instance.results[1]
  end

  -- The latest call comes first, so that an earlier one is stored from an instance that is needed.
  local stored = find_stored(calls, self.members)
  for i = #calls, 1, -1 do
    if not self:add_stores(calls[i], stored, is_late[calls[i]]) then return nil end
  end
  local fits = sizes.arrays <= MAX_ARRAYS and sizes.numbers <= MAX_NUMBERS
  return fits and (self.late or self.early).stores[1] and self:keeps_order(calls) and self or nil
end

---@param calls lugra.Call[] in order
---@return lugra.Design?
return function(calls)
  local pivots, is_late, last = {}, {}, calls[#calls]
  local finest = last -- of the calls with as many elements as the last, one with the most axes
  for _, call in ipairs(calls) do
    for _, input in ipairs(call.inputs) do
      is_late[call] = is_late[call] or input.source and is_late[input.source.call]
    end
    if call.job or call.row then
      if is_late[call] or pivots[1] and not folds_alike(call, pivots[1]) then return nil end
      pivots[#pivots + 1], is_late[call] = call, true
    end
    if call.count == last.count and #call.shape > #finest.shape then finest = call end
  end
  if #pivots > MAX_FOLDS then return nil end
  if pivots[1] then return design_in(calls, pivots, is_late, pivots[1].shape) end
  return design_in(calls, pivots, is_late, last.shape)
    or finest ~= last and design_in(calls, pivots, is_late, finest.shape)
    or nil
end
