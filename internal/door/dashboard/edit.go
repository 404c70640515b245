package dashboard

import (
	"cmp"
	"net/http"
	"reflect"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/settings"
	"waybill/internal/base/lists"
	"waybill/internal/bridge"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
)

// editor is the page that creates or changes a subscription, a topic or a source. A change is a
// merge patch of the fields that were retyped. It goes from the form to a review of its plan, and is
// saved only while the plan is still the one that was shown.
type editor[Stored settings.Checked[Stored], Shape any] struct {
	kind     settings.Kind[Stored, Shape]
	sections func(stored tree) []section
	defaults Stored
	// title comes before the name, or the noun if it creates.
	title             string
	creates, bindings bool

	// adjust, if set, sees the patch first, and returns what to do to the settings before it is applied.
	adjust func(stored, patch tree) (func(*Stored) error, error)
	// try, if set, sends a test push with settings that are not yet saved.
	try func(*Visit, Stored) (client.PushResult, error)
}

func subscriptionEditor() editor[catalog.Subscription, client.Subscription] {
	return editor[catalog.Subscription, client.Subscription]{
		kind: settings.Subscriptions, sections: subscriptionSections, defaults: catalog.NewSubscription(""), title: "Edit", bindings: true,
		adjust: adjustPush, try: func(v *Visit, s catalog.Subscription) (client.PushResult, error) {
			return v.testPush(s, client.TestEvent{})
		},
	}
}

func topicEditor() editor[catalog.Topic, client.Topic] {
	return editor[catalog.Topic, client.Topic]{kind: settings.Topics, sections: topicSections, defaults: catalog.NewTopic(""), title: "Edit", bindings: true}
}

func sourceEditor(sources *bridge.Sources) editor[bridge.Source, client.Source] {
	return editor[bridge.Source, client.Source]{kind: sources.Settings(), sections: sourceSections, title: "Edit"}
}

func (e editor[Stored, Shape]) creating(bindings bool) editor[Stored, Shape] {
	e.title, e.creates, e.bindings = "New", true, bindings
	return e
}

func (e editor[Stored, Shape]) rotating() editor[Stored, Shape] {
	e.title, e.sections, e.bindings = "Rotate the secrets of", credentialSections(e.sections), false
	return e
}

func (e editor[Stored, Shape]) page(path, section string) Page {
	return Page{Path: path, Template: "edit.html", Section: section, Load: e.load, Submit: e.submit}
}

// adjustPush adds the new header, and makes a new signing secret a rotation.
func adjustPush(stored, patch tree) (func(*catalog.Subscription) error, error) {
	name, _ := patch[newHeaderName].(string)
	value := patch[newHeaderValue]
	delete(patch, newHeaderName)
	delete(patch, newHeaderValue)
	push, given := patch["push"]
	switch {
	case (name == "") != (value == nil):
		return nil, errs.Invalid("a header needs both a name and a value")
	case given && push == nil:
		return nil, nil
	case name != "":
		setAt(patch, pushHeaders+name, value)
	}
	changes, _ := patch["push"].(tree)
	switch secret, given := changes["secret"]; {
	case !given || valueAt(stored, "push.secret") == nil:
	case secret == nil:
		changes["previous_secret"] = nil
	default:
		return func(s *catalog.Subscription) error { return settings.RotateSecret(s, true, secret.(string)) }, nil
	}
	return nil, nil
}

type editPage struct {
	Title, Noun, Name string
	// Action is the page's own path, and Back where it was opened from.
	Action, Back   string
	Admin, Creates bool
	Problem        string
	Sections       []formSection
	Bindings       *bindingsForm
	// Review is set once the form has been sent and found good.
	Review *review
	// Trials says what the filters and the transform made of recent events.
	Trials []string

	stored tree
}

type formSection struct {
	Title  string
	Fields []field
}

// AllFields is what a review carries along unseen.
func (p *editPage) AllFields() (fields []field) {
	fields = p.ownFields()
	if p.Bindings != nil {
		for _, row := range p.Bindings.Rows {
			fields = append(fields, row.Fields...)
		}
		fields = append(fields, p.Bindings.New.Fields...)
	}
	return fields
}

func (p *editPage) ownFields() (fields []field) {
	for _, s := range p.Sections {
		fields = append(fields, s.Fields...)
	}
	return fields
}

// pageOf is the address of the page that shows a subscription, a topic or a source.
func pageOf(noun, name string, namesAndValues ...string) string {
	if noun == "source" {
		return link("sources", namesAndValues...)
	}
	return link(noun, append(namesAndValues, "name", name)...)
}

// listOf is the address of the list that it is in.
func listOf(noun string) string {
	if noun == "subscription" {
		return "./"
	}
	return noun + "s"
}

