package kafka

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/broker/catalog"
)

const (
	remoteStorage    = "remote.storage.enable"
	localRetentionMs = "local.retention.ms"
	// asRetention is the value of local.retention.ms by which a segment stays local for as long as it is retained.
	asRetention = -2
)

func tiered(t *catalog.Topic) bool {
	return strings.EqualFold(t.Notes[configNote+remoteStorage], "true")
}

// applyTopicConfigs is applyConfigs on this server, which may have an archive. Without remote.storage.enable,
// local.retention.ms has no effect in Kafka, so it leaves the topic's own local retention alone.
func (r *request) applyTopicConfigs(t *catalog.Topic, changes []configChange) error {
	wasTiered := tiered(t)
	if err := applyConfigs(t, changes); err != nil {
		return err
	}
	value, set := t.Notes[configNote+localRetentionMs]
	millis, _ := strconv.ParseInt(value, 10, 64)
	_, hasArchive := r.ns.Logs.Archive()
	switch {
	case tiered(t) == wasTiered && !slices.ContainsFunc(changes, func(c configChange) bool { return c.Name == localRetentionMs }):
	case !tiered(t) && wasTiered:
		t.LocalRetention = nil
	case !tiered(t):
	case !hasArchive:
		return refuse(kerr.InvalidConfig, "this server does not support tiered storage, because it was started without --archive: %s must be false", remoteStorage)
	case millis < asRetention:
		return refuse(kerr.InvalidConfig, "%s cannot be %q", localRetentionMs, value)
	case !set || millis < 0:
		t.LocalRetention = new(catalog.Forever)
	default:
		t.LocalRetention = new(catalog.Milliseconds(millis))
	}
	return nil
}

// localRetentionValue goes by the topic itself, because other doors change it too.
func localRetentionValue(t *catalog.Topic, noted string) string {
	switch local := t.LocalRetention; {
	case local == nil:
		return strconv.FormatInt(catalog.DefaultLocalRetention.Milliseconds(), 10)
	case *local != catalog.Forever:
		return strconv.FormatInt(local.Milliseconds(), 10)
	case noted == strconv.Itoa(noLimit):
		return noted
	}
	return strconv.Itoa(asRetention)
}
