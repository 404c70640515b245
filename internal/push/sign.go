package push

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"sync"

	"waybill/internal/protocol/webhook"
)

// signer makes Standard Webhooks signatures. The scheme's own library checks them in the tests;
// it is not used here because it copies the body twice and keys a new hash for each signature.
type signer struct {
	// macs holds a pool of keyed hashes for each secret.
	macs []*sync.Pool
}

// newSigner skips the secrets that are empty.
func newSigner(secrets ...string) (*signer, error) {
	s := new(signer)
	for _, secret := range secrets {
		key, err := webhook.SigningKey(secret)
		if err != nil {
			return nil, err
		}
		if len(key) > 0 {
			s.macs = append(s.macs, &sync.Pool{New: func() any { return hmac.New(sha256.New, key) }})
		}
	}
	return s, nil
}

// sign returns the value of Webhook-Signature, which is empty if there is no secret.
func (s *signer) sign(id, timestamp string, body []byte) string {
	signatures := make([]byte, 0, 128)
	for i, pool := range s.macs {
		if i > 0 {
			signatures = append(signatures, ' ')
		}
		mac := pool.Get().(hash.Hash)
		mac.Reset()
		prefix := []byte(id + "." + timestamp + ".")
		mac.Write(prefix)
		mac.Write(body)
		signatures = base64.StdEncoding.AppendEncode(append(signatures, "v1,"...), mac.Sum(prefix[:0]))
		pool.Put(mac)
	}
	return string(signatures)
}
