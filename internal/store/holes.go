package store

import (
	"bytes"
	"context"
	"errors"
	"math/big"
)

// CorruptValue is the ErrCorrupt of a scan that could read a row's key and not its value.
type CorruptValue struct {
	Key []byte
	Err error
}

func (e *CorruptValue) Error() string { return e.Err.Error() }
func (e *CorruptValue) Unwrap() error { return e.Err }

// Scanner is the part of a Store that reads ranges.
type Scanner interface {
	Scan(ctx context.Context, r Range) ([]Row, error)
}

// Hole is the keys with From <= key < To, which no scan can read. Unless it is OneRow, with the key From,
// nobody knows which rows it hides, and a Get may still find some of them.
type Hole struct {
	From, To []byte
	OneRow   bool
	Cause    error
}

// WalkPast visits the rows of a range in order, and tells skip of what is corrupt. Any other error ends the
// walk, since it says nothing about the data. The range's limits are those of each read, and it must have a To.
func WalkPast(ctx context.Context, s Scanner, r Range, visit func(Row) error, skip func(Hole) error) error {
	for mostRows := r.MaxRows; bytes.Compare(r.From, r.To) < 0; {
		found, err := s.Scan(ctx, r)
		switch {
		case err == nil && len(found) > 0:
			r.From, r.MaxRows = append(bytes.Clone(found[len(found)-1].Key), 0), min(2*r.MaxRows, mostRows)
			for i := 0; i < len(found) && err == nil; i++ {
				err = visit(found[i])
			}
		case !errors.Is(err, ErrCorrupt):
			return err
		case r.MaxRows > 1:
			r.MaxRows, err = max(r.MaxRows/8, 1), nil
		default:
			var hole Hole
			if hole, err = holeAt(ctx, s, r, err); err == nil {
				r.From, err = hole.To, skip(hole)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// holeAt bisects the keys for the end of a hole. It asks whether a scan fails in the same words, which name
// the block, so that it cannot leap from one bad block to another over sound rows.
func holeAt(ctx context.Context, s Scanner, r Range, cause error) (Hole, error) {
	if value, ok := errors.AsType[*CorruptValue](cause); ok {
		return Hole{From: value.Key, To: append(bytes.Clone(value.Key), 0), OneRow: true, Cause: cause}, nil
	}
	const leastWidth, mostWidth = 32, 2048
	width := max(len(r.From)+8, len(r.To), leastWidth)
	if width > mostWidth { // The words differ each time, so each search has moved on by the least step.
		return Hole{}, cause
	}
	var failure error
	inside := func(key []byte) bool {
		_, err := s.Scan(ctx, Range{From: key, To: r.To, MaxRows: 1})
		if err != nil && !errors.Is(err, ErrCorrupt) {
			failure = err
		}
		return err != nil && err.Error() == cause.Error()
	}
	number := func(key []byte) *big.Int {
		return new(big.Int).SetBytes(append(bytes.Clone(key), make([]byte, width-len(key))...))
	}
	low, high, end := number(r.From), number(r.To), r.To
	for failure == nil {
		middle := new(big.Int).Add(low, high)
		if middle.Rsh(middle, 1).Cmp(low) <= 0 {
			break
		}
		if key := middle.FillBytes(make([]byte, width)); inside(key) {
			low = middle
		} else {
			high, end = middle, key
		}
	}
	// A key sorts before the same key with zeros added, which is all that the numbers could stand for.
	for failure == nil && end[len(end)-1] == 0 {
		shorter := end[:len(end)-1]
		if bytes.Compare(shorter, r.From) <= 0 || inside(shorter) {
			break
		}
		end = shorter
	}
	return Hole{From: r.From, To: end, Cause: cause}, failure
}
