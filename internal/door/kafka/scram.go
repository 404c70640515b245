package kafka

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"strings"

	"waybill/internal/access/auth"
)

// Kafka's clients refuse fewer.
const scramIterations = 4096

var scramNameEscapes = strings.NewReplacer("=2C", ",", "=3D", "=")

// scram is the server's side of RFC 5802 as Kafka speaks it: with no channel binding, and with
// passwords taken as they are.
type scram struct {
	users   *auth.Users
	saltKey []byte
	hash    func() hash.Hash

	name, nonce, binding string
	// transcript is the exchange so far, which both sides sign.
	transcript string
}

func (s *scram) step(token []byte) ([]byte, *auth.User, error) {
	if s.transcript == "" {
		challenge, err := s.challenge(string(token))
		return []byte(challenge), nil, err
	}
	return s.verify(string(token))
}

// challenge does not look the user up, so its answer says nothing about who exists.
func (s *scram) challenge(first string) (string, error) {
	fields := strings.Split(first, ",")
	if len(fields) < 4 || (fields[0] != "n" && fields[0] != "y") {
		return "", errMalformedToken
	}
	name, named := strings.CutPrefix(fields[2], "n=")
	nonce, hasNonce := strings.CutPrefix(fields[3], "r=")
	if !named || !hasNonce || (fields[1] != "" && fields[1] != "a="+name) {
		return "", errMalformedToken
	}
	s.name, s.nonce = scramNameEscapes.Replace(name), nonce+rand.Text()
	s.binding = base64.StdEncoding.EncodeToString([]byte(fields[0] + "," + fields[1] + ","))

	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString(s.salt()), scramIterations)
	s.transcript = strings.Join(fields[2:], ",") + "," + challenge
	return challenge, nil
}

func (s *scram) verify(final string) ([]byte, *auth.User, error) {
	signed, encodedProof, _ := strings.Cut(final, ",p=")
	fields := strings.Split(signed, ",")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	// Before 2.6.1, librdkafka sends its own part of the nonce twice, so only the end is compared.
	if err != nil || len(fields) < 2 || fields[0] != "c="+s.binding || !strings.HasSuffix(fields[1], s.nonce) {
		return nil, nil, errMalformedToken
	}

	var salted []byte
	transcript := s.transcript + "," + signed
	user, err := s.users.Prove(s.name, func(secret string) bool {
		var err error
		if salted, err = pbkdf2.Key(s.hash, secret, s.salt(), scramIterations, s.hash().Size()); err != nil {
			return false
		}
		want := s.sign(salted, "Client Key")
		stored := s.hash()
		stored.Write(want)
		subtle.XORBytes(want, want, s.sign(stored.Sum(nil), transcript))
		return hmac.Equal(proof, want)
	})
	if err != nil {
		return nil, nil, err
	}
	return base64.StdEncoding.AppendEncode([]byte("v="), s.sign(s.sign(salted, "Server Key"), transcript)), user, nil
}

func (s *scram) salt() []byte { return s.sign(s.saltKey, s.name)[:16] }

func (s *scram) sign(key []byte, message string) []byte {
	mac := hmac.New(s.hash, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}
