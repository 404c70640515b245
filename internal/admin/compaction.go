package admin

import "waybill/internal/broker/catalog"

func (w *warnings) compaction(t catalog.Topic) {
	const idle = "%s: it has no effect unless compact is true"
	w.addIf(!t.Compact && t.Compaction.TombstoneRetention != nil, idle, "tombstone_retention")
	w.addIf(!t.Compact && t.Compaction.MinLag != nil, idle, "min_compaction_lag")
	w.addIf(!t.Compact && t.Compaction.MaxLag != nil, idle, "max_compaction_lag")
	w.addIf(t.Compact && t.Retention.Age == 0, "compact: it has no effect while retention is 0s, which keeps nothing")
}

// TopicChangeWarnings are those that only the change from before to asked shows.
func TopicChangeWarnings(before, asked catalog.Topic, given Given) []string {
	var w warnings
	w.addIf(asked.Compact && !before.Compact && asked.Retention.Age > 0 && !given("retention"),
		"retention: it still applies, so a key goes once its latest event is that old; set it to forever to keep every key")
	return w
}
