package kafka

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
)

// loginStep takes a client's token and gives the answer, with the user if it was the last.
type loginStep func(token []byte) (answer []byte, user *auth.User, err error)

type login struct {
	// step is set from the handshake until the login ends.
	step loginStep
	// bare says that tokens come with no request around them, as after a handshake of version 0.
	bare    bool
	done    bool
	failure error
}

var errMalformedToken = fmt.Errorf("%w: the SASL message is malformed", auth.ErrUnauthenticated)

func (c *conn) mechanisms() []string {
	if c.cfg.Users.Open() {
		// In SCRAM the server proves that it knows the password too, and this one knows none.
		return []string{"PLAIN"}
	}
	return []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
}

func (r *request) saslHandshake(req *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	resp.SupportedMechanisms = r.mechanisms()
	switch {
	case r.login.done || r.login.step != nil:
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return
	case !slices.Contains(resp.SupportedMechanisms, req.Mechanism):
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		r.login.failure = fmt.Errorf("SASL mechanism %q is not one of %v", clip(req.Mechanism, maxLabelBytes), resp.SupportedMechanisms)
		return
	case req.Mechanism == "SCRAM-SHA-256":
		r.login.step = (&scram{users: r.cfg.Users, saltKey: r.saltKey, hash: sha256.New}).step
	case req.Mechanism == "SCRAM-SHA-512":
		r.login.step = (&scram{users: r.cfg.Users, saltKey: r.saltKey, hash: sha512.New}).step
	default:
		r.login.step = r.plain
	}
	r.login.bare = req.Version == 0
}

func (r *request) saslAuthenticate(req *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) {
	if r.login.step == nil {
		resp.ErrorCode, resp.ErrorMessage = loginCodes.explain(refuse(kerr.IllegalSaslState, "no SASL handshake is under way"))
		return
	}
	resp.SASLAuthBytes = r.advanceLogin(req.SASLAuthBytes)
	resp.ErrorCode, resp.ErrorMessage = loginCodes.explain(r.login.failure)
}

func (c *conn) answerBareToken(out *answers, token []byte) error {
	if challenge := c.advanceLogin(token); c.login.failure == nil {
		out.begin()
		out.add(challenge)
		out.end()
	}
	return c.login.failure
}

func (c *conn) advanceLogin(token []byte) []byte {
	answer, user, err := c.login.step(token)
	switch {
	case err != nil:
		c.cfg.Users.Pace(c.present, c.socket.RemoteAddr().String(), nil)
		c.login = login{failure: err}
	case user != nil:
		c.cfg.Users.Pace(c.present, c.socket.RemoteAddr().String(), user)
		c.loginAs(user)
		c.login = login{done: true}
		if c.loginTimer != nil {
			c.loginTimer.Stop()
		}
	}
	return answer
}

// plain is RFC 4616: whom to act as, the name and the password.
func (c *conn) plain(token []byte) ([]byte, *auth.User, error) {
	parts := strings.SplitN(string(token), "\x00", 3)
	if len(parts) != 3 {
		return nil, nil, errMalformedToken
	}
	if actAs := parts[0]; actAs != "" && actAs != parts[1] {
		return nil, nil, fmt.Errorf("%w: a user cannot act as another", auth.ErrUnauthenticated)
	}
	user, err := c.cfg.Users.Basic(parts[1], parts[2])
	return nil, user, err
}
