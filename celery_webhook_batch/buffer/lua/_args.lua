-- How scripts are called. scripts.py is the other side.
-- The one argument is a JSON object, in which null means nil.
local function drop_nulls(object)
  for name, value in pairs(object) do
    if value == cjson.null then object[name] = nil end
  end
  return object
end
local args = drop_nulls(cjson.decode(ARGV[1]))
--@include _reply
