// Computes on its first thread until SIGUSR1 comes.
package main

import (
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
)

var laps int64

//go:noinline
func spin() {
	for {
		atomic.AddInt64(&laps, 1)
	}
}

func init() {
	// Linux prefers the first thread for a signal to the process.
	runtime.LockOSThread()
}

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		<-signals
		os.Exit(0)
	}()
	spin()
}
