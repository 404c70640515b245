package auth

import (
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"time"
)

// Credential is a secret that a user has, or had before a rotation.
type Credential struct {
	Secret string `json:"secret"`
	// Hash, if set, is of a password that is accepted with the user's name. Nobody then knows Secret,
	// which only signs sessions, so there is no bearer token, SCRAM or SigV4.
	Hash PasswordHash `json:"hash,omitempty"`
	// Until is when a previous secret ends. Whoever fills a set leaves it out from then on.
	Until time.Time `json:"until,omitzero"`
}

// PasswordHash is as RabbitMQ keeps it: the base64 of four bytes of salt, and then the SHA-256 or
// SHA-512 of the salt and the password.
type PasswordHash string

const saltBytes = 4

// Validate says whether the hash has that form.
func (h PasswordHash) Validate() error {
	raw, err := base64.StdEncoding.DecodeString(string(h))
	if size := len(raw) - saltBytes; err != nil || size != sha256.Size && size != sha512.Size {
		return errors.New("a password's hash is the base64 of a salt of four bytes and a SHA-256 or SHA-512")
	}
	return nil
}

func (h PasswordHash) matches(password string) bool {
	raw, _ := base64.StdEncoding.DecodeString(string(h))
	if len(raw) < saltBytes || password == "" {
		return false
	}
	digest := sha256.New()
	if len(raw) == saltBytes+sha512.Size {
		digest = sha512.New()
	}
	digest.Write(raw[:saltBytes])
	digest.Write([]byte(password))
	return subtle.ConstantTimeCompare(digest.Sum(nil), raw[saltBytes:]) == 1
}

// accepts compares digests, because comparing secrets themselves would reveal their length.
func (u *User) accepts(secret string, digest [sha256.Size]byte) bool {
	if u.Hash != "" {
		return u.Hash.matches(secret)
	}
	return subtle.ConstantTimeCompare(digest[:], u.digest[:]) == 1
}
