package origins

import (
	"slices"

	"waybill/internal/broker/global"
)

// Archives are the URLs under which a store has written with its present id.
type Archives struct {
	// Current is empty before the first start that could write to an archive.
	Current string `json:"archive,omitempty"`
	// Former ones may still have its objects, but not its latest.
	Former []string `json:"former_archives,omitempty"`
}

// ArchivesOf gives none for a copy that has yet to start.
func ArchivesOf(v global.View, id string) (Archives, error) {
	all, err := global.Decode[document](v, documentKind)
	return all[id].Archives, err
}

func (a Archives) movedTo(url string) Archives {
	if a.Current != "" && a.Current != url {
		a.Former = append(slices.DeleteFunc(slices.Clone(a.Former), func(former string) bool { return former == url }), a.Current)
	}
	a.Current = url
	return a
}
