// D's runtime reads no base for landing pads, and chains two exceptions only if they meet the same table.
//@ build ldc: ldc2
//@ build ldc-static-stripped: ldc2 -link-defaultlib-shared=false -L-lz => strip
//@ moved: cleans_up
//@ output: cat $FILE.json =~ compared-exception-table
import core.stdc.stdio : printf;

__gshared ulong cleaned;

pragma(inline, false) void raiseIf(bool really, string message) {
    if (really) throw new Exception(message);
}

pragma(inline, false) extern (C) void cleans_up(int kind) {
    scope (exit) cleaned++;
    raiseIf(kind > 0, "first");
}

pragma(inline, false) extern (C) ulong catches(int kind) {
    ulong length;
    try {
        try cleans_up(kind);
        finally raiseIf(kind > 1, "and second");
    } catch (Exception caught) {
        foreach (link; caught) length = length * 100 + link.msg.length;
    }
    return length;
}

void main(string[] arguments) {
    foreach (i; 0 .. 6) printf("%lu %lu\n", catches(arguments[1] == "all" ? i % 3 : 0), cleaned);
}
