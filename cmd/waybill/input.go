package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"waybill/internal/base/wait"
)

// openInput opens a file, or standard input for "-".
func openInput(cmd *cobra.Command, path string) (_ io.ReadCloser, name string, err error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), "standard input", nil
	}
	file, err := os.Open(path)
	return file, path, err
}

// readInput reads up to one byte more than the limit, so the caller can tell that there is too much.
// Someone at a terminal is asked to type what.
func readInput(cmd *cobra.Command, path, what string, limit int64) (content []byte, name string, _ error) {
	input, name, err := openInput(cmd, path)
	if err != nil {
		return nil, name, err
	}
	defer input.Close()
	if path == "-" && isTerminal(cmd.InOrStdin()) {
		cmd.PrintErrf("Type %s, and end it with Ctrl-D.\n", what)
	}
	content, err = interruptibly(cmd.Context(), func() ([]byte, error) { return io.ReadAll(io.LimitReader(input, limit+1)) })
	return content, name, err
}

// interruptibly lets a signal end the wait for a read of standard input. The read itself ends
// with the program.
func interruptibly[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	var got T
	var readErr error
	done := make(chan struct{})
	go func() {
		defer close(done)
		got, readErr = read()
	}()
	if !wait.For(ctx, done) {
		return value, errInterrupted
	}
	return got, readErr
}

var errInterrupted = errors.New("interrupted")
