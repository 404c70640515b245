// Package webhook holds what the sender of a push and its receiver must agree on.
package webhook

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
)

// HeaderDuplicate, set to true in a 2xx answer, says that the receiver suppressed a repeat.
const HeaderDuplicate = "Waybill-Duplicate"

// SigningKey returns the key that a secret stands for: what follows whsec_ is base64, and any
// other secret is its own bytes.
func SigningKey(secret string) ([]byte, error) {
	encoded, ok := strings.CutPrefix(secret, "whsec_")
	if !ok {
		return []byte(secret), nil
	}
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil || len(key) == 0 {
		return nil, errors.New("what follows whsec_ must be base64")
	}
	return key, nil
}

// ID stands in for the idempotency key in the signature, whose fields are joined by dots that a
// subscription's name may also hold. Receivers store it, so it must never change.
func ID(idempotencyKey string) string {
	digest := sha256.Sum256([]byte(idempotencyKey))
	return "msg_" + hex.EncodeToString(digest[:16])
}
