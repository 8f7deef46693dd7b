// Calls go from Go to C and back, since only the C code can move.
package main

// int relay(int depth, int action);
import "C"

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
)

var actions = []func(){
	func() {},
	func() { panic("not a number") },
	runtime.GC,
	func() { descend(0) },
	func() {
		for i := 0; ; i++ {
			address, _, line, found := runtime.Caller(i)
			if !found {
				return
			}
			fmt.Println(runtime.FuncForPC(address).Name(), line)
		}
	},
}

func descend(depth int) int { return descend(depth+1) + 1 }

//export callback
func callback(action C.int) { actions[action]() }

func main() {
	total := 0
	for i := 0; i < 2000; i++ {
		total += int(C.relay(3, 0))
	}
	fmt.Println(total)
	switch os.Args[1] {
	case "errors":
		defer func() { fmt.Println(recover()) }()
		C.relay(3, 1)
	case "collect":
		results := make(chan C.int)
		for i := 0; i < 20; i++ {
			go func() { results <- C.relay(3, 2) }()
		}
		for i := 0; i < 20; i++ {
			fmt.Println(<-results)
		}
	case "overflow":
		debug.SetMaxStack(1 << 20)
		C.relay(3, 3)
	case "signal":
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGHUP)
		syscall.Kill(os.Getpid(), syscall.SIGHUP)
		fmt.Println(<-signals)
	case "backtrace":
		C.relay(3, 4)
	case "crash":
		C.relay(3, 1)
	}
}
