package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const smallPublisherFlag = "small-publisher"

// besideSmallPublisher does some work, and returns the latencies of a small publisher meanwhile. That is
// a process of its own, or it would also wait for the goroutines and the garbage of the work's clients.
func (s *server) besideSmallPublisher(ctx context.Context, work func() error) (millis []float64, _ error) {
	err := s.besideProcess(ctx, smallPublisherFlag, &millis, work)
	return millis, err
}

// besideProcess does some work while this program runs with a flag, and decodes what that prints at its end.
func (s *server) besideProcess(ctx context.Context, flag string, result any, work func() error) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	publisher := exec.CommandContext(ctx, program, "-"+flag, s.URL())
	publisher.Stderr = os.Stderr
	input, inputErr := publisher.StdinPipe()
	output, outputErr := publisher.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, publisher.Start()); err != nil {
		return err
	}
	lines := bufio.NewReader(output)
	if _, err = lines.ReadString('\n'); err == nil {
		err = work()
	}
	return errors.Join(err, input.Close(), json.NewDecoder(lines).Decode(result), publisher.Wait())
}

// sayReady is for such a process. Its result is set once the work is done.
func sayReady() (done *atomic.Bool) {
	done = new(atomic.Bool)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
		done.Store(true)
	}()
	fmt.Println("ready")
	return done
}

// publishSmall says that it is ready, and publishes 100 events a second until its input ends, none waiting
// for another. It then prints how long each took from when it was due.
func publishSmall(url string) error {
	const gap, mostAtOnce = 10 * time.Millisecond, 256
	c, err := client.New(url, client.Options{})
	if err != nil {
		return err
	}
	done := sayReady()
	var group errgroup.Group
	group.SetLimit(mostAtOnce)
	var results []*float64
	for due := time.Now(); len(results) == 0 || !done.Load(); due = due.Add(gap) {
		time.Sleep(time.Until(due))
		millis := new(float64)
		results = append(results, millis)
		group.Go(func() error {
			_, err := c.Publish(context.Background(), "live", client.Event{Body: []byte("small")})
			*millis = 1000 * time.Since(due).Seconds()
			return err
		})
	}
	return errors.Join(group.Wait(), json.NewEncoder(os.Stdout).Encode(results))
}
