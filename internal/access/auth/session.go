package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Session returns a token that stands for the user until a time. It is signed with the user's own
// secret and stored nowhere, so every node that knows the user accepts it, and none does once the
// secret has changed or the user has gone.
func (u *User) Session(until time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	claim := fmt.Sprintf("%s.%d", encode([]byte(u.Name)), until.Unix())
	mac := hmac.New(sha256.New, []byte(u.Secret))
	mac.Write([]byte("waybill session " + claim))
	return claim + "." + encode(mac.Sum(nil))
}

// Session finds the user for whom a token stands, with the roles that they have now.
func (s *Users) Session(token string, now time.Time) (*User, error) {
	parts := strings.SplitN(token, ".", 3)
	if len(parts) != 3 {
		return nil, ErrUnauthenticated
	}
	// What does not parse is not written back as it came, and so fails the comparison.
	name, _ := base64.RawURLEncoding.DecodeString(parts[0])
	seconds, _ := strconv.ParseInt(parts[1], 10, 64)
	until := time.Unix(seconds, 0)
	for _, u := range s.current().byName[string(name)] {
		if hmac.Equal([]byte(token), []byte(u.Session(until))) && now.Before(until) {
			return u, nil
		}
	}
	return nil, ErrUnauthenticated
}
