// The Go runtime finds stack maps by program counter, so no Go code can move.
//@ build fixed: go
//@ build pie-stripped: go -buildmode=pie => strip
//@ input: readelf -SW $FILE =~ gopclntab
//@ refused: \bGo\b

package main

import "os"

func main() {
	os.Stdout.WriteString(os.Args[1] + "\n")
}
