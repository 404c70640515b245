package sns

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
	"waybill/internal/event"
)

const maxLinkBytes = 8 << 10

// newToken starts with the subscription's id, which is all that a confirmation has to find it by.
func newToken(id string) string {
	var secret [32]byte
	_, _ = rand.Read(secret[:]) // never fails
	return hex.EncodeToString(append([]byte(id), secret[:]...))
}

// byToken gives the same error whatever is wrong, so a stranger learns nothing of what exists.
func (c *call) byToken(topic, token string) (*subscription, error) {
	raw, err := hex.DecodeString(token)
	if err != nil || len(raw) <= 32 {
		return nil, errBadToken
	}
	s, err := c.endpointSubscription(topic, string(raw[:len(raw)-32]))
	if errors.Is(err, errNoSubscription) || err == nil && subtle.ConstantTimeCompare([]byte(token), []byte(s.holder.Push.SNS.Token)) != 1 {
		return nil, errBadToken
	}
	return s, err
}

// askToConfirm sends the request as an event of the endpoint's own, so that it passes push's guard, is retried and
// has a delivery record. Viewers can read events, so the token is added only as it is sent.
func (c *call) askToConfirm(s *subscription) error {
	text := "You have chosen to subscribe to the topic " + s.binding.SNS.TopicARN +
		".\nTo confirm the subscription, visit the SubscribeURL included in this message."
	request := event.Event{Origin: event.SNS, Body: []byte(text), Properties: awsapi.Properties{Sender: c.user.Name, Confirmation: true}.Pack()}
	_, err := c.ns.Publish(c.ctx, broker.Publication{Subscription: s.holder.Name, Events: []event.Event{request}})
	return err
}

type confirmInput struct {
	topicRef
	Token                     string
	AuthenticateOnUnsubscribe string
}

func (c *call) confirmSubscription(in *confirmInput) (*subscriptionRef, error) {
	topic, _ := awsapi.ResourceIn(in.TopicARN, "sns")
	was, err := c.byToken(topic, in.Token)
	if err != nil {
		return nil, err
	}
	signed, guarded := c.user != nil, strings.EqualFold(in.AuthenticateOnUnsubscribe, "true")
	if guarded && !signed {
		return nil, authorizationError.Errorf("AuthenticateOnUnsubscribe needs a signed request.")
	}
	defer c.lockSubscriptions()()
	return &subscriptionRef{was.arn()}, c.editSubscription(was, func(s *subscription) error {
		push := s.holder.Push.SNS
		push.SignedConfirmation, push.SignedUnsubscribe = push.SignedConfirmation || signed, push.SignedUnsubscribe || guarded
		if s.binding.SNS.Pending {
			s.binding.SNS.Pending = false
			s.applyRedrivePolicy()
		}
		return nil
	})
}

type unsubscribeByLinkInput struct {
	subscriptionRef
	Token string
}

func (c *call) unsubscribeByLink(in *unsubscribeByLinkInput) error {
	topic, id, err := splitARN(in.SubscriptionARN)
	if err != nil {
		return err
	}
	s, err := c.byToken(topic, in.Token)
	switch {
	case err != nil:
		return err
	case s.id() != id:
		return errBadToken
	case s.holder.Push.SNS.SignedUnsubscribe:
		return authorizationError.Errorf("This subscription was confirmed with AuthenticateOnUnsubscribe, so only a signed request ends it.")
	}
	defer c.lockSubscriptions()()
	return c.remove(s)
}

// linkActions are what the links in a message do. They need no user, because they carry the subscription's token.
var linkActions = map[string]action{
	"ConfirmSubscription": answers(0, (*call).confirmSubscription),
	"Unsubscribe":         does(0, (*call).unsubscribeByLink),
}

func isLink(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, notification.LinkPrefix) }

func parseLink(r *http.Request) (namespace, file string, ok bool) {
	escaped, file, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), notification.LinkPrefix), "/")
	namespace, err := url.PathUnescape(escaped)
	return namespace, file, err == nil && catalog.ValidateName("namespace", namespace) == nil && len(r.URL.RawQuery) <= maxLinkBytes
}

// serveLink reads no body.
func (s *Server) serveLink(r *http.Request, out *awsapi.Response) error {
	namespace, file, ok := parseLink(r)
	// Programs that check links send HEAD, and must not unsubscribe anyone.
	if !ok || r.Method != http.MethodGet && r.Method != http.MethodPost {
		return notFound.Errorf("There is no such link.")
	}
	ns, err := s.Directory.Peek(r.Context(), namespace)
	if err != nil {
		return err
	}
	if file != "" {
		return s.serveCertificate(r, ns, file, out)
	}
	form, err := awsapi.ParseForm(r.URL.RawQuery)
	if err != nil {
		return err
	}
	name, _ := form.Value("Action")
	act, known := linkActions[name]
	if !known {
		return awsapi.UnknownAction(name)
	}
	result, err := act.run(s.newCall(r, s.service.Operator(ns)), form)
	if err != nil {
		return err
	}
	return wire.WriteResult(out, name, result)
}

func (s *Server) serveCertificate(r *http.Request, ns *broker.Namespace, file string, out *awsapi.Response) error {
	signer, err := s.Signers.Existing(r.Context(), ns)
	if err != nil {
		return err
	}
	if signer == nil || file != signer.CertificateName {
		return notFound.Errorf("There is no such certificate.")
	}
	out.Header.Set("Content-Type", "application/x-pem-file")
	out.Body.Write(signer.Certificate)
	return nil
}
