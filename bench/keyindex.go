package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"waybill/client"
	"waybill/interop/harness"
)

const (
	coldMillis   = "cold ms"
	indexPercent = "index, % of the bodies"

	soughtKeys = 20
	// soughtEvents is how many events each of them has.
	soughtEvents = 10
)

func compareKeySearch() comparison {
	const few, many = "5 million", "50 million"
	var log keyedLog
	return comparison{
		name: "key-search", family: "key-index", messages: 5_000_000, growth: true, once: true,
		work: "find one key's events and their deliveries among 64-byte events that each have another key, and among ten times as many",
		contenders: []contender{
			{name: few, durability: syncsAlways, start: withServer(harness.Options{}, log.prepare)},
			// It goes on from the first's events.
			{name: many, durability: syncsAlways, start: func(context.Context) (runner, func(), error) {
				return func(ctx context.Context, events int) (figures, error) { return log.growAndSearch(ctx, 9*events) }, func() {}, nil
			}},
		},
		targets: []target{
			{unit: slowestMillis, of: few, atMost: 50}, {unit: coldMillis, of: few, atMost: 250},
			{unit: slowestMillis, of: many, atMost: 150}, {unit: coldMillis, of: many, atMost: 750},
			{unit: p50Millis, of: many, over: few, atMost: 3},
		},
	}
}

// keyedLog is a topic in which a few keys recur. A subscription takes their events, and no others.
type keyedLog struct {
	*server
	events, fills int
}

func (l *keyedLog) prepare(ctx context.Context, s *server) (runner, error) {
	l.server = s
	_, err := s.client.PutTopic(ctx, client.Topic{Name: "orders", Partitions: 4})
	if err == nil {
		_, err = s.client.PutSubscription(ctx, client.Subscription{Name: "audit", Bindings: []client.Binding{{Topic: "orders", Pattern: "sought"}}})
	}
	return l.growAndSearch, err
}

// growAndSearch searches as soon as the last event is confirmed, and again as the first request after
// a kill, with the data out of the page cache.
func (l *keyedLog) growAndSearch(ctx context.Context, events int) (figures, error) {
	began := time.Now()
	if err := l.grow(ctx, events); err != nil {
		return nil, err
	}
	measured := figures{"filled per second": float64(events) / time.Since(began).Seconds()}
	var millis []float64
	cpu, err := cpuDuring(l.PID(), func() (err error) {
		for key := 0; key < soughtKeys && err == nil; key++ {
			var took float64
			took, err = l.search(ctx, key)
			millis = append(millis, took)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	measured["ms of server CPU each"] = cpu.Seconds() * 1000 / soughtKeys
	measured[p50Millis], measured[slowestMillis] = percentile(millis, 50), slices.Max(millis)
	if err := l.recordPeaks(ctx, measured); err != nil {
		return nil, err
	}
	l.Kill()
	l.client.Close()
	err = errors.Join(evictFromPageCache(l.DataDir), l.Restart(ctx))
	if err == nil {
		cpu, err = cpuDuring(l.PID(), func() (err error) { measured[coldMillis], err = l.search(ctx, 0); return err })
		measured["cold ms of server CPU"] = cpu.Seconds() * 1000
	}
	return measured, err
}

func (l *keyedLog) grow(ctx context.Context, events int) error {
	const sought = soughtKeys * soughtEvents
	body, every := make([]byte, 64), max(events/sought, 1)
	l.fills++
	return l.publish(ctx, "orders", func(sent int, e *client.Event) bool {
		l.events++
		e.Body, e.Key, e.Type = body, "order-"+strconv.Itoa(l.events), ""
		if n := sent / every; sent%every == 0 && n < sought {
			e.Key, e.Type = l.soughtKey(n%soughtKeys), "sought"
		}
		return sent < max(events, sought)
	})
}

// soughtKey is new in each fill, so that the answers are as large at both sizes.
func (l *keyedLog) soughtKey(n int) string { return fmt.Sprint("customer-", l.fills, "-", n) }

func (l *keyedLog) search(ctx context.Context, key int) (millis float64, _ error) {
	began, search, found := time.Now(), client.Search{Key: l.soughtKey(key)}, 0
	for more := true; more; {
		page, err := l.client.FindEvents(ctx, search)
		if err != nil {
			return 0, err
		}
		for _, e := range page.Events {
			if e.Key == search.Key && len(e.Deliveries) == 1 {
				found++
			}
		}
		search.Cursor, more = page.Next, page.Next != ""
	}
	if found != soughtEvents {
		return 0, fmt.Errorf("found %d events of %s with their delivery, and not %d", found, search.Key, soughtEvents)
	}
	return time.Since(began).Seconds() * 1000, nil
}

func evictFromPageCache(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
	})
}

// compareKeyIndexSpeed overstates the index's cost a little, since it includes all else that a key costs.
func compareKeyIndexSpeed() comparison {
	const indexed, plain = "a new key each", "no keys"
	return comparison{
		name: "key-index-speed", family: "key-index", messages: 300_000, growth: true, alternate: true,
		work:       "the load of client, with events that are all indexed and with none that are",
		contenders: []contender{throughTopic(indexed, true), throughTopic(plain, false)},
		targets:    []target{{unit: perSecond, of: indexed, over: plain, atLeast: 0.9}},
	}
}

func throughTopic(name string, keyed bool) contender {
	return onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
		run := func(ctx context.Context, events int) (figures, error) {
			var rate float64
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() (err error) { rate, err = s.drain(ctx, "all", events); return err })
			group.Go(func() error {
				return s.publish(ctx, "load", func(sent int, e *client.Event) bool {
					if keyed {
						e.Key = strconv.Itoa(sent)
					}
					return sent < events
				})
			})
			err := group.Wait()
			return figures{perSecond: rate}, err
		}
		return run, s.subscribe(ctx, client.Topic{Name: "load"}, client.Subscription{Name: "all"})
	})
}

func compareKeyIndexDisk() comparison {
	const name = "Waybill"
	return comparison{
		name: "key-index-disk", family: "key-index", messages: 500_000, growth: true, once: true,
		work: "the size of the key index, when each event of 1 KiB has a new key and a new dedup key",
		contenders: []contender{onServer(name, "", func(ctx context.Context, s *server) (runner, error) {
			_, err := s.client.PutTopic(ctx, client.Topic{Name: "load"})
			return s.measureKeyIndex, err
		})},
		targets: []target{{unit: indexPercent, of: name, atMost: 3}},
	}
}

func (s *server) measureKeyIndex(ctx context.Context, events int) (figures, error) {
	const untilIndexed = 13 * time.Second
	if err := s.publish(ctx, "load", func(sent int, e *client.Event) bool {
		e.Key = strconv.Itoa(sent)
		e.DedupKey = e.Key
		return sent < events
	}); err != nil {
		return nil, err
	}
	if err := rest(ctx, untilIndexed); err != nil {
		return nil, err
	}
	s.Kill()
	text, err := s.Run(ctx, "check", "--json")
	if err != nil {
		return nil, err
	}
	var checked struct {
		Namespaces []struct {
			Bytes float64 `json:"key_index_bytes"`
		}
	}
	if err := json.Unmarshal([]byte(text), &checked); err != nil || len(checked.Namespaces) != 1 || checked.Namespaces[0].Bytes == 0 {
		return nil, errors.Join(err, fmt.Errorf("check shows no key index: %s", text))
	}
	return figures{indexPercent: 100 * checked.Namespaces[0].Bytes / float64(events*payloadBytes)}, nil
}
