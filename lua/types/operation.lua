---@meta
-- The declaration that gpu.operation takes.

--- What a plan sees of an array. `#x` counts the elements.
---@class lugra.Layout
---@field context lugra.Context
---@field dtype lugra.Dtype
---@field shape integer[]
---@field strides integer[] in elements
---@field contiguous boolean
---@field alignment integer of the first element, in bytes, up to 16
---@field layout string a key for all of these but the context
---@operator len: integer

---@alias lugra.ScalarKind "integer"|"float"|"boolean"

---@class lugra.Declaration
---@field name string which starts its error messages
---@field inputs (string|lugra.InputDeclaration)[] in the order of a call's arguments
---@field outputs? (string|lugra.OutputDeclaration)[] `{ "out" }` by default
---@field settings? table<string, string|lugra.SettingDeclaration> options that choose the plan
---@field scalars? table<string, number|boolean|string|lugra.ScalarDeclaration> for each launch
---@field overlap? "copy"|"refuse"|"plan" what happens if an output overlaps an input
---@field result? function takes the inputs and the settings; gives each output's type and shape
---@field plan function takes the inputs, the outputs, the settings and the scalars' kinds
---@field usage? function takes a call's arguments, and may refuse them in the operation's own words

--- Its first item is the output's name.
---@class lugra.OutputDeclaration
---@field optional? boolean a call may leave it out by giving `false`
---@field several? boolean a call may give a table of named arrays, which `result` must check
---@field dense? boolean|"rows"|function by default, as the first input that has this field
---@field strided? boolean

--- Its first item is the input's name.
---@class lugra.InputDeclaration
---@field kind? "array"|"number"|"string"|"table" a table has named arrays and scalars
---@field optional? boolean
---@field named? boolean it is given among the options
---@field floating? boolean it must be f16, bf16, f32 or f64
---@field like? string the input whose type and shape it must have
---@field dense? boolean|"rows"|function it is copied unless contiguous, or accepted by the function
---@field strided? boolean with dense rows: there may be gaps between the rows
---@field convert? boolean it is converted to the first result's type
---@field in_place? boolean the first output may be this very array
---@field written? boolean the operation changes it

--- Its first item is the kind: "axis", "boolean", "integer", "number", "string", "dtype" or "any".
---@class lugra.SettingDeclaration
---@field default? any
---@field choices? any[] the values that it may have
---@field last? boolean for an axis: the plan gets views in which that axis is the last

--- Its first item may be the kind: "number", "integer", "boolean" or "any".
---@class lugra.ScalarDeclaration
---@field default? any
---@field optional? boolean it may be absent, though it has no default
---@field check? function takes each new value, and raises an error if that is wrong

--- The third value that a plan may return.
---@class lugra.PlanExtras
---@field record? function is called in place of the launcher while a graph is recording
---@field check? function takes the `checked` values whenever they change, and may raise an error
---@field checked? any[] names of scalars, and constants
