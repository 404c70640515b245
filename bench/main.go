// Command bench measures Waybill beside its peers, which it starts on loopback.
//
//	go run . [-rounds N] [-scale X] [-json FILE] [NAME...]
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// runTimeout bounds every run, so that a lost message ends in an error.
const runTimeout = 5 * time.Minute

func main() {
	rounds := flag.Int("rounds", 3, "measured runs of each contender")
	scale := flag.Float64("scale", 1, "multiplies the messages in a run")
	jsonPath := flag.String("json", "", "also write every run's figures to this file")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := measureAll(ctx, flag.Args(), *rounds, *scale, *jsonPath)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measureAll(ctx context.Context, names []string, rounds int, scale float64, jsonPath string) (failures error) {
	var known []string
	for _, c := range comparisons {
		known = append(known, c.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("no comparison is named %q; there are %v", name, known)
		}
	}
	var results []result
	for _, c := range comparisons {
		if len(names) > 0 && !slices.Contains(names, c.name) {
			continue
		}
		r, err := measure(ctx, c, rounds, max(1, int(float64(c.messages)*scale)))
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
			continue
		}
		r.print(os.Stdout, c.targets)
		results = append(results, r)
	}
	if jsonPath == "" {
		return failures
	}
	encoded, err := json.MarshalIndent(results, "", "  ")
	return errors.Join(failures, err, os.WriteFile(jsonPath, append(encoded, '\n'), 0o644))
}

// measure gives each contender one shorter run to warm up, and then takes turns.
func measure(ctx context.Context, c comparison, rounds, messages int) (result, error) {
	r := result{Name: c.name, Work: c.work, Messages: messages}
	var runners []runner
	for _, side := range c.contenders {
		run, stop, err := side.start(ctx)
		if err != nil {
			return r, fmt.Errorf("start %s: %w", side.name, err)
		}
		defer stop()
		runners = append(runners, run)
		r.Contenders = append(r.Contenders, contenderResult{Name: side.name, Durability: side.durability})
	}
	for round := range rounds + 1 {
		for i, run := range runners {
			size := messages
			if round == 0 {
				size = max(1, messages/2)
			}
			// What one contender left unsynced must not be paid for by the next.
			syscall.Sync()
			runCtx, cancel := context.WithTimeout(ctx, runTimeout)
			measured, err := run(runCtx, size)
			cancel()
			if err != nil {
				return r, fmt.Errorf("%s: %w", c.contenders[i].name, err)
			}
			if round > 0 {
				r.Contenders[i].Runs = append(r.Contenders[i].Runs, measured)
			}
		}
	}
	return r, nil
}
