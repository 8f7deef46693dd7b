import std/[os, posix, strutils]

type Node = ref object
  left, right: Node

proc tree(depth: int): Node =
  if depth > 0: Node(left: tree(depth - 1), right: tree(depth - 1)) else: Node()

proc size(node: Node): int =
  if node.left.isNil: 1 else: 1 + node.left.size + node.right.size

var cleanups = 0

proc parse(text: string, depth: int): int {.noinline.} =
  defer: inc cleanups
  if depth == 0: parseInt(text) else: parse(text, depth - 1) + 1

proc attempt(text: string): int =
  try: parse(text, 3)
  except ValueError: -1

var total = 0
for i in 0 ..< 2000: total += attempt($i)
echo total, " ", tree(10).size
case paramStr(1)
of "errors": echo attempt("x"), " ", cleanups
of "collect":
  let kept = tree(12)
  for i in 0 ..< 30:
    total += tree(10).size
    GC_fullCollect()
  echo total, " ", kept.size
of "overflow": echo parse("1", 1 shl 30)
of "signal":
  onSignal(SIGHUP): cleanups = -1
  echo `raise`(SIGHUP), " ", cleanups
of "crash": echo parse("x", 3)
