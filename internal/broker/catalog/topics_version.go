package catalog

import "waybill/internal/broker/commit"

// TopicsVersion is comparable, and differs after a topic is made, changed or deleted, and after a reload.
type TopicsVersion struct {
	loaded  *commit.Pipeline
	changes uint64
}

// Version lets a caller that keeps what List gave see cheaply whether to list again.
func (ts Topics) Version() (TopicsVersion, error) {
	c := ts.Current()
	return commit.View(c.commits, func() (TopicsVersion, error) { return TopicsVersion{c.commits, c.topicChanges}, nil })
}
