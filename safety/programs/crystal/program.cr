class Node
  @children : Array(Node)

  def initialize(depth)
    @children = depth > 0 ? [Node.new(depth - 1), Node.new(depth - 1)] : [] of Node
  end

  def size : Int32
    1 + @children.sum(&.size)
  end
end

CLEANUPS = [0]

@[NoInline]
def parse(text, depth) : Int32
  depth == 0 ? text.to_i : parse(text, depth - 1) + 1
ensure
  CLEANUPS[0] += 1
end

def attempt(text)
  parse(text, 3)
rescue ArgumentError
  -1
end

def descend(depth) : Int32
  descend(depth + 1) ^ CLEANUPS[0]
end

puts (0...2000).sum { |i| attempt(i.to_s) }, Node.new(10).size
STDOUT.flush
results = Channel(Int32).new
case ARGV[0]
when "errors"
  spawn { results.send attempt("in a fiber") }
  puts attempt("x"), results.receive, CLEANUPS
when "collect"
  4.times { spawn { results.send (1..10).sum { tree = Node.new(10); Fiber.yield; GC.collect; tree.size } } }
  4.times { puts results.receive }
when "overflow"
  puts descend(0)
when "signal"
  Signal::HUP.trap { results.send 1 }
  Process.signal(Signal::HUP, Process.pid)
  puts results.receive
when "backtrace"
  begin
    parse("x", 3)
  rescue error
    puts error.backtrace.join("\n")
  end
when "crash"
  parse("x", 3)
end
