def tree(depth) = depth.zero? ? [] : [tree(depth - 1), tree(depth - 1)]
def size(node) = 1 + node.sum { size(_1) }
def parse(text, depth) = depth.zero? ? Integer(text) : [depth].sum { parse(text, depth - 1) + 1 }

def attempt
  puts yield
rescue StandardError, SystemStackError, SignalException => e
  puts e.class
end

attempt { (0...2000).sum { parse(_1.to_s, 3) } + size(tree(10)) }
case ARGV[0]
when 'errors'
  attempt { parse('x', 3) }
  attempt { Fiber.new { parse(nil, 3) }.resume }
  attempt { catch(:out) { [1].each { throw :out, 1 } } }
when 'collect'
  puts Array.new(3) { Thread.new { kept = tree(13); GC.compact; size(kept) } }.map(&:value)
when 'overflow'
  attempt { parse('1', -1) }
  # This one exhausts the machine's stack, not the interpreter's.
  attempt { Thread.new { attempt { Marshal.dump((1..100_000).reduce([]) { |inner, _| [inner] }) } }.value }
when 'signal'
  attempt { Process.kill(:TERM, Process.pid) && sleep }
when 'backtrace'
  [1].each { puts caller }
when 'crash'
  parse('x', 3)
end
