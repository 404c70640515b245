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
func keepSNS(bindings []route.Binding, shapes []client.Binding, current []route.Binding) error {
	kept := map[[2]string]*route.SNS{}
	for _, b := range current {
		if b.SNS != nil {
			kept[[2]string{b.Topic, b.Tag}] = b.SNS
		}
	}
	for i, b := range bindings {
		bindings[i].SNS = kept[[2]string{b.Topic, b.Tag}]
		// Otherwise a get that is put back after an Unsubscribe, or into another subscription, would take every event.
		if bindings[i].SNS == nil && shapes[i].SNS != nil {
			return invalid("bindings: the one to %q has sns, and there is no such SNS subscription to keep: subscribe through SNS, or leave sns out", b.Topic)
		}
	}
	return nil
}
