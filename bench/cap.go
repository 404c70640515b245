package main

import (
	"context"
	"fmt"
	"time"
)

// capMethod says in a comparison's description how its cap is kept. A cgroup would take privileges
// to make, and would count the page cache too.
const capMethod = "no cgroup: the server is killed once its VmHWM passes the cap"

// underCap runs work, which must not restart the server, and kills the server as soon as its peak
// memory passes the cap. The kernel keeps the peak, so none is missed between two looks.
func (s *server) underCap(ctx context.Context, capMiB float64, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	look := time.NewTicker(20 * time.Millisecond)
	defer look.Stop()
	for {
		var result error
		finished := false
		select {
		case result = <-done:
			finished = true
		case <-look.C:
		}
		// A server that has ended has no peak to read, and work reports its loss.
		if peak, err := peakResidentMiB(s.PID()); err == nil && peak > capMiB {
			s.Kill()
			if cancel(); !finished {
				<-done
			}
			return fmt.Errorf("the server was killed at %.0f MiB, past its cap of %.0f MiB", peak, capMiB)
		}
		if finished {
			return result
		}
	}
}
