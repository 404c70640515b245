package dashboard

import (
	"cmp"
	"slices"
	"strconv"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/namespaces"
	"waybill/internal/broker/errs"
	"waybill/internal/core/quota"
	"waybill/internal/text/units"
)

func namespacePages() []Page {
	const section = "Namespaces"
	return []Page{
		{Path: "namespaces", Template: "namespaces.html", Section: section, Opens: true, Load: loadNamespaces},
		{Path: "edit-namespace", Template: "edit-namespace.html", Section: section, WholeServer: true, Load: loadQuotaForm, Submit: saveQuota},
		{
			Path: "delete-namespace", Template: "delete-namespace.html", Section: section, WholeServer: true,
			Load: askToDeleteNamespace, Submit: confirmed(deleteNamespace, askToDeleteNamespace),
		},
	}
}

var quotaLabels = map[quota.Kind]string{
	quota.PublishRate: "Published a second", quota.StoredBytes: "Stored", quota.Connections: "Publishers' connections",
	quota.Topics: "Topics", quota.Subscriptions: "Subscriptions",
}

func (v *Visit) overNamespaces() namespaces.Operator {
	config := v.dashboard.config
	return namespaces.Server{Directory: config.Directory, Accounts: config.Accounts, Connections: config.Connections, Logger: config.Logger}.As(v.User, config.Users, audit.ViaDashboard)
}

type quotaCell struct {
	Kind        quota.Kind
	Label, Text string
	Refusing    bool
}

type namespaceRow struct {
	client.Namespace
	Href      string
	Cells     []quotaCell
	Deletable bool
}

type namespacesPage struct {
	Headings []string
	Rows     []namespaceRow
	Editable bool
}

func loadNamespaces(v *Visit) (any, error) {
	o := v.overNamespaces()
	page := namespacesPage{Editable: o.MayChange() == nil}
	for _, kind := range quota.Kinds {
		page.Headings = append(page.Headings, quotaLabels[kind])
	}
	for _, n := range o.Describe(v.Ctx, o.Names()) {
		row := namespaceRow{Namespace: n, Href: overviewOf(n.Name), Deletable: o.MayDelete(n.Name) == nil}
		for i, text := range namespaces.Summary(n) {
			kind := quota.Kinds[i]
			row.Cells = append(row.Cells, quotaCell{kind, quotaLabels[kind], text, slices.Contains(n.Refusing, string(kind))})
		}
		page.Rows = append(page.Rows, row)
	}
	return page, nil
}

type quotaForm struct {
	Name, Problem string
	IsNew         bool
	Fields        []quotaCell
}

func newQuotaForm(name string, isNew bool, textOf func(quota.Kind) string) quotaForm {
	form := quotaForm{Name: name, IsNew: isNew}
	for _, kind := range quota.Kinds {
		form.Fields = append(form.Fields, quotaCell{Kind: kind, Label: quotaLabels[kind], Text: textOf(kind)})
	}
	return form
}

func loadQuotaForm(v *Visit) (_ any, err error) {
	var n client.Namespace
	if v.Param("name") != "" {
		n, err = v.overNamespaces().Get(v.Ctx, v.Param("name"))
	}
	return newQuotaForm(n.Name, n.Name == "", func(kind quota.Kind) string {
		limit := *namespaces.Fields(&n.Quota)[kind]
		if limit == nil {
			return ""
		}
		// A rounded size would change the limit when the form is saved.
		if parsed, err := parseLimit(kind, namespaces.Format(kind, *limit)); err == nil && parsed == *limit {
			return namespaces.Format(kind, *limit)
		}
		return strconv.FormatInt(*limit, 10)
	}), err
}

func parseLimit(kind quota.Kind, text string) (int64, error) {
	if namespaces.IsInBytes(kind) {
		var size units.Size
		if err := size.UnmarshalText([]byte(text)); err != nil {
			return 0, errs.Invalid("%s: %v", quotaLabels[kind], err)
		}
		return int64(size), nil
	}
	limit, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, errs.Invalid("%s: write a whole number, or nothing for no limit", quotaLabels[kind])
	}
	return int64(limit), nil
}

func saveQuota(v *Visit) (_ any, err error) {
	form := newQuotaForm(v.field("name"), v.Param("new") != "", func(kind quota.Kind) string { return v.field(string(kind)) })
	if err = form.save(v); err == nil {
		return Redirect(link("namespaces", "done", string(audit.Update))), nil
	}
	form.Problem, err = v.formProblem(err)
	return form, err
}

func (f quotaForm) save(v *Visit) (err error) {
	o, change := v.overNamespaces(), quota.Amounts{}
	if f.IsNew && slices.Contains(o.Names(), f.Name) {
		// Its empty fields would remove that one's limits.
		return errs.Conflict("namespace %q exists already", f.Name)
	}
	for _, field := range f.Fields {
		if change[field.Kind], err = parseLimit(field.Kind, cmp.Or(field.Text, "0")); err != nil {
			return err
		}
	}
	_, err = o.Put(v.Ctx, f.Name, change)
	return err
}

type namespaceQuestion struct {
	question
	client.Namespace
}

func askToDeleteNamespace(v *Visit) (any, error) {
	o := v.overNamespaces()
	if err := o.MayDelete(v.Param("name")); err != nil {
		return nil, err
	}
	n, err := o.Get(v.Ctx, v.Param("name"))
	if err != nil {
		return nil, err
	}
	page := namespaceQuestion{v.question(), n}
	_, page.Count = namespaces.Loss(n.Usage)
	return page, nil
}

// deleteNamespace leads to the visitor's own namespace, since the address may be inside the one that has gone.
func deleteNamespace(v *Visit, terms admin.Terms) (Redirect, error) {
	if v.Param("and_later") != "" {
		terms.Expect = nil
	}
	return Redirect("/namespaces?done=" + string(audit.Delete)), v.overNamespaces().Delete(v.Ctx, v.Param("name"), terms.Expect)
}
