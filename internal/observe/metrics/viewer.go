package metrics

import "waybill/internal/access/auth"

// shows reports whether a series is for the scrape's viewer. One who lacks the role view gets those
// whose first label names something that they may view. The rest concern others too.
func (s Samples) shows(f Family, labels []string) bool {
	return s.viewer == nil || len(labels) > 0 && s.viewer.May(auth.View, f.about, labels[0])
}
