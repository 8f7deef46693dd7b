local ffi = require("ffi")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const int *, const int *));")

local function tree(depth) return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) } end
local function size(node) return node[1] and 1 + size(node[1]) + size(node[2]) or 1 end
local function parse(text, depth) return (depth == 0 and assert(tonumber(text)) or parse(text, depth - 1)) + 1 end

local total = 0
for i = 1, 20000 do total = total + select(2, pcall(parse, tostring(i), 3)) end
print(total, size(tree(10)))

local scenarios = {
  work = function() end,
  errors = function()
    print(pcall(parse, "x", 3))
    print(pcall(string.gsub, "x", ".", function(text) return parse(text, 3) end))
    print(coroutine.resume(coroutine.create(parse), "x", 3))
    print(pcall(loadstring, nil), loadstring("x ="))
    print(pcall(ffi.C.qsort, ffi.new("int[2]"), 2, 4, function() error("in a callback") end))
  end,
  collect = function()
    for _ = 1, 20 do total = total + size(tree(13)) end
    print(total)
  end,
  overflow = function() print((pcall(parse, "1", -1))) end,
  backtrace = function() print(xpcall(parse, debug.traceback, "x", 3)) end,
  crash = function() parse("x", 3) end,
}
scenarios[arg[1]]()
