package dashboard

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"sync"
)

// sealer encrypts a secret that was typed into a form, so that it can wait in the page for the
// review, or for a mistake to be corrected, without being shown. The key ends with the process.
// That is enough on several nodes, since a namespace's forms all go to its owner.
var sealer = sync.OnceValue(func() cipher.AEAD {
	key := make([]byte, 32)
	_, _ = rand.Read(key)
	// Neither of these fails for a key of this size.
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
})

func (v *Visit) seal(field, secret string) string {
	return base64.RawURLEncoding.EncodeToString(sealer().Seal(nil, nil, []byte(secret), v.sealedFor(field)))
}

func (v *Visit) unseal(field, sealed string) (secret string, ok bool) {
	raw, _ := base64.RawURLEncoding.DecodeString(sealed)
	plain, err := sealer().Open(nil, nil, raw, v.sealedFor(field))
	return string(plain), err == nil
}

// sealedFor keeps a sealed secret from being of use to anyone else, or in any other field.
func (v *Visit) sealedFor(field string) []byte {
	return fmt.Appendf(nil, "%q %q %q %q", v.namespace, v.User.Name, v.request.URL.Path, field)
}
