package client_test

import (
	"net/http"
	"testing"

	"waybill/client"
)

func TestARedirectNeverTurnsAWriteIntoARead(t *testing.T) {
	r := newRig(t)
	redirectBy := func(status int) {
		r.between(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
			if req.URL.RawQuery == "" {
				http.Redirect(w, req, req.URL.Path+"?moved", status)
				return
			}
			req.URL.RawQuery = ""
			server.ServeHTTP(w, req)
		})
	}
	redirectBy(http.StatusMovedPermanently)
	must(r.Subscription(t.Context(), "warehouse"))
	_, err := r.PutSubscription(t.Context(), client.Subscription{Name: "warehouse", Order: "none"})
	equal(t, "a put", client.StatusOf(err), http.StatusMovedPermanently)
	equal(t, "a delete", client.StatusOf(r.DeleteSubscription(t.Context(), "warehouse")), http.StatusMovedPermanently)

	redirectBy(http.StatusPermanentRedirect)
	r.publish("sent")
	equal(t, "pending after a redirect that keeps the method", r.stats().Pending, 1)
}
