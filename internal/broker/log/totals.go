package log

import "maps"

// Totals adds up the Activity of every log. Those that are hidden count, and so do deleted ones
// whose events are still needed. It takes the lock.
func (l *Log) Totals() (storedBytes int64, bytesPerSecond float64, _ error) {
	err := l.eachIn(maps.Values(l.topics), func(t *Topic) {
		a := l.activity(t)
		storedBytes, bytesPerSecond = storedBytes+a.StoredBytes, bytesPerSecond+a.PerSecond.Bytes
	})
	return storedBytes, bytesPerSecond, err
}
