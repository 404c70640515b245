// Command bench measures Waybill beside its peers, which it starts on loopback.
//
//	go run . [-rounds N] [-scale X] [-json FILE] [-chart FILE] [peers | growth | NAME...]
//	go run . -released client amqp kafka
package main

import (
	"cmp"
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
const runTimeout = 20 * time.Minute

const usualRounds = 3

func main() {
	rounds := flag.Int("rounds", 0, fmt.Sprintf("measured runs of each contender (default %d, or %d with -released)", usualRounds, releaseRounds))
	released := flag.Bool("released", false, "compare with the released program, in place of the peers")
	scale := flag.Float64("scale", 1, "multiplies the messages in a run")
	jsonPath := flag.String("json", "", "also write every run's figures to this file")
	chartPath := flag.String("chart", "", "draw the comparisons with peers in this SVG file")
	smallPublisher := flag.String(smallPublisherFlag, "", "be the memory benchmarks' small publisher to this URL, until the input ends")
	liveProbe := flag.String(liveProbeFlag, "", "be the archive benchmark's live subscriber and its publisher at this URL, until the input ends")
	flag.Parse()
	if *liveProbe != "" {
		exitOn(probeLive(*liveProbe))
		return
	}
	if *smallPublisher != "" {
		exitOn(publishSmall(*smallPublisher))
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	results, err := measureAll(ctx, flag.Args(), *released, *rounds, *scale)
	stop()
	if *jsonPath != "" {
		encoded, encodeErr := json.MarshalIndent(results, "", "  ")
		err = errors.Join(err, encodeErr, os.WriteFile(*jsonPath, append(encoded, '\n'), 0o644))
	}
	if *chartPath != "" {
		err = errors.Join(err, os.WriteFile(*chartPath, drawChart(results), 0o644))
	}
	exitOn(err)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (c comparison) group() string {
	if c.growth {
		return "growth"
	}
	return "peers"
}

// choose returns the comparisons that the names select, or all of them for no names.
func choose(names []string) ([]comparison, error) {
	known := []string{"peers", "growth"}
	for _, c := range comparisons {
		if c.family != "" && !slices.Contains(known, c.family) {
			known = append(known, c.family)
		}
		known = append(known, c.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no comparison is named %q; there are %v", name, known)
		}
	}
	return slices.DeleteFunc(slices.Clone(comparisons), func(c comparison) bool {
		return len(names) > 0 && !slices.Contains(names, c.name) && !slices.Contains(names, c.family) && !slices.Contains(names, c.group())
	}), nil
}

func measureAll(ctx context.Context, names []string, released bool, rounds int, scale float64) (results []result, failures error) {
	chosen, err := choose(names)
	if err == nil && released {
		chosen, err = besideRelease(chosen)
		rounds = cmp.Or(rounds, releaseRounds)
	}
	if err != nil {
		return nil, err
	}
	for _, c := range chosen {
		began := time.Now()
		r, err := measure(ctx, c, cmp.Or(rounds, usualRounds), max(1, int(float64(c.messages)*scale)))
		if err != nil {
			fmt.Printf("%s failed: %v\n\n", c.name, err)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
			continue
		}
		r.Seconds = time.Since(began).Seconds()
		r.print(os.Stdout)
		results = append(results, r)
	}
	return results, failures
}

// measure gives each contender one shorter run to warm up, and then takes turns.
func measure(ctx context.Context, c comparison, rounds, messages int) (result, error) {
	r := result{Name: c.name, Work: c.work, Messages: messages, targets: c.targets, growth: c.growth}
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
	const warmUp = 0
	first := warmUp
	if c.once {
		first, rounds = 1, 1
	}
	for round := first; round <= rounds; round++ {
		for i := range runners {
			if c.alternate && round%2 == 0 {
				i = len(runners) - 1 - i
			}
			size := messages
			if round == warmUp {
				size = max(1, messages/2)
			}
			// What one contender left unsynced must not be paid for by the next.
			syscall.Sync()
			runCtx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, runTimeout))
			measured, err := runners[i](runCtx, size)
			cancel()
			if err != nil {
				return r, fmt.Errorf("%s: %w", c.contenders[i].name, err)
			}
			if round != warmUp {
				r.Contenders[i].Runs = append(r.Contenders[i].Runs, measured)
			}
		}
	}
	return r, nil
}
