package settings

import (
	"waybill/client"
	"waybill/internal/core/route"
)

func snsShape(sns *route.SNS) *client.SNSBinding {
	if sns == nil {
		return nil
	}
	return &client.SNSBinding{FilterPolicy: sns.FilterPolicy, FilterBody: sns.FilterBody, Raw: sns.Raw, Pending: sns.Pending}
}

// keepSNS gives each binding what the SNS door keeps on the present one of its topic and tag. No put can
// set that, and a released client does not even send it back.
func keepSNS(bindings, current []route.Binding) {
	kept := map[[2]string]*route.SNS{}
	for _, b := range current {
		if b.SNS != nil {
			kept[[2]string{b.Topic, b.Tag}] = b.SNS
		}
	}
	for i, b := range bindings {
		bindings[i].SNS = kept[[2]string{b.Topic, b.Tag}]
	}
}
