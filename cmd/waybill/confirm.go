package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// confirmation stands before whatever cannot be undone.
type confirmation struct {
	cmd *cobra.Command
	yes bool
}

func addConfirmation(cmd *cobra.Command) *confirmation {
	c := &confirmation{cmd: cmd}
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
	return c
}

// ask returns nil if the action, which completes "this would ...", may go ahead.
func (c *confirmation) ask(format string, args ...any) error {
	if c.yes {
		return nil
	}
	action := printable(fmt.Sprintf(format, args...))
	if !isTerminal(c.cmd.InOrStdin()) {
		return fmt.Errorf("this would %s: add --yes to go ahead", action)
	}
	c.cmd.PrintErrf("This will %s. Go ahead? [y/N] ", action)
	answer, err := interruptibly(c.cmd.Context(), func() (string, error) {
		return bufio.NewReader(c.cmd.InOrStdin()).ReadString('\n')
	})
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || (answer != "y" && answer != "yes") {
		return errors.New("nothing was changed")
	}
	return nil
}

// interruptibly lets a signal end the wait for a read of standard input. The read itself ends
// with the program.
func interruptibly[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return value, errInterrupted
	}
}

var errInterrupted = errors.New("interrupted")
