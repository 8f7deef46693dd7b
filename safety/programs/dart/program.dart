import 'dart:io';
import 'dart:isolate';

List<Object> tree(int depth) => depth == 0 ? [] : [tree(depth - 1), tree(depth - 1)];
int size(List<Object> node) => node.fold(1, (total, child) => total + size(child as List<Object>));

@pragma('vm:never-inline')
int parse(String text, int depth) => depth == 0 ? int.parse(text) : parse(text, depth - 1) + 1;

void attempt(Object Function() action) {
  try {
    print(action());
  } catch (error) {
    print(error.runtimeType);
  }
}

Future<void> main(List<String> arguments) async {
  attempt(() => [for (var i = 0; i < 2000; i++) parse('$i', 3)].reduce((a, b) => a + b) + size(tree(10)));
  switch (arguments[0]) {
    case 'errors':
      attempt(() => parse('x', 3));
      attempt(() => (arguments as dynamic).missing());
      attempt(() => File('missing').readAsStringSync());
    case 'collect':
      print(await Future.wait([for (var i = 0; i < 3; i++) Isolate.run(() => size(tree(17)))]));
    case 'overflow':
      attempt(() => parse('1', 1 << 40));
    case 'signal':
      final arrived = ProcessSignal.sighup.watch().first;
      Process.killPid(pid, ProcessSignal.sighup);
      print(await arrived);
    case 'backtrace':
      print(StackTrace.current);
    case 'crash':
      parse('x', 3);
  }
}
