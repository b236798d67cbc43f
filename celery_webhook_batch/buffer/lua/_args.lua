-- How scripts are called. store.py is the other side.
-- The one argument is a JSON object, in which null means nil.
local args = cjson.decode(ARGV[1])
for name, value in pairs(args) do
  if value == cjson.null then args[name] = nil end
end
--@include _reply
