package backup

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"waybill/internal/store"
)

// Manifest says what a backup holds.
type Manifest struct {
	TakenAt    time.Time   `json:"taken_at"`
	Namespaces []Namespace `json:"namespaces"`
}

// Namespace counts one namespace's rows, and the bytes of their keys and values.
type Namespace struct {
	Name  string `json:"name"`
	Rows  int64  `json:"rows"`
	Bytes int64  `json:"bytes"`
}

// Verify reads a backup to its end and checks its checksums.
func Verify(r io.Reader) (Manifest, error) {
	return read(r, func(string, store.Row) error { return nil })
}

// read visits rows before the digest at the end has vouched for them.
func read(r io.Reader, visit func(namespace string, row store.Row) error) (Manifest, error) {
	m := Manifest{Namespaces: []Namespace{}}
	d, err := newDecoder(r)
	if err != nil {
		return m, err
	}
	if m.TakenAt, err = readBegin(d); err != nil {
		return m, err
	}
	for {
		r, err := d.next()
		switch {
		case errors.Is(err, io.EOF):
			return m, nil
		case err != nil:
			return m, err
		case r.kind == kindNamespace:
			m.Namespaces = append(m.Namespaces, Namespace{Name: string(r.first)})
		case r.kind == kindRow && len(m.Namespaces) > 0:
			current := &m.Namespaces[len(m.Namespaces)-1]
			current.Rows++
			current.Bytes += int64(len(r.first) + len(r.second))
			if err := visit(current.Name, store.Row{Key: r.first, Value: r.second}); err != nil {
				return m, err
			}
		default:
			return m, damaged("a record of kind %q is out of place", r.kind)
		}
	}
}

func readBegin(d *decoder) (takenAt time.Time, err error) {
	r, err := d.next()
	if err != nil && !errors.Is(err, io.EOF) {
		return takenAt, err
	}
	format, formatErr := strconv.Atoi(string(r.first))
	takenAt, timeErr := time.Parse(time.RFC3339, string(r.second))
	if r.kind != kindBegin || formatErr != nil || timeErr != nil {
		return takenAt, damaged("its first record is wrong")
	}
	if format > store.FormatVersion {
		return takenAt, fmt.Errorf("%w: the backup has format %d, and this program reads up to %d", store.ErrNewerFormat, format, store.FormatVersion)
	}
	return takenAt, nil
}
