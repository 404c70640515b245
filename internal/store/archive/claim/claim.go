// Package claim decides which directory of an archive belongs to a store. A store writes and deletes only in its
// own, so two on one prefix cannot harm each other's objects, even if one is a copy of the other.
package claim

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"waybill/internal/event/pack"
)

// RenewInterval is how often a running store renews its claim.
const RenewInterval = time.Minute

// Bucket is what a claim needs of an archive.Bucket.
type Bucket interface {
	Get(ctx context.Context, name string, maxBytes int64, intact func([]byte) bool) ([]byte, error)
	Put(ctx context.Context, name string, content []byte) error
}

// Claim is kept in the store, and so is copied with it. Most copies have another store id, and the claim
// is then not under their parent directory. A clone of a whole disk has the same id. So each renewal
// leaves a new token in the directory, and whichever of the two finds one that it did not write moves out.
type Claim struct {
	// Dir ends in a slash, or is empty before the first renewal.
	Dir string
	// Tokens holds the latest that this store has written, or was about to.
	Tokens []string
}

// TokenName is the object in a claimed directory that holds its token.
const TokenName = "owner"

// Renew returns a claim on a directory under parent, which starts with the store's id and ends in a slash.
// That is the same directory if it is still this store's alone, and otherwise a new one.
// save must store the claim durably. After an error, go on from the last claim that it was given.
func (c Claim) Renew(ctx context.Context, bucket Bucket, parent string, save func(Claim) error) (Claim, error) {
	next := Claim{Dir: parent + RandomName() + "/"}
	if strings.HasPrefix(c.Dir, parent) {
		stored, err := bucket.Get(ctx, c.Dir+TokenName, 64, func(b []byte) bool { return c.tokenIn(b) != "" })
		switch found := c.tokenIn(stored); {
		case errors.Is(err, fs.ErrNotExist):
			next.Dir = c.Dir
		case err != nil:
			return c, err
		case slices.Contains(c.Tokens, found):
			// The put of the latest may have timed out, and yet arrive.
			next = Claim{c.Dir, slices.Compact([]string{found, c.Tokens[len(c.Tokens)-1]})}
		}
	}
	token := RandomName()
	next.Tokens = append(next.Tokens, token)
	if err := save(next); err != nil {
		return c, err
	}
	return next, bucket.Put(ctx, next.Dir+TokenName, encodeToken(token))
}

func encodeToken(token string) []byte { return pack.AppendChecksum(pack.String(nil, token), 0) }

// tokenIn also knows a token of its own in which a few bytes are wrong. A put that stored it so would otherwise end all renewals.
func (c Claim) tokenIn(stored []byte) string {
	if in := pack.NewCheckedReader(stored); in.More() {
		return in.Text()
	}
	const mostWrongBytes = 4
	for _, token := range c.Tokens {
		wrong := 0
		for i, b := range encodeToken(token) {
			if i >= len(stored) || stored[i] != b {
				wrong++
			}
		}
		if wrong <= mostWrongBytes {
			return token
		}
	}
	return ""
}

// RandomName is 16 hexadecimal digits.
func RandomName() string {
	var name [8]byte
	_, _ = rand.Read(name[:]) // never fails
	return hex.EncodeToString(name[:])
}

// Encode returns the stored form.
func (c Claim) Encode() []byte {
	row := pack.String(nil, c.Dir)
	for _, token := range c.Tokens {
		row = pack.String(row, token)
	}
	return pack.AppendChecksum(row, 0)
}

// Decode is the inverse of Encode. A claim that is missing or damaged is on nothing, which is always safe.
func Decode(row []byte) Claim {
	in := pack.NewCheckedReader(row)
	c := Claim{Dir: in.Text()}
	for in.More() {
		c.Tokens = append(c.Tokens, in.Text())
	}
	return c
}
