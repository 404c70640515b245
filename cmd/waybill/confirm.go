package main

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

// confirmation stands before whatever cannot be undone.
type confirmation struct {
	cmd *cobra.Command
	yes bool
	// expect is nil unless --expect was given.
	expect *int64
}

func addConfirmation(cmd *cobra.Command) *confirmation {
	c := &confirmation{cmd: cmd}
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
	return c
}

// withExpect adds --expect, for a command whose question has a count in it.
func (c *confirmation) withExpect(nouns string) *confirmation {
	c.cmd.Flags().Func("expect", "change nothing if there are more than `N` "+nouns, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 63)
		if err != nil {
			return errors.New("write a whole number, 0 or more")
		}
		c.expect = new(int64(n))
		return nil
	})
	return c
}

// askAbout asks about a count, and then calls act with the most that it may take. With --yes no count
// has been shown, so only --expect sets a limit.
func (c *confirmation) askAbout(count int64, action string, act func(expect *int64) error) error {
	if c.yes || c.expect != nil && *c.expect < count {
		return act(c.expect)
	}
	if err := c.ask("%s", action); errors.Is(err, errNeedsYes) {
		return fmt.Errorf("%w, and --expect %d to allow no more", err, count)
	} else if err != nil {
		return err
	}
	err := act(&count)
	if client.StatusOf(err) == http.StatusConflict {
		return fmt.Errorf("%w: run it again, or allow for more with --yes --expect N", err)
	}
	return err
}

var errNeedsYes = errors.New("add --yes to go ahead")

// ask returns nil if the action, which completes "this would ...", may go ahead.
func (c *confirmation) ask(format string, args ...any) error {
	if c.yes {
		return nil
	}
	action := printable(fmt.Sprintf(format, args...))
	if !isTerminal(c.cmd.InOrStdin()) {
		return fmt.Errorf("this would %s: %w", action, errNeedsYes)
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
