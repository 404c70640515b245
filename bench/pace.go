package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pace calls do(i) at began + i*gap, or as soon after that as the call before has returned. It waits
// on a timer of the kernel's, because those of an idle Go program are up to a millisecond late.
func pace(ctx context.Context, began time.Time, gap time.Duration, count int, do func(i int) error) error {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(descriptor), "timer")
	defer timer.Close()
	var expirations [8]byte
	for i := 0; i < count && err == nil; i++ {
		if early := time.Until(began.Add(time.Duration(i) * gap)); early > 0 {
			if err = unix.TimerfdSettime(descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(early.Nanoseconds())}, nil); err == nil {
				_, err = timer.Read(expirations[:])
			}
		}
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = do(i)
		}
	}
	return err
}
