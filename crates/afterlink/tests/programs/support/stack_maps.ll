; A function with one safe point, and a pointer to the stack map that LLVM writes for it.
target triple = "x86_64-pc-linux-gnu"

@__LLVM_StackMaps = external hidden constant i8
@stack_maps = hidden constant ptr @__LLVM_StackMaps

declare hidden i64 @collect(i64)

define hidden i64 @mutator(i64 %x) uwtable gc "statepoint-example" {
  %point = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(
      i64 7, i32 0, ptr elementtype(i64 (i64)) @collect, i32 1, i32 0, i64 %x, i32 0, i32 0)
  %result = call i64 @llvm.experimental.gc.result.i64(token %point)
  %product = mul i64 %result, %x
  ret i64 %product
}
