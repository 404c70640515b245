package ledger_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

var rewrite = flag.Bool("rewrite", false, "put the actual outcomes into the transcripts")

// TestTranscripts runs each file in testdata. A file opens with the rule that it holds the ledger
// to. Its other lines are "COMMAND [EVENT...] [NAME=VALUE...]", followed by "=> OUTCOME" if the
// command has one. An event is named like "a1": the letter is its key, and "_" is no key.
// The commands are the cases of driver.run.
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no transcripts: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			d := &driver{T: t}
			lines := strings.Split(string(must(os.ReadFile(path))), "\n")
			for i, line := range lines {
				command, want, _ := strings.Cut(line, "=>")
				if command = strings.TrimSpace(command); command == "" || command[0] == '#' {
					continue
				}
				d.where = fmt.Sprintf("%s:%d: %s", path, i+1, command)
				got := d.step(strings.Fields(command))
				if want = strings.TrimSpace(want); got != want && !*rewrite {
					t.Fatalf("%s\n got: %s\nwant: %s", d.where, got, want)
				}
				lines[i] = strings.TrimSuffix(command+" => "+got, " => ")
			}
			if *rewrite {
				if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// driver plays the part of a ledger's owner, with every record in memory.
type driver struct {
	*testing.T
	where   string
	options map[string]string

	ledger *ledger.Ledger
	policy ledger.Policy
	jitter fixedSource
	now    int64
	// events is the log, in which an event's sequence number is its index. The body is its name.
	events []*event.Event
	// reviews holds when each page asked to be reviewed.
	reviews map[uint64]int64
	// retention is how long the log keeps an event.
	retention int64
}

// fixedSource makes every random number the least or the greatest in its range.
type fixedSource uint64

const noJitter, fullJitter fixedSource = 1 << 32, math.MaxUint64

func (s *fixedSource) Uint64() uint64 { return uint64(*s) }

// step runs a command, and then does what a commit does.
func (d *driver) step(words []string) string {
	var names []string
	d.options = map[string]string{}
	for _, word := range words[1:] {
		if name, value, isOption := strings.Cut(word, "="); isOption {
			d.options[name] = value
		} else {
			names = append(names, word)
		}
	}
	outcomes := d.run(words[0], names)
	if len(d.options) > 0 {
		d.Fatalf("%s: unknown options %v", d.where, d.options)
	}
	d.ledger.Advance(d.now)
	d.ledger.Shed()
	for first, at := range d.reviews {
		if at <= d.now {
			d.reviews[first] = d.ledger.Review(d.now, first, d.kept)
		}
	}
	effects, _ := d.ledger.Flush(1, nil)
	for _, page := range effects.Pages {
		if page.ReviewAt != 0 {
			d.reviews[page.First] = page.ReviewAt
		}
	}
	return strings.Join(outcomes, ", ")
}

func (d *driver) kept(id event.ID) (retention int64, ok bool) {
	return d.retention, d.events[id.Seq].Time+d.retention > d.now
}

func (d *driver) run(command string, names []string) (outcomes []string) {
	switch command {
	case "subscribe": // starts afresh, with the documented defaults, except that order is none
		*d = driver{T: d.T, where: d.where, options: d.options, now: 1e12, jitter: noJitter, reviews: map[uint64]int64{}}
		d.policy = ledger.Policy{
			HoldKeys: true, MaxPriority: 255, InitialBackoff: 1000, MaxBackoff: millis("1h"), MaxAge: millis("72h"),
			MaxWaiting: -1, MaxWaitingBytes: -1, RecordRetention: millis("24h"),
		}
		d.configure()
		d.ledger = ledger.New(d.policy, math.MaxInt32, nil, rand.New(&d.jitter))
	case "set":
		d.configure()
		d.ledger.SetPolicy(d.now, d.policy)
	case "wait":
		d.now += millis(names[0])
	case "publish", "log": // log is for events from before the subscription
		for _, ev := range d.appendEvents(names) {
			if command == "publish" && !d.ledger.Add(ev) {
				outcomes = append(outcomes, string(ev.Body)+" refused")
			}
		}
	case "write": // publishes in a transaction
		for _, ev := range d.appendEvents(names) {
			d.ledger.AddUncommitted(ev, 1)
		}
	case "commit":
		for _, name := range names {
			d.ledger.Commit(d.now, d.record(name))
		}
	case "abort":
		d.ledger.Abort(d.now, d.record(names[0]))
	case "receive":
		return d.receive()
	case "ack":
		return d.report(names, ledger.Outcome{Action: ledger.Ack})
	case "nack":
		return d.report(names, ledger.Outcome{Action: ledger.Nack, Class: d.class(), RetryAfter: must(time.ParseDuration(d.option("retry_after", "0s")))})
	case "extend":
		return d.report(names, ledger.Outcome{Action: ledger.Extend, Lease: must(time.ParseDuration(d.option("lease", "")))})
	case "pause":
		d.ledger.Pause(d.now, d.class())
	case "resume":
		d.ledger.Resume(d.now, d.class())
	case "redrive":
		d.ledger.Redrive(d.now, d.record(names[0]))
	case "discard":
		d.ledger.Discard(d.now, d.record(names[0]))
	case "forward":
		return d.forward()
	case "cancel-forward": // there is nowhere to go
		d.ledger.CancelForward(d.now, d.record(names[0]))
	case "request-replay": // holds every record until "end-replay"
		d.ledger.HoldFrom(0, d.now)
	case "end-replay":
		d.ledger.HoldFrom(math.MaxUint64, ledger.Never)
	case "replay":
		requestedAt := d.now - millis(d.option("requested_ago", "0s"))
		for _, name := range names {
			d.ledger.Replay(d.now, requestedAt, d.event(name), 0)
		}
	case "show":
		for _, name := range names {
			outcomes = append(outcomes, name+" "+d.describe(d.record(name)))
		}
	case "age":
		return []string{duration(max(0, d.now-d.ledger.Status().OldestSince))}
	case "counts":
		c := d.ledger.Counters()
		return []string{fmt.Sprintf("pending %d, dead %d, delivered %d, discarded %d, forwarded %d",
			ledger.Sum(&c.Pending), ledger.Sum(&c.Dead), c.Delivered, c.Discarded, c.Forwarded)}
	default:
		d.Fatalf("%s: unknown command", d.where)
	}
	return outcomes
}

// configure takes the options as settings.
func (d *driver) configure() {
	p := &d.policy
	for name, set := range map[string]func(string){
		"order":          func(v string) { p.Ordered = v == "key" },
		"fair_by":        func(v string) { p.FairBy = event.Field(v) },
		"on_dead_letter": func(v string) { p.HoldKeys, p.HoldOnlyFailures = v != "continue", v == "hold_failures" },
		"max_priority":   func(v string) { p.MaxPriority = uint8(number(v)) },
		"delay":          func(v string) { p.Delay = millis(v) },
		"ttl":            func(v string) { p.TTL, p.HasTTL = millis(v), true },
		"retry.initial":  func(v string) { p.InitialBackoff = millis(v) },
		"retry.max":      func(v string) { p.MaxBackoff = millis(v) },
		"max_attempts":   func(v string) { p.MaxAttempts = uint32(number(v)) },
		"max_age":        func(v string) { p.MaxAge = millis(v) },
		"limit":          func(v string) { p.MaxWaiting = number(v) },
		"limit_bytes":    func(v string) { p.MaxWaitingBytes = number(v) },
		"overflow":       func(v string) { p.RejectNew = v == "new" },
		"dead_letters": func(v string) {
			p.Forward, p.BriefDeadLetters = strings.Contains(v, "forward"), strings.Contains(v, "brief")
			p.ForwardExpired = p.Forward
		},
		"record_retention": func(v string) { p.RecordRetention = millis(v) },
		"topic_retention":  func(v string) { d.retention = millis(v) },
		"jitter":           func(v string) { d.jitter = map[string]fixedSource{"none": noJitter, "full": fullJitter}[v] },
	} {
		if value := d.option(name, ""); value != "" {
			set(value)
		}
	}
}

func (d *driver) appendEvents(names []string) []*event.Event {
	like := event.Event{Time: d.now, Priority: uint8(number(d.option("priority", "0")))}
	if delay := d.option("delay", ""); delay != "" {
		like.Delay, like.HasDelay = must(time.ParseDuration(delay)), true
	}
	if ttl := d.option("ttl", ""); ttl != "" {
		like.TTL, like.HasTTL = must(time.ParseDuration(ttl)), true
	}
	for _, name := range names {
		ev := like
		ev.ID.Seq, ev.Key, ev.Body = uint64(len(d.events)), []byte(strings.Trim(name[:1], "_")), []byte(name)
		d.events = append(d.events, &ev)
	}
	return d.events[len(d.events)-len(names):]
}

// receive leases all that it can. A later attempt reads "a1#2", and a replayed one has its generation.
func (d *driver) receive() (leased []string) {
	terms := ledger.Terms{LeaseMillis: millis(d.option("lease", "1000h"))}
	for left := number(d.option("max", "100")); left > 0; left-- {
		r := d.ledger.Lease(d.now, &terms)
		if r == nil {
			break
		}
		name := string(d.events[r.Event.Seq].Body)
		if r.Attempt > 1 {
			name += fmt.Sprint("#", r.Attempt)
		}
		if r.Generation > 0 {
			name += fmt.Sprint(" generation ", r.Generation)
		}
		leased = append(leased, name)
	}
	return orNothing(leased)
}

// report takes receipts as receive shows them, and has an outcome only for those that are refused.
func (d *driver) report(receipts []string, outcome ledger.Outcome) (refused []string) {
	for _, receipt := range receipts {
		name, attempt, _ := strings.Cut(receipt, "#")
		if verdict := d.ledger.Report(d.now, d.record(name), uint32(number(cmp.Or(attempt, "1"))), &outcome); verdict != ledger.Accepted {
			refused = append(refused, receipt+" "+map[ledger.Verdict]string{ledger.Stale: "stale", ledger.Lapsed: "lapsed"}[verdict])
		}
	}
	return refused
}

// forward settles the dead letters that are due to go elsewhere, and gives the reason in each letter.
func (d *driver) forward() (letters []string) {
	reasons := map[event.DeathReason]string{
		event.DeathRejected: "rejected", event.DeathExhausted: "exhausted", event.DeathExpired: "expired", event.DeathOverflow: "overflow",
	}
	for _, r := range d.ledger.Forwards(100) {
		letter := r.Letter(d.now, d.events[r.Event.Seq], "subscription", "topic")
		letters = append(letters, string(letter.Body)+" "+reasons[letter.Deaths[0].Reason])
		d.ledger.Report(d.now, r, 0, &ledger.Outcome{Action: ledger.Forward})
	}
	return orNothing(letters)
}

// describe gives what a pending record waits on, and the state of any other.
func (d *driver) describe(r *ledger.Record) string {
	if r == nil {
		return "has no record"
	}
	switch wait := d.ledger.WaitOf(d.now, r, false); {
	case wait == ledger.OnDelay || wait == ledger.OnBackoff:
		return fmt.Sprintf("on %s for %s", wait, duration(r.Due-d.now))
	case r.State == ledger.Pending:
		return "on " + wait.String()
	case r.Forwarded():
		return "forwarded"
	case r.State == ledger.DeadLettered:
		return fmt.Sprintf("%s (%s)", r.State, r.Class)
	}
	return r.State.String()
}

func (d *driver) event(name string) *event.Event {
	for _, ev := range d.events {
		if string(ev.Body) == name {
			return ev
		}
	}
	d.Fatalf("%s: no event is named %s", d.where, name)
	return nil
}

func (d *driver) record(name string) *ledger.Record {
	return d.ledger.Window.Find(d.event(name).ID.Seq)
}

// option uses one up, so that step can refuse those that nothing read.
func (d *driver) option(name, fallback string) string {
	defer delete(d.options, name)
	return cmp.Or(d.options[name], fallback)
}

func (d *driver) class() ledger.Class { return must(ledger.ParseClass(d.option("class", ""))) }

func orNothing(outcomes []string) []string {
	if len(outcomes) == 0 {
		return []string{"nothing"}
	}
	return outcomes
}

func number(text string) int64     { return must(strconv.ParseInt(text, 10, 64)) }
func millis(text string) int64     { return must(time.ParseDuration(text)).Milliseconds() }
func duration(millis int64) string { return (time.Duration(millis) * time.Millisecond).String() }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
