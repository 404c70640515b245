// Package encryption encrypts the rows that may hold a secret, on their way to the store. It takes whole
// rows, so a new secret field of a subscription or a source is covered without a word here. Whatever
// lies below it, such as a backup, sees only ciphertext.
package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"waybill/internal/store"
)

// MinKeyBytes is the length of the shortest key. A key is not stretched, so it must be random.
const MinKeyBytes = 32

// An encrypted value is the mark, the id of its key, and AES-256-GCM's nonce, ciphertext and tag. The
// row's key is authenticated with it. A plain value is JSON, and so never starts with the mark.
const (
	mark    = "\xfeaes"
	idBytes = 4
)

// ErrKey means that a row is encrypted under a key that the settings do not give. It is not damage.
var ErrKey = errors.New("stored secrets are encrypted")

// Keys are those of one server. A nil one has none: it writes plain rows, and refuses encrypted ones.
type Keys struct {
	// current is nil if rows are to be written plain.
	current *key
	all     []*key
	rewrote atomic.Bool
}

type key struct {
	// header is the mark and the id.
	header []byte
	aead   cipher.AEAD
}

// NewKeys takes the key to write with, which may be empty, and others that are only to read with.
// It returns nil if there are none.
func NewKeys(current string, previous ...string) (*Keys, error) {
	if current == "" && len(previous) == 0 {
		return nil, nil
	}
	keys := &Keys{}
	if current != "" {
		previous = slices.Concat([]string{current}, previous)
	}
	for _, text := range previous {
		k, err := derive(text)
		if err != nil {
			return nil, err
		}
		keys.all = append(keys.all, k)
	}
	if current != "" {
		keys.current = keys.all[0]
	}
	return keys, nil
}

func derive(text string) (*key, error) {
	if len(text) < MinKeyBytes {
		return nil, fmt.Errorf("an encryption key has at least %d characters: make one with 'openssl rand -hex 32'", MinKeyBytes)
	}
	derived, err := hkdf.Key(sha256.New, []byte(text), nil, "waybill stored secrets", 32+idBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:32])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &key{header: append([]byte(mark), derived[32:]...), aead: aead}, err
}

// ID names the key that rows are written with, and reveals nothing of it. It is empty if there is none.
func (k *Keys) ID() string {
	if k == nil || k.current == nil {
		return ""
	}
	return fmt.Sprintf("%x", k.current.header[len(mark):])
}

func isEncrypted(value []byte) bool {
	return len(value) > len(mark)+idBytes && string(value[:len(mark)]) == mark
}

func (k *Keys) encrypt(rowKey, value []byte) []byte {
	if k.current == nil {
		return value
	}
	return k.current.aead.Seal(bytes.Clone(k.current.header), nil, value, rowKey)
}

// isCurrent reports whether a stored value is as it would be written now.
func (k *Keys) isCurrent(value []byte) bool {
	if k.current == nil {
		return !isEncrypted(value)
	}
	return bytes.HasPrefix(value, k.current.header)
}

func (k *Keys) decrypt(rowKey, value []byte) ([]byte, error) {
	if !isEncrypted(value) || !holdsSecrets(rowKey) {
		return value, nil
	}
	header, sealed := value[:len(mark)+idBytes], value[len(mark)+idBytes:]
	if k == nil {
		return nil, fmt.Errorf("%w under the key with id %x, and no key is set: give it as encryption.key in the settings file, or as WAYBILL_ENCRYPTION_KEY",
			ErrKey, header[len(mark):])
	}
	i := slices.IndexFunc(k.all, func(known *key) bool { return bytes.Equal(known.header, header) })
	if i < 0 {
		return nil, fmt.Errorf("%w under the key with id %x, which is not among those set: to change keys, list the old one under encryption.previous_keys",
			ErrKey, header[len(mark):])
	}
	plain, err := k.all[i].aead.Open([]byte{}, nil, sealed, rowKey)
	if err != nil {
		return nil, fmt.Errorf("%w: the encrypted row %x has been altered", store.ErrCorrupt, rowKey)
	}
	return plain, nil
}