func (e editor[Stored, Shape]) load(v *Visit) (any, error) { return e.read(v) }

func (e editor[Stored, Shape]) read(v *Visit) (p *editPage, err error) {
	p = &editPage{Noun: e.kind.Noun, Name: v.Param("name"), Action: v.page.Path, Admin: v.Admin(), Creates: e.creates}
	if e.creates {
		p.Name, p.Title, p.Back = v.field("name"), e.title+" "+p.Noun, listOf(p.Noun)
	} else {
		stored, err := e.kind.Get(v.Ctx, v.NS.whole, p.Name)
		if err != nil {
			return nil, err
		}
		p.stored, p.Title, p.Back = e.kind.Tree(stored), e.title+" "+p.Name, pageOf(p.Noun, p.Name)
	}
	defaults := e.kind.Tree(e.defaults)
	for _, s := range e.sections(p.stored) {
		p.Sections = append(p.Sections, formSection{s.Title, lists.Map(s.Settings, func(s setting) field { return v.readField(s, "", p.stored, defaults) })})
	}
	if e.bindings {
		p.Bindings, err = v.readBindings(p.stored)
	}
	return p, err
}

func (e editor[Stored, Shape]) submit(v *Visit) (any, error) {
	p, err := e.read(v)
	if err != nil || v.Param("step") == "back" {
		return p, err
	}
	done, err := e.carryOut(v, p)
	if err == nil && done != "" {
		return Redirect(pageOf(p.Noun, p.Name, "done", string(done))), nil
	}
	if err != nil {
		p.Review = nil
		p.Problem, err = v.formProblem(err)
	}
	return p, err
}

// carryOut returns no verb if it has only prepared the review.
func (e editor[Stored, Shape]) carryOut(v *Visit, p *editPage) (audit.Verb, error) {
	change, err := e.change(p, v)
	if err != nil {
		return "", err
	}
	change = e.kind.As(v.User, p.Name, change)
	save := func() error {
		_, err := e.kind.Edit(v.Ctx, v.operator(), p.Name, change)
		return err
	}
	if e.creates && v.Param("step") != "trial" {
		return audit.Create, v.change(save)
	}

	plan, err := e.kind.Plan(v.Ctx, v.NS.whole, p.Name, change)
	if err != nil {
		return "", err
	}
	// Trials vary with the traffic, so they stay out of the plan that is confirmed.
	if tried := plan; v.Param("step") != "save" {
		err = e.kind.Try(v.Ctx, v.NS.whole, v.User, &tried)
		p.Trials = lists.Map(tried.Trials, admin.DescribeTrial)
	}
	if e.creates && len(p.Trials) == 0 {
		p.Trials = []string{"There is no filter or transform to try."}
	}
	if err != nil || e.creates {
		return "", err
	}
	after := e.kind.Tree(plan.After)
	p.Review = v.review(plan.Plan, p.stored, after, append(e.sections(p.stored), e.sections(after)...))
	p.Review.CanTry = e.try != nil && after["push"] != nil
	switch step := v.Param("step"); {
	case step == "test" && p.Review.CanTry:
		result, err := e.try(v, plan.After)
		p.Review.Tried = &result
		return "", err
	case step != "save":
		return "", nil
	case v.Param("plan") != p.Review.Digest():
		v.status, p.Problem = http.StatusConflict, "Nothing was saved, because the plan is no longer the one that you were shown. This is the present one."
		return "", nil
	}
	return audit.Update, save()
}

func (e editor[Stored, Shape]) change(p *editPage, v *Visit) (change settings.Change[Stored], err error) {
	patch, err := patchOf(p.ownFields(), v.Now)
	if err == nil && p.Bindings != nil {
		err = p.Bindings.addTo(patch, v.Now)
	}
	var first func(*Stored) error
	if err == nil && e.adjust != nil {
		first, err = e.adjust(p.stored, patch)
	}
	if err != nil {
		return change, err
	}
	if change = e.kind.Patch(p.Name, patch, decodeShape[Shape]); e.creates {
		shape, err := decodeShape[Shape](patch)
		if err != nil {
			return change, err
		}
		change = e.kind.Replace(shape, patch)
	}
	apply := change.Apply
	change.Apply = func(stored *Stored, exists bool) (err error) {
		switch {
		case e.creates && exists:
			return errs.Conflict("there is already a %s named %q", p.Noun, p.Name)
		case exists && !reflect.DeepEqual(e.kind.Tree(*stored), p.stored):
			return errs.Conflict("someone else changed %q at the same moment, so nothing was saved", p.Name)
		case exists && first != nil:
			err = first(stored)
		}
		return cmp.Or(err, apply(stored, exists))
	}
	return change, nil
}
