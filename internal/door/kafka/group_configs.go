package kafka

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/core/group"
)

// A group's configs may be set before it exists, and outlast it, so they are a document. A share group takes
// them into its subscription, which from then on is what counts, because other doors change that too.
const groupConfigKind = "kafka.group-configs"

const (
	shareOffsetReset       = "share.auto.offset.reset"
	shareLockDuration      = "share.record.lock.duration.ms"
	shareDeliveryLimit     = "share.delivery.count.limit"
	shareRecordLocks       = "share.partition.max.record.locks"
	shareRenewals          = "share.renew.acknowledge.enable"
	shareIsolation         = "share.isolation.level"
	shareSessionTimeout    = "share.session.timeout.ms"
	shareHeartbeatInterval = "share.heartbeat.interval.ms"

	consumerSessionTimeout    = "consumer.session.timeout.ms"
	consumerHeartbeatInterval = "consumer.heartbeat.interval.ms"

	resetToLatest, resetToEarliest = "latest", "earliest"
)

type groupConfig struct {
	kind     kmsg.ConfigType
	standard string
	// least and most bound a number.
	least, most int64
}

func numberConfig(standard string, least, most int64) groupConfig {
	return groupConfig{kmsg.ConfigTypeInt, standard, least, most}
}

const hourMillis = 3_600_000

// knownGroupConfigs lists Kafka's. Those not named above are only remembered.
var knownGroupConfigs = map[string]groupConfig{
	shareOffsetReset:       {kind: kmsg.ConfigTypeString, standard: resetToLatest},
	shareIsolation:         {kind: kmsg.ConfigTypeString, standard: "read_committed"},
	shareRenewals:          {kind: kmsg.ConfigTypeBoolean, standard: "true"},
	shareLockDuration:      numberConfig("30000", 1000, catalog.MaxLease.Milliseconds()),
	shareDeliveryLimit:     numberConfig("5", 2, math.MaxInt16),
	shareRecordLocks:       numberConfig("2000", 100, 10_000),
	shareSessionTimeout:    numberConfig("45000", minSessionTimeout.Milliseconds(), maxSessionTimeout.Milliseconds()),
	shareHeartbeatInterval: numberConfig("5000", 100, maxSessionTimeout.Milliseconds()),

	consumerSessionTimeout:    numberConfig("45000", minSessionTimeout.Milliseconds(), maxSessionTimeout.Milliseconds()),
	consumerHeartbeatInterval: numberConfig("5000", 100, maxSessionTimeout.Milliseconds()),

	"share.assignment.interval.ms":       numberConfig("1000", 0, hourMillis),
	"consumer.assignment.interval.ms":    numberConfig("1000", 0, hourMillis),
	"streams.assignment.interval.ms":     numberConfig("1000", 0, hourMillis),
	"streams.heartbeat.interval.ms":      numberConfig("5000", 1, hourMillis),
	"streams.initial.rebalance.delay.ms": numberConfig("3000", 0, hourMillis),
	"streams.num.standby.replicas":       numberConfig("0", 0, math.MaxInt16),
	"streams.session.timeout.ms":         numberConfig("45000", 1, hourMillis),
}

// groupConfigs holds the values that have been set, which are valid.
type groupConfigs map[string]string

func (g groupConfigs) value(name string) string {
	return cmp.Or(g[name], knownGroupConfigs[name].standard)
}

func (g groupConfigs) number(name string) int64 {
	n, _ := strconv.ParseInt(g.value(name), 10, 64)
	return n
}

func (g groupConfigs) duration(name string) time.Duration {
	return time.Duration(g.number(name)) * time.Millisecond
}

// apply makes one config true of a share group.
func (g groupConfigs) apply(name string, s *catalog.Subscription) {
	switch name {
	case shareLockDuration:
		s.Lease = g.duration(name)
	case shareDeliveryLimit:
		s.Retry.MaxAttempts = int(g.number(name))
	}
	if s.Notes == nil {
		s.Notes = map[string]string{}
	}
	if s.Notes[configNote+name] = g[name]; g[name] == "" {
		delete(s.Notes, configNote+name)
	}
}

