package alert

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"waybill/internal/base/wait"
)

// Alertmanager forgets an alert that is not sent again before its end, which is what clears the
// alerts of a server that has died.
const (
	resendInterval = time.Minute
	alertLifetime  = 4 * resendInterval
	retryInterval  = 3 * time.Second
	sendTimeout    = 10 * time.Second
)

// alertmanager keeps one Alertmanager informed, on its own goroutine so that a slow one delays
// neither the looks nor the others.
type alertmanager struct {
	endpoint, installation, namespace string
	logger                            *slog.Logger
	wake                              chan struct{}

	mu sync.Mutex
	// records holds copies of what is firing, and of what has resolved but not been sent.
	records map[string]record
}

func newAlertmanager(base, namespace string, config Config) *alertmanager {
	return &alertmanager{
		endpoint: strings.TrimRight(base, "/") + "/api/v2/alerts", installation: config.Installation, namespace: namespace,
		logger: config.Logger, wake: make(chan struct{}, 1), records: map[string]record{},
	}
}

func (a *alertmanager) update(records map[string]*record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, r := range records {
		if known, ok := a.records[key]; !ok || known.resolved() != r.resolved() {
			wait.Wake(a.wake)
		}
		a.records[key] = *r
	}
}

func (a *alertmanager) run(ctx context.Context) {
	var again <-chan time.Time
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-again:
		}
		err := a.sendAll(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			a.logger.Warn("cannot send alerts to Alertmanager; will keep trying", "error", err)
		}
		if failing = err != nil; failing {
			again = time.After(retryInterval)
		} else {
			again = time.After(resendInterval)
		}
	}
}

func (a *alertmanager) sendAll(ctx context.Context) error {
	a.mu.Lock()
	sending := maps.Clone(a.records)
	a.mu.Unlock()
	if len(sending) == 0 {
		return nil
	}

	var alerts []postableAlert
	for _, r := range sending {
		alerts = append(alerts, a.postable(&r))
	}
	err := a.post(ctx, alerts)

	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.records, func(key string, r record) bool {
		told := err == nil && sending[key].ResolvedAt.Equal(r.ResolvedAt)
		return r.resolved() && (told || time.Since(r.ResolvedAt) > alertLifetime)
	})
	return err
}

type postableAlert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

func (a *alertmanager) postable(r *record) postableAlert {
	labels := map[string]string{
		"alertname": "waybill_" + r.Kind, "severity": string(r.Severity), "namespace": a.namespace,
		"installation": a.installation, "subscription": r.Subscription, "subject": r.Subject,
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	endsAt := r.ResolvedAt
	if !r.resolved() {
		endsAt = time.Now().Add(alertLifetime)
	}
	return postableAlert{Labels: labels, Annotations: map[string]string{"summary": r.Detail}, StartsAt: r.Since, EndsAt: endsAt}
}

func (a *alertmanager) post(ctx context.Context, alerts []postableAlert) error {
	body, err := json.Marshal(alerts)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, a.endpoint, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
	}
	return nil
}

// withoutURL drops the URL from an error, since it may hold credentials.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}
