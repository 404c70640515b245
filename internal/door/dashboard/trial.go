package dashboard

import (
	"strings"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
)

// trialPage is the form for an event written by hand: to publish to a topic, or to push to a destination.
type trialPage struct {
	Name, Problem string
	Admin         bool
	Event         client.TestEvent
	// Headers is those of the event as they were typed.
	Headers string
	// Destination and Result are for a push.
	Destination string
	Result      *client.PushResult
}

func (v *Visit) readTrial() (*trialPage, error) {
	page := &trialPage{Name: v.Param("name"), Admin: v.Admin(), Headers: v.posted("headers", "", true), Event: client.TestEvent{
		Key: v.posted("key", "", false), Type: v.posted("type", admin.TestType, false), Version: v.posted("version", "", false),
		ContentType: v.posted("content_type", "application/json", false), Headers: map[string]string{}, Body: admin.TestBody,
	}}
	if v.request.PostForm.Has("body") {
		// A browser sends each line break as CRLF.
		page.Event.Body = strings.ReplaceAll(v.request.PostForm.Get("body"), "\r\n", "\n")
	}
	for line := range strings.Lines(page.Headers) {
		name, value, ok := strings.Cut(line, "=")
		if name = strings.TrimSpace(name); ok && name != "" {
			page.Event.Headers[name] = strings.TrimSpace(value)
		} else if line = strings.TrimSpace(line); line != "" {
			return page, errs.Invalid("write the header %q as NAME=VALUE", line)
		}
	}
	return page, nil
}

func publishForm(v *Visit) (any, error) {
	page, _ := v.readTrial() // Nothing has been typed yet.
	_, err := v.NS.Topics.Settings(page.Name)
	return page, err
}

func publish(v *Visit) (any, error) {
	page, err := v.readTrial()
	if err == nil {
		id, publishErr := v.operator().Publish(v.Ctx, page.Name, page.Event)
		if err = publishErr; err == nil {
			return Redirect(link("event", "id", id.String(), "done", string(audit.Publish))), nil
		}
	}
	page.Problem, err = v.formProblem(err)
	return page, err
}

func testPushForm(v *Visit) (any, error) {
	page, _ := v.readTrial() // Nothing has been typed yet.
	sub, err := v.NS.Subscriptions.Get(page.Name)
	page.Destination = standing{Settings: &sub}.Destination()
	return page, err
}

func sendTestPush(v *Visit) (any, error) {
	sub, err := v.NS.Subscriptions.Get(v.Param("name"))
	if err != nil {
		return nil, err
	}
	page, err := v.readTrial()
	if page.Destination = (standing{Settings: &sub}).Destination(); err == nil {
		result, pushErr := v.testPush(sub, page.Event)
		if err = pushErr; err == nil {
			page.Result = &result
		}
	}
	page.Problem, err = v.formProblem(err)
	return page, err
}

// testPush ends with the request, unlike other actions, since only its answer is of use.
func (v *Visit) testPush(s catalog.Subscription, e client.TestEvent) (client.PushResult, error) {
	return v.operator().TestPush(v.request.Context(), v.dashboard.config.Push, s, e)
}
