using System;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;

class Node {
    readonly Node left, right;
    public Node(int depth) { if (depth > 0) { left = new Node(depth - 1); right = new Node(depth - 1); } }
    public int Size() => left == null ? 1 : 1 + left.Size() + right.Size();
}

static class Program {
    static int cleanups;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Parse(string text, int depth) {
        try { return depth == 0 ? int.Parse(text) : Parse(text, depth - 1) + 1; }
        finally { cleanups++; }
    }

    static string Attempt(Func<object> action) {
        try { return action().ToString(); }
        catch (Exception error) when (cleanups > 0) { GC.Collect(); return error.GetType().Name; }
    }

    static void Main(string[] arguments) {
        Console.WriteLine(Enumerable.Range(0, 2000).Sum(i => Parse(i.ToString(), 3)) + new Node(10).Size());
        switch (arguments[0]) {
        case "errors":
            Console.WriteLine(Attempt(() => Parse("x", 3)));
            Console.WriteLine(Attempt(() => typeof(int).GetMethod("Parse", new[] { typeof(string) }).Invoke(null, new[] { "x" })));
            Console.WriteLine(Attempt(() => Type.GetType("Missing, Nowhere", true)));
            Console.WriteLine(Attempt(() => (string)(object)arguments));
            break;
        case "collect":
            var sizes = new int[3];
            var threads = Enumerable.Range(0, 3).Select(i => new Thread(() => {
                for (int round = 0; round < 10; round++) { var kept = new Node(14); GC.Collect(); sizes[i] += kept.Size(); }
            })).ToList();
            threads.ForEach(thread => thread.Start());
            threads.ForEach(thread => thread.Join());
            Console.WriteLine(sizes.Sum());
            break;
        case "overflow":
            new Thread(() => Parse("1", int.MaxValue), 1 << 18).Start();
            break;
        case "signal":
            // Faults in compiled code, and in the runtime's own helpers for stores and copies.
            Node missing = arguments.Length > 1 ? new Node(0) : null;
            Console.WriteLine(Attempt(() => missing.Size()));
            Console.WriteLine(Attempt(() => 1 / (arguments.Length - 1)));
            Console.WriteLine(Attempt(() => Store(null, arguments)));
            break;
        case "backtrace": Console.WriteLine(Environment.StackTrace); break;
        case "crash": Parse("x", 3); break;
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static object Store(StrongBox<object> box, object value) => box.Value = value;
}