// configsIn is the inverse of apply.
func configsIn(s *catalog.Subscription) groupConfigs {
	g := groupConfigs{}
	for note, value := range s.Notes {
		if name, isConfig := strings.CutPrefix(note, configNote); isConfig {
			g[name] = value
		}
	}
	setting := func(name string, value int64) {
		if g.number(name) != value {
			g[name] = strconv.FormatInt(value, 10)
		}
	}
	setting(shareLockDuration, s.Lease.Milliseconds())
	setting(shareDeliveryLimit, min(int64(cmp.Or(s.Retry.MaxAttempts, math.MaxInt16)), math.MaxInt16))
	return g
}

func (r *request) storedGroupConfigs(name string) (groupConfigs, error) {
	g := groupConfigs{}
	stored, err := r.ns.Documents.Get(r.working, groupConfigKind, name)
	if stored != nil && json.Unmarshal(stored, &g) != nil {
		err = errs.Damaged("the configs of group %q are malformed", name)
	}
	return g, err
}

// applyConsumerTimes lets a consumer group's configs replace the server's settings.
func (r *request) applyConsumerTimes(name string, beat *group.BeatRequest) error {
	g, err := r.storedGroupConfigs(name)
	if g[consumerSessionTimeout] != "" {
		beat.SessionTimeout = g.duration(consumerSessionTimeout)
	}
	if g[consumerHeartbeatInterval] != "" {
		beat.HeartbeatInterval = g.duration(consumerHeartbeatInterval)
	}
	// One of the two may be the server's, which the configs were not checked against.
	if beat.HeartbeatInterval >= beat.SessionTimeout {
		beat.HeartbeatInterval = beat.SessionTimeout / 2
	}
	return err
}

func (r *request) configuredGroups() ([]string, error) {
	if !r.user.MaySome(seesGroups, auth.Group, auth.Subscription) {
		return nil, nil
	}
	stored, err := r.ns.Documents.List(r.working, documents.Query{Kind: groupConfigKind})
	stored = lists.Filter(stored, func(d documents.Document) bool { return r.checkAnyGroup(seesGroups, d.Name) == nil })
	return lists.Map(stored, func(d documents.Document) string { return d.Name }), err
}

func (r *request) checkGroupResource(name string, anyOf auth.Role) error {
	if err := r.checkAnyGroup(anyOf, name); err != nil {
		return refuse(kerr.GroupAuthorizationFailed, "%v", err)
	}
	return catalog.ValidateName("group", name)
}

func (r *request) describeGroupConfigs(name string) (configs []describedConfig, _ error) {
	if err := r.checkGroupResource(name, seesGroups); err != nil {
		return nil, err
	}
	g, err := r.storedGroupConfigs(name)
	if err != nil {
		return nil, err
	}
	if s, err := onlyShareGroup(r.ns.Subscriptions.Settings(name)); err == nil {
		g = configsIn(&s)
	}
	servers := map[string]time.Duration{consumerSessionTimeout: r.cfg.ConsumerSessionTimeout, consumerHeartbeatInterval: r.cfg.ConsumerHeartbeatInterval}
	for _, name := range slices.Sorted(maps.Keys(knownGroupConfigs)) {
		c := describedConfig{Name: name, Value: new(g.value(name)), Source: kmsg.ConfigSourceDefaultConfig, ConfigType: knownGroupConfigs[name].kind}
		if g[name] != "" {
			c.Source = kmsg.ConfigSourceGroupConfig
		} else if setting, is := servers[name]; is {
			c.Value = new(strconv.FormatInt(setting.Milliseconds(), 10))
		}
		configs = append(configs, c)
	}
	return configs, nil
}

