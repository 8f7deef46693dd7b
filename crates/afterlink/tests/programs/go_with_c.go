// The C code in a Go program moves, while stacks grow and are scanned in the Go code.
//@ build cgo: go
//@ build cgo-stripped: go => strip
//@ input: readelf -SW $FILE =~ gopclntab
//@ pinned: main.grow runtime.mallocgc
//@ moved: collatz

package main

/*
__attribute__((noinline)) long collatz(long x) {
	long steps = 0;
	for (; x > 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
	return steps;
}
*/
import "C"

import (
	"os"
	"runtime"
	"strconv"
)

//go:noinline
func grow(depth int) []int {
	if depth == 0 {
		runtime.GC()
		return nil
	}
	return append(grow(depth-1), int(C.collatz(C.long(depth))))
}

func main() {
	sum := 0
	for _, steps := range grow(1000 * len(os.Args[1])) {
		sum += steps
	}
	os.Stdout.WriteString(strconv.Itoa(sum) + "\n")
}
