; One of each terminator, and each way to name a block.
target triple = "x86_64-unknown-linux-gnu"
@text = constant [4 x i8] c"a}\0A\00"
declare i32 @personality(...)

define internal { i32, i1 } @"odd\22name"(i32 %0, ptr %to, ...) #0 personality ptr @personality !prof !2 {
  %2 = icmp eq i32 %0, 0 ; a comment
  br i1 %2, label %3, label %"two words", !prof !0
3:
  switch i32 %0, label %loop [
    i32 1, label %3
    i32 -2, label %throws
  ], !prof !1
loop:
  indirectbr ptr %to, [label %loop, label %throws]
throws:
  %4 = invoke i32 @personality(i32 1)
          to label %"two words" unwind label %pad
pad:
  %5 = landingpad { ptr, i32 }
          cleanup
  resume { ptr, i32 } %5
"two words":
  callbr void asm "", "!i"() to label %done [label %loop]
done:
  ret { i32, i1 } zeroinitializer
}

define void @never() {
entry:
  unreachable
}

attributes #0 = { nounwind }
!0 = !{!"branch_weights", !"expected", i32 2000, i32 1}
!1 = !{!"branch_weights", i32 1, i32 4294967295, i32 0}
!2 = !{!"function_entry_count", i64 5}
