import java.util.concurrent.Callable;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import sun.misc.Signal;

public class Program {
    record Node(Node left, Node right) {
        static Node of(int depth) { return depth == 0 ? new Node(null, null) : new Node(of(depth - 1), of(depth - 1)); }
        int size() { return left == null ? 1 : 1 + left.size() + right.size(); }
    }

    static int parse(String text, int depth) { return depth == 0 ? Integer.parseInt(text) : parse(text, depth - 1) + 1; }

    static void attempt(Callable<Object> action) {
        try {
            System.out.println(action.call());
        } catch (Throwable error) {
            System.out.println(error.getClass());
        }
    }

    public static void main(String[] arguments) throws Exception {
        attempt(() -> IntStream.range(0, 20000).map(i -> parse(Integer.toString(i), 3)).sum() + Node.of(14).size());
        switch (arguments[0]) {
            case "errors" -> {
                attempt(() -> parse("x", 3));
                attempt(() -> Class.forName("Missing"));
                attempt(() -> new long[1 << 28]);
            }
            case "collect" -> attempt(() -> IntStream.range(0, 40).parallel().map(i -> Node.of(16).size()).sum());
            case "overflow" -> attempt(() -> parse("1", Integer.MAX_VALUE));
            case "signal" -> {
                attempt(() -> new Node(Node.of(1), null).size());
                attempt(() -> 1 / (arguments.length - 1));
                var arrived = new Semaphore(0);
                Signal.handle(new Signal("TERM"), signal -> arrived.release());
                Signal.raise(new Signal("TERM"));
                arrived.acquire();
            }
            case "backtrace" -> new Throwable().printStackTrace(System.out);
            case "crash" -> parse("x", 3);
        }
    }
}
