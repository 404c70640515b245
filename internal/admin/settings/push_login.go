package settings

import (
	"waybill/client"
	"waybill/internal/broker/catalog"
	"waybill/internal/protocol/remote"
)

// showLogins sets push.tls and push.oauth2, with their secrets masked.
func showLogins(shape *client.Push, p *catalog.Push, mask Mask) {
	if p.TLS != nil {
		masked := *p.TLS
		mask.Apply(&masked)
		shape.TLS = new(client.TLS(masked))
	}
	if p.OAuth2 != nil {
		masked := *p.OAuth2
		mask.Apply(&masked)
		shape.OAuth2 = new(client.OAuth2(masked))
	}
}

// applyLogins keeps what a put leaves out, as a client from before these settings always does.
func applyLogins(p *catalog.Push, shape *client.Push, old *catalog.Push, req Request) error {
	p.TLS, p.OAuth2 = nil, nil
	if shape.TLS != nil {
		p.TLS = new(remote.EndpointTLS(*shape.TLS))
		if err := RestoreSecrets("push.", p.TLS, old.TLS, req); err != nil {
			return err
		}
		if *p.TLS == (remote.EndpointTLS{}) {
			p.TLS = nil
		}
	} else if req.keeps("push.tls") {
		p.TLS = old.TLS
	}
	if shape.OAuth2 != nil {
		p.OAuth2 = new(remote.OAuth2(*shape.OAuth2))
		return RestoreSecrets("push.", p.OAuth2, old.OAuth2, req)
	}
	if req.keeps("push.oauth2") {
		p.OAuth2 = old.OAuth2
	}
	return nil
}