// clearGroupConfigs is what a request that replaces a group's configs starts with.
func clearGroupConfigs() (changes []configChange) {
	for name := range knownGroupConfigs {
		changes = append(changes, configChange{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	return changes
}

// alterGroupConfigs stores the document first. If the subscription's change then fails, the client is told, and repeats both.
func (r *request) alterGroupConfigs(name string, changes []configChange, validateOnly bool) error {
	if err := r.checkGroupResource(name, auth.Admin); err != nil {
		return err
	}
	return r.inShareGroup(name, auth.Admin, func(*group.Share) error {
		g, err := r.storedGroupConfigs(name)
		if err == nil {
			err = g.change(changes)
		}
		if err != nil || validateOnly {
			return err
		}
		stored := documents.Document{Kind: groupConfigKind, Name: name}
		if len(g) > 0 {
			stored.Value, _ = json.Marshal(g) // Strings cannot fail.
		}
		if err := r.ns.Documents.Put(r.working, stored); err != nil {
			return err
		}
		return r.applyToShareGroup(name, g, changes)
	})
}

func (r *request) applyToShareGroup(name string, g groupConfigs, changes []configChange) error {
	var changed []string
	_, err := r.ns.Subscriptions.PutSettings(r.working, name, func(s *catalog.Subscription, _ bool) error {
		if !s.ShareGroup {
			return errNoShareGroup
		}
		was := configsIn(s)
		changed = nil
		for _, c := range changes {
			if g.apply(c.Name, s); was.value(c.Name) != g.value(c.Name) {
				changed = append(changed, c.Name+" to "+g.value(c.Name))
			}
		}
		return nil
	})
	if errors.Is(err, errNoShareGroup) {
		return nil
	}
	if err == nil && len(changed) > 0 {
		slices.Sort(changed)
		r.ns.admin.Record(r.working, audit.Action{Verb: audit.Update, Subscription: name, Detail: "AlterConfigs: " + strings.Join(slices.Compact(changed), ", ")})
	}
	return err
}

func (g groupConfigs) change(changes []configChange) error {
	for _, c := range changes {
		config, known := knownGroupConfigs[c.Name]
		switch {
		case c.Op == kmsg.IncrementalAlterConfigOpDelete:
			delete(g, c.Name)
			continue
		case !known:
			return refuse(kerr.InvalidConfig, "unknown group config %q", c.Name)
		case c.Op != kmsg.IncrementalAlterConfigOpSet:
			return refuse(kerr.InvalidConfig, "%s is not a list", c.Name)
		case c.Value == nil:
			return refuse(kerr.InvalidRequest, "%s needs a value", c.Name)
		}
		value, err := config.check(c.Name, strings.TrimSpace(*c.Value))
		if err != nil {
			return err
		}
		g[c.Name] = value
	}
	for _, kind := range []string{"consumer", "share", "streams"} {
		if g.number(kind+".session.timeout.ms") <= g.number(kind+".heartbeat.interval.ms") {
			return refuse(kerr.InvalidConfig, "%s.session.timeout.ms must be greater than %[1]s.heartbeat.interval.ms", kind)
		}
	}
	return nil
}

// check returns a value in the form in which it is kept.
func (c groupConfig) check(name, value string) (string, error) {
	switch {
	case c.kind == kmsg.ConfigTypeInt:
		n, err := strconv.ParseInt(value, 10, 32)
		if err != nil || n < c.least || n > c.most {
			return "", refuse(kerr.InvalidConfig, "%s must be a number from %d to %d", name, c.least, c.most)
		}
		return strconv.FormatInt(n, 10), nil
	case c.kind == kmsg.ConfigTypeBoolean:
		if value = strings.ToLower(value); value != "true" && value != "false" {
			return "", refuse(kerr.InvalidConfig, "%s must be true or false", name)
		}
	case name == shareIsolation && value != c.standard:
		return "", refuse(kerr.InvalidConfig, "a share group reads only what is committed: %s must be %s", name, c.standard)
	case name == shareOffsetReset:
		if _, byDuration := parseResetDuration(value); !byDuration && value != resetToLatest && value != resetToEarliest {
			return "", refuse(kerr.InvalidConfig, "%s must be latest, earliest or a duration such as by_duration:PT2H", name)
		}
	}
	return value, nil
}

// resetDuration takes the ISO 8601 durations that Java does, other than negative ones.
var resetDuration = regexp.MustCompile(`^by_duration:(?i:P(?:(\d{1,12})D)?(?:T(?:(\d{1,12})H)?(?:(\d{1,12})M)?(?:(\d{1,12}(?:\.\d{1,9})?)S)?)?)$`)

func parseResetDuration(strategy string) (_ time.Duration, ok bool) {
	parts := resetDuration.FindStringSubmatch(strategy)
	if parts == nil || strings.ContainsAny(strategy[len(strategy)-1:], "PpTt") {
		return 0, false
	}
	const century = 100 * 365 * 24 * time.Hour
	var total float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		count, _ := strconv.ParseFloat(parts[i+1], 64) // A part that is missing counts as zero.
		total += count * float64(unit)
	}
	return time.Duration(min(total, float64(century))), true
}
