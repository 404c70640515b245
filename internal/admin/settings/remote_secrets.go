package settings

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"waybill/client"
	"waybill/internal/protocol/remote"
)

// Reshape copies settings into a type with the same JSON.
func Reshape[To any](from any) (to To) {
	text, err := json.Marshal(from)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&to)
	}
	if err != nil {
		panic("settings do not survive JSON: " + err.Error())
	}
	return to
}

// Mask is what stands in for a bridge's secrets in a shape.
type Mask int

const (
	// Hidden is for what leaves the server.
	Hidden Mask = iota
	// Fingerprint is for plans and patches. A plan still sees that a secret changed, and a patch
	// of the host alone cannot carry the secret there.
	Fingerprint
)

func fingerprintOf(secret string) string {
	return fmt.Sprintf("%s:%x", client.Hidden, sha256.Sum256([]byte(secret)))
}

// Apply replaces the secrets in place.
func (m Mask) Apply(r remote.Secured) {
	credentials := r.Credentials()
	if credentials.URL != nil && m == Hidden {
		*credentials.URL = hideCredentials(*credentials.URL)
	}
	for _, secret := range credentials.Secrets {
		switch {
		case *secret.Value == "":
		case m == Hidden:
			*secret.Value = client.Hidden
		default:
			*secret.Value = fingerprintOf(*secret.Value)
		}
	}
}

// RestoreSecrets undoes either mask, and fills in what a put omits, but never gives a stored
// secret to another host or user. stored may be nil.
func RestoreSecrets(prefix string, given, stored remote.Secured, req Request) (err error) {
	prefix += given.Kind() + "."
	now, was := given.Credentials(), remote.Credentials{URL: new("")}
	if stored != nil && stored.Kind() == given.Kind() {
		was = stored.Credentials()
	}
	if now.URL != nil {
		if *now.URL, err = restoreCredentials(prefix+"url", *now.URL, *was.URL); err != nil {
			return err
		}
	}
	for _, secret := range now.Secrets {
		var old remote.Secret
		oldValue := ""
		for _, candidate := range was.Secrets {
			if candidate.Field == secret.Field {
				old, oldValue = candidate, *candidate.Value
			}
		}
		masked := *secret.Value == client.Hidden || req.isPatch && *secret.Value == fingerprintOf(oldValue)
		omitted := *secret.Value == "" && req.keeps(prefix+secret.Field)
		if kept := oldValue != "" && old.Scope == secret.Scope; kept && (masked || omitted) {
			*secret.Value = oldValue
		} else if masked {
			return invalid("%s%s must be given: none is stored for that host and user, or certificate", prefix, secret.Field)
		}
	}
	return nil
}
