// Package units reads and writes amounts as people do.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes, written 4096, 64MiB or 1.5GB.
type Size int64

// Binary multiples.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

var sizeUnits = map[string]Size{
	"": 1, "b": 1, "kib": KiB, "mib": MiB, "gib": GiB, "tib": TiB, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
}

// UnmarshalText takes a number and an optional unit, in any letter case.
func (s *Size) UnmarshalText(text []byte) error {
	lower := strings.ToLower(string(text))
	number := strings.TrimRight(lower, "kmgtib")
	unit, known := sizeUnits[lower[len(number):]]
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	n *= float64(unit)
	if inRange := n >= 0 && n < math.MaxInt64; err != nil || !known || !inRange {
		return fmt.Errorf("%q is not a size: write it like 4096, 64MiB or 2GB", text)
	}
	*s = Size(n)
	return nil
}

// MarshalText gives the exact number of bytes.
func (s Size) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(s), 10), nil }

// String rounds to a tenth of the largest binary unit that fits.
func (s Size) String() string {
	n, names := float64(s), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for n >= 1024 && len(names) > 1 {
		n, names = n/1024, names[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0") + names[0]
}
