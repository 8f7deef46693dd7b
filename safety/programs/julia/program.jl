tree(depth) = depth == 0 ? Any[] : Any[tree(depth - 1), tree(depth - 1)]
count_nodes(node) = isempty(node) ? 1 : 1 + count_nodes(node[1]) + count_nodes(node[2])
@noinline number(text, depth) = depth == 0 ? parse(Int, text) : number(text, depth - 1) % 997 + 1

function attempt(action)
    try
        println(action())
    catch problem
        println(typeof(problem))
    end
end

attempt(() -> sum(i -> number(string(i), 3), 1:2000) + count_nodes(tree(10)))
scenario = ARGS[1]
if scenario == "errors"
    attempt(() -> number("x", 3))
    attempt(() -> number(nothing, 3))
    attempt(() -> fetch(@async number("x", 3)))
elseif scenario == "collect"
    tasks = [Threads.@spawn sum(_ -> (kept = tree(13); GC.gc(false); count_nodes(kept)), 1:5) for _ in 1:3]
    println(sum(fetch, tasks))
elseif scenario == "overflow"
    attempt(() -> number("1", typemax(Int)))
elseif scenario == "signal"
    using Mmap
    attempt(() -> Mmap.mmap(PROGRAM_FILE)[1] = 0)
elseif scenario == "backtrace"
    try
        number("x", 3)
    catch
        foreach(println, stacktrace(catch_backtrace()))
    end
elseif scenario == "crash"
    number("x", 3)
end
