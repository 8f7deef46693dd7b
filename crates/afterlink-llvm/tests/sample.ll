; Every terminator, and every way to name a block.
source_filename = "sample.cpp"
target triple = "x86_64-pc-linux-gnu"

%pair = type { i32, i32 }
$shared = comdat any
@text = constant [24 x i8] c"define void @no() { ; }\00"
@table = constant [2 x i32] [
  i32 1,
  i32 2
]

declare void @may_throw()
declare i32 @personality(...)

; Function Attrs: nounwind
define { i32, i32 } @numbered(i1 %0, ptr byval(%pair) %named, i32 %1, ...) #0 {
  %3 = add i32 %1, 1
  br i1 %0, label %4, label %5, !prof !0

4:                                                ; preds = %2
  br label %5

5:                                                ; preds = %4, %2
  ret { i32, i32 } { i32 1, i32 2 }
}

define void @"odd \22name\22"(i32 %x, ptr %p) prefix { i32 } { i32 7 } {
define:
  switch i32 %x, label %"a; b" [
    i32 0, label %"\41\\"   ; label %nowhere
    i32 1, label %label
    i32 2, label %label
  ], !prof !1
"a; b":
  indirectbr ptr %p, [label %label, label %"A\5C"]
"A\\":
  callbr void asm "jmp ${0:l} # label %x }", "!i"()
          to label %label [label %"7"]
label:
  ret void
"7":
  unreachable
}

define void @landing() personality ptr @personality {
entry:
  invoke void @may_throw()
          to label %next unwind label %pad, !prof !2
next:
  invoke void @may_throw()
          to label %done unwind label %pad, !prof !3
done:
  ret void
pad:
  %caught = landingpad { ptr, i32 }
          cleanup
          catch ptr null
  resume { ptr, i32 } %caught
}

define void @funclets() personality ptr @personality {
entry:
  invoke void @may_throw() to label %done unwind label %dispatch
dispatch:
  %choice = catchswitch within none [label %handler] unwind label %cleanup
handler:
  %catch = catchpad within %choice [ptr null]
  catchret from %catch to label %done
cleanup:
  %first = cleanuppad within none []
  cleanupret from %first unwind label %last
last:
  %second = cleanuppad within none []
  cleanupret from %second unwind to caller
done:
  ret void
}

define void @terse(i1, %pair) { br i1 %0, label %3, label %end, !prof !{!"branch_weights", i32 1, i32 4}
  br label %end
  end: ret void }

attributes #0 = { nounwind }

!0 = !{!"branch_weights", !"expected", i32 2000, i32 1}
!1 = !{!"branch_weights", i32 -2147483648, i32 0, i32 5, i32 6}
!2 = !{!"branch_weights", i32 9, i32 1}
!3 = !{!"branch_weights", i32 500}
