package faults_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"

	"waybill/client"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/faulty"
	"waybill/interop/history"
	"waybill/interop/workload"
)

var partPlants = []plant{
	{
		name:      "a group's offsets are read from a cache that is never refreshed",
		finds:     []history.Kind{history.OffsetWrong},
		intercept: cacheForever("/v1/groups/" + workload.ReadingGroup),
		run: func(l *workload.Load, m *machine) {
			l.StartParts(workload.Groups)
			l.AwaitConfirms(30, "commits")
			l.Drain()
		},
	},
	{
		name:  "a share group's accepted records are replayed unasked",
		finds: []history.Kind{history.AckUndone},
		run: func(l *workload.Load, m *machine) {
			l.StartParts(workload.ShareGroups)
			l.AwaitConfirms(20)
			l.Drain()
			_, err := l.Admin.Replay(l.Context(), workload.ShareGroup, client.Earliest, false)
			must(m.t, err)
			l.Drain()
		},
	},
	{
		name:  "a source forgets its position",
		finds: []history.Kind{history.StoredTwice},
		run: func(l *workload.Load, m *machine) {
			l.StartParts(workload.Bridges)
			l.AwaitConfirms(20)
			l.Drain()
			_, err := l.Admin.PatchSource(l.Context(), workload.KafkaSource, object{"kafka": object{"group": "another"}})
			must(m.t, err)
			before := eventsIn(l, m, workload.ImportsTopic)
			await(m, "the source reads again", func() bool { return eventsIn(l, m, workload.ImportsTopic) > before })
		},
	},
	{
		name:  "a compacted topic is given a retention",
		finds: []history.Kind{history.LatestRemoved},
		run: func(l *workload.Load, m *machine) {
			runPrices(l, m)
			_, err := l.Admin.PatchTopic(l.Context(), workload.PricesTopic, object{"retention": "1ms"})
			must(m.t, err)
			await(m, "retention empties the topic", func() bool { return eventsIn(l, m, workload.PricesTopic) == 0 })
		},
	},
	{
		name:  "tombstones go to another topic",
		finds: []history.Kind{history.Undeleted},
		run:   runPrices,
		intercept: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if strings.HasSuffix(r.URL.Path, workload.PricesTopic+"/batch") && !eventBody.Match(bodyOf(r)) {
				r = r.Clone(r.Context())
				r.URL.Path = "/v1/topics/scans/batch"
			}
			return next.RoundTrip(r)
		},
	},
	{
		name:  "an erasure takes a neighbour of its key",
		finds: []history.Kind{history.ErasedRead, history.ErasedKept, history.Lost},
		intercept: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
			if r.URL.Path == "/v1/erase" {
				r = edited(r, '0', '1')
			}
			return next.RoundTrip(r)
		},
		run: func(l *workload.Load, m *machine) {
			l.StartParts(workload.Erasure)
			l.Erase()
			l.Drain()
			m.Kill()
			searchForErased(m, l)
			m.start()
		},
	},
	{
		name:  "the disk is lost while the archive is down",
		finds: []history.Kind{history.Lost},
		run: func(l *workload.Load, m *machine) {
			m.Kill()
			m.archive = archivetest.Start(m.t)
			m.start()
			awaitBackup(m, l)
			m.archive.Set(faulty.Down)
			runBriefly(l, m)
			m.Kill()
			m.replaceDisk()
			m.archive.Set(faulty.None)
			m.start()
		},
	},
}

var eventBody = regexp.MustCompile(`/\d+ `)

func runPrices(l *workload.Load, _ *machine) {
	l.StartConsumers()
	l.StartParts(workload.Compaction)
	l.AwaitConfirms(30)
	l.Drain()
}

func eventsIn(l *workload.Load, m *machine, name string) int64 {
	topic, err := l.Admin.Topic(l.Context(), name)
	must(m.t, err)
	return topic.Stats.Events
}

func await(m *machine, what string, isTrue func() bool) {
	workload.Eventually(m.t, func() error {
		if !isTrue() {
			return errors.New("in vain: " + what)
		}
		return nil
	})
}

// cacheForever answers each request for a path as the first was answered that succeeded.
func cacheForever(path string) func(*http.Request, http.RoundTripper) (*http.Response, error) {
	var first atomic.Pointer[[]byte]
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err != nil || r.URL.Path != path || response.StatusCode != http.StatusOK {
			return response, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return nil, err
		}
		first.CompareAndSwap(nil, &body)
		cached := *first.Load()
		return &http.Response{StatusCode: http.StatusOK, Header: response.Header, Body: io.NopCloser(bytes.NewReader(cached)), ContentLength: int64(len(cached))}, nil
	}
}
