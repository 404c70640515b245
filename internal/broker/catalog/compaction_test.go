package catalog

import (
	"encoding/json"
	"testing"
)

func TestFormatOnesNotesBecomeSettingsThatAreValid(t *testing.T) {
	for notes, want := range map[string]string{
		`"kafka.delete.retention.ms": "1", "kafka.max.compaction.lag.ms": "9223372036854775807", "kafka.min.cleanable.dirty.ratio": "0.1"`: `{"tombstone_retention":1000000,"max_lag":-1,"dirty_ratio":0.1}`,
		`"kafka.delete.retention.ms": "-5", "kafka.max.compaction.lag.ms": "0", "kafka.min.cleanable.dirty.ratio": "NaN"`:                  `{}`,
		`"kafka.min.compaction.lag.ms": "2", "kafka.max.compaction.lag.ms": "1"`:                                                           `{"min_lag":2000000}`,
	} {
		var stored storedTopic
		if err := json.Unmarshal([]byte(`{"notes": {"kafka.segment.ms": "1", `+notes+`}}`), &stored); err != nil {
			t.Fatal(err)
		}
		stored.upgrade()
		got, err := json.Marshal(stored.Compaction)
		if err != nil || string(got) != want || len(stored.Notes) != 1 || stored.Compaction.validate() != nil {
			t.Errorf("%s became %s (%v), and left %v", notes, got, err, stored.Notes)
		}
	}
}
