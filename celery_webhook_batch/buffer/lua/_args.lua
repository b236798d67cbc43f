-- Decodes a script's named arguments into `args`. scripts.py sends them as one JSON object, in
-- which null means nil.
--
-- A file whose name starts with an underscore is not a script of its own. An include line pastes it
-- into another file, which then shares its local variables and functions.
local function drop_nulls(object)
  for name, value in pairs(object) do
    if value == cjson.null then object[name] = nil end
  end
  return object
end
local args = drop_nulls(cjson.decode(ARGV[1]))
--@include _reply
