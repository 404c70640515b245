package delivery

import (
	"encoding/base64"
	"strings"

	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event/pack"
)

// Receipt names one attempt at one delivery. Nonce is the event's, so a receipt from before a
// restore cannot settle the event that now has its sequence number.
type Receipt struct {
	Seq, Nonce   uint64
	Subscription uint32
	Attempt      uint32
}

func (s *subscription) receipt(r *ledger.Record) Receipt {
	return Receipt{Seq: r.Event.Seq, Nonce: r.Event.Nonce, Subscription: s.id, Attempt: r.Attempt}
}

const receiptPrefix = 'r'

// Append appends the receipt's text, which uses only A-Za-z0-9_-.
func (r Receipt) Append(b []byte) []byte {
	var raw [32]byte
	packed := pack.Uint(pack.Uint(pack.Uint(pack.Uint(raw[:0], r.Nonce), r.Subscription), r.Seq), r.Attempt)
	return base64.RawURLEncoding.AppendEncode(append(b, receiptPrefix), packed)
}

func (r Receipt) String() string {
	var text [48]byte
	return string(r.Append(text[:0]))
}

// ParseReceipt gives ErrInvalid for text that is no receipt.
func ParseReceipt(s string) (Receipt, error) {
	var raw [32]byte
	var text [48]byte
	if len(s) <= len(text) {
		packed, err := base64.RawURLEncoding.AppendDecode(raw[:0], []byte(strings.TrimPrefix(s, string(receiptPrefix))))
		in := pack.NewReader(packed)
		r := Receipt{Nonce: in.Uint(), Subscription: uint32(in.Uint()), Seq: in.Uint(), Attempt: uint32(in.Uint())}
		if err == nil && string(r.Append(text[:0])) == s {
			return r, nil
		}
	}
	return Receipt{}, errs.Invalid("not a receipt")
}
