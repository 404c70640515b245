package kafka

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/base/wait"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
)

const (
	// quotaPollInterval is how soon a produce that waits notices a higher quota.
	quotaPollInterval = 250 * time.Millisecond
	// maxThrottle keeps a client that obeys it within its own timeouts, and lets it notice a higher quota.
	maxThrottle = 10 * time.Second
)

// awaitRate leaves a produce unread while its namespace is over its rate. As in Kafka, the rate refuses
// nothing: an answer's throttle time asks the client to wait, and this holds those that do not.
func (c *conn) awaitRate() error {
	head, err := c.in.Peek(lengthBytes + 2)
	if err != nil || c.user == nil || c.login.bare || kmsg.Key(binary.BigEndian.Uint16(head[lengthBytes:])) != kmsg.Produce {
		return err
	}
	for keeper := c.keeper(); keeper != nil; {
		pause := rateWait(keeper, true)
		if pause == 0 {
			break
		}
		if !wait.Sleep(c.present, min(pause, quotaPollInterval)) {
			return io.EOF
		}
	}
	return nil
}

// keeper is nil if this node does not serve the namespace to the user. The request itself then finds out why.
func (c *conn) keeper() *quotas.Keeper {
	if c.latest != nil {
		return c.latest.Quotas
	}
	name, _ := c.user.Resolve("")
	if !c.mayOpen(name) {
		return nil
	}
	if ns, err := c.cfg.Directory.Namespace(c.working, name); err == nil {
		return ns.Quotas
	}
	return nil
}

func rateWait(keeper *quotas.Keeper, repeat bool) time.Duration {
	_, err := keeper.Room(repeat)
	if refusal, refused := errors.AsType[*quotas.Refusal](err); refused && refusal.Kind == quota.PublishRate {
		return refusal.Wait
	}
	return 0
}

// checkQuota refuses a produce, before it is decoded, for the quotas that waiting may never free.
// Clients try again after this code, as they do while the disk is short.
func (p *production) checkQuota() error {
	err := p.ns.Quotas.AdmitPublisher(p.listed)
	if refusal, refused := errors.AsType[*quotas.Refusal](err); refused && refusal.Kind != quota.PublishRate {
		p.throttle(refusal.Wait)
		return refuse(kerr.KafkaStorageError, "%v", err)
	}
	return nil
}

func (p *production) throttle(pause time.Duration) {
	p.resp.ThrottleMillis = int32((min(pause, maxThrottle) + time.Millisecond - 1).Milliseconds())
}

// describeClientQuotas shows the namespace's rate as the quota of the default user, and of each user that
// the caller may know of. They share it. Kafka has no names for the other quotas.
func (r *request) describeClientQuotas(req *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse) {
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{} // Null would stand for an error.
	rate := r.ns.Quotas.Limits()[quota.PublishRate]
	if rate == 0 {
		return
	}
	names := []*string{nil}
	if users, err := r.visibleUsers(); err != nil {
		names = append(names, &r.user.Name)
	} else if !r.cfg.Users.Open() {
		for _, u := range users {
			names = append(names, &u.Name)
		}
	}
	for _, name := range names {
		if asksForUser(req, name) {
			resp.Entries = append(resp.Entries, kmsg.DescribeClientQuotasResponseEntry{
				Entity: []kmsg.DescribeClientQuotasResponseEntryEntity{{Type: "user", Name: name}},
				Values: []kmsg.DescribeClientQuotasResponseEntryValue{{Key: "producer_byte_rate", Value: float64(rate)}},
			})
		}
	}
}

// asksForUser takes nil for the default user.
func asksForUser(req *kmsg.DescribeClientQuotasRequest, name *string) bool {
	for _, c := range req.Components {
		switch {
		case c.EntityType != "user",
			c.MatchType == kmsg.QuotasMatchTypeDefault && name != nil,
			c.MatchType == kmsg.QuotasMatchTypeExact && (name == nil || c.Match == nil || *c.Match != *name):
			return false
		}
	}
	return len(req.Components) > 0 || !req.Strict
}
