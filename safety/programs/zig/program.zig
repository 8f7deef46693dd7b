const std = @import("std");

var cleanups: u32 = 0;

fn say(value: i64) void {
    var buffer: [32]u8 = undefined;
    const text = std.fmt.bufPrint(&buffer, "{d}\n", .{value}) catch unreachable;
    std.fs.File.stdout().writeAll(text) catch {};
}

noinline fn parse(text: []const u8, depth: u32) std.fmt.ParseIntError!i64 {
    errdefer cleanups += 1;
    return if (depth == 0) try std.fmt.parseInt(i64, text, 10) else try parse(text, depth - 1) + 1;
}

noinline fn visit(depth: u32, trace: bool) u32 {
    if (depth > 0) return visit(depth - 1, trace) ^ cleanups;
    if (trace) std.debug.dumpCurrentStackTrace(null);
    return 1;
}

fn onSignal(number: i32) callconv(.c) void {
    say(number);
}

pub fn main() !void {
    var total: i64 = 0;
    for (0..2000) |i| {
        var buffer: [32]u8 = undefined;
        total += try parse(try std.fmt.bufPrint(&buffer, "{d}", .{i}), 3) + visit(3, false);
    }
    say(total);
    const Scenario = enum { work, errors, overflow, signal, backtrace, crash };
    switch (std.meta.stringToEnum(Scenario, std.mem.span(std.os.argv[1])).?) {
        .work => {},
        .errors => say(parse("x", 3) catch cleanups),
        .overflow => say(visit(1 << 30, false)),
        .signal => {
            const action: std.posix.Sigaction = .{ .handler = .{ .handler = onSignal }, .mask = std.posix.sigemptyset(), .flags = 0 };
            std.posix.sigaction(std.posix.SIG.HUP, &action, null);
            try std.posix.raise(std.posix.SIG.HUP);
        },
        .backtrace => _ = visit(3, true),
        .crash => say(parse("x", 3) catch @panic("not a number")),
    }
}
