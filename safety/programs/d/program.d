import core.memory, core.thread, core.sys.posix.signal, std.algorithm, std.conv, std.range, std.stdio;

class Node {
    Node left, right;
    this(int depth) { if (depth > 0) { left = new Node(depth - 1); right = new Node(depth - 1); } }
    int size() { return left is null ? 1 : 1 + left.size + right.size; }
}

__gshared int cleanups, signals;

pragma(inline, false) int parse(string text, int depth) {
    scope (exit) cleanups++;
    return depth == 0 ? text.to!int : parse(text, depth - 1) + 1;
}

int attempt(string text) {
    try return parse(text, 3);
    catch (ConvException) return -1;
}

pragma(inline, false) long descend(long depth) { return depth < 0 ? 0 : descend(depth + 1) ^ cleanups++; }

extern (C) void onSignal(int) nothrow @nogc { signals++; }

void main(string[] arguments) {
    writeln(iota(2000).map!(i => attempt(i.to!string)).sum, " ", new Node(10).size);
    stdout.flush;
    final switch (arguments[1]) {
    case "work": break;
    case "errors":
        new Fiber({ writeln(attempt("in a fiber")); }).call;
        try { scope (exit) parse("second", 1); parse("first", 1); }
        catch (Exception error) writeln(error.msg, error.next.msg);
        writeln(attempt("x"), " ", cleanups);
        break;
    case "collect":
        auto kept = new Node(12), group = new ThreadGroup;
        foreach (_; 0 .. 3) group.create({ foreach (i; 0 .. 10) { assert(new Node(10).size == 2047); GC.collect; } });
        group.joinAll;
        writeln(kept.size);
        break;
    case "overflow": writeln(descend(0)); break;
    case "signal": signal(SIGHUP, &onSignal); raise(SIGHUP); writeln(signals); break;
    case "backtrace":
        try parse("x", 3);
        catch (Exception error) writeln(error.info);
        break;
    case "crash": parse("x", 3);
    }
}
