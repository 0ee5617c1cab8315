---@meta
-- The options of the operations that take or give indices.

---@class lugra.TakeOptions
---@field dim? integer the axis that the indices pick from; 1 by default
---@field base? 0|1 the first index
---@field out? lugra.Array

---@class lugra.PutOptions
---@field dim? integer the axis that the indices pick from; 1 by default
---@field base? 0|1 the first index
---@field op? "set"|"add"|"min"|"max" how a value is combined with the element; "set" by default

---@class lugra.BincountOptions
---@field weights? lugra.Array to sum in place of counting, one for each index
---@field base? 0|1 the first index
---@field dtype? lugra.Dtype of the result; i64 for counts by default
---@field out? lugra.Array

---@class lugra.NonzeroOptions
---@field dtype? "i32"|"i64" of the positions
---@field base? 0|1 the first position
---@field out? lugra.Array with one axis, for the positions
---@field count? lugra.Array one integer, for their number. With it, the call does not wait

---@class lugra.TopkOptions
---@field dim? integer the last by default
---@field smallest? boolean
---@field dtype? "i32"|"i64" of the indices
---@field base? 0|1 the first index
---@field out? lugra.Array for the values
---@field indices? lugra.Array
