package dashboard

import (
	"encoding/base64"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/erasure"
	"waybill/internal/broker/errs"
)

type erasePage struct {
	question
	Key           []byte
	Encoded, Back string
}

// erasedKey is in base64, because a form would change the line breaks in a key.
func erasedKey(v *Visit) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(v.Param("key_base64"))
	if err != nil {
		return nil, errs.Invalid("key_base64 is not base64")
	}
	return key, nil
}

// EraseLink is the address of the page that offers to erase the key.
func (p *keyPage) EraseLink() string {
	return link("erase", "key_base64", base64.StdEncoding.EncodeToString(p.Sought))
}

func countErasure(v *Visit) (any, error) {
	key, err := erasedKey(v)
	if err != nil {
		return nil, err
	}
	page := erasePage{question: v.question(), Key: key, Encoded: v.Param("key_base64"), Back: keyLink(key)}
	counted, err := erasure.Begin(v.Ctx, v.operator(), key, nil, admin.Terms{DryRun: true})
	page.Count = counted.Count
	return page, err
}

func erase(v *Visit, terms admin.Terms) (Redirect, error) {
	key, err := erasedKey(v)
	if err != nil {
		return "", err
	}
	begun, err := erasure.Begin(v.Ctx, v.operator(), key, nil, terms)
	return Redirect(link("erasure", "id", begun.ID)), err
}

type erasurePage struct {
	client.Erasure
	Done    bool
	Started Moment
}

func loadErasure(v *Visit) (any, error) {
	e, err := erasure.Get(v.Ctx, v.NS.whole, v.Param("id"))
	return erasurePage{e, e.State == client.ErasureDone, v.Moment(e.StartedAt)}, err
}
