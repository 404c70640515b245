package continuous

import (
	"testing"
	"time"

	"waybill/internal/base/fuzztest"
	"waybill/internal/store"
)

// FuzzObject reads its input as the commits in a segment or a part, and as the name of a segment.
func FuzzObject(f *testing.F) {
	type commit struct {
		at        time.Time
		namespace string
		batch     store.Batch
	}
	var batch store.Batch
	batch.DeleteRange([]byte("a"), nil)
	batch.Set([]byte("k"), []byte("v"))
	batch.Delete([]byte("l"))
	f.Add(appendCommit(nil, time.UnixMilli(1<<40), "default", &batch))
	f.Add([]byte(segmentName("", 7, time.UnixMilli(1<<40))))
	f.Fuzz(func(t *testing.T, body []byte) {
		fuzztest.RoundTrip(t, body, func(body []byte) (all []commit, _ error) {
			err := eachCommit(body, func(at time.Time, namespace string, batch *store.Batch) error {
				all = append(all, commit{at, namespace, *batch})
				return nil
			})
			return all, err
		}, func(all []commit) (body []byte) {
			for _, c := range all {
				body = appendCommit(body, c.at, c.namespace, &c.batch)
			}
			return body
		})
		if number, last, err := parseSegmentName(string(body)); err == nil {
			if again, lastAgain, err := parseSegmentName(segmentName("", number, last)); err != nil || again != number || !lastAgain.Equal(last) {
				t.Errorf("segment %d of %v came back as %d of %v, %v", number, last, again, lastAgain, err)
			}
		}
	})
}
