package delivery

import (
	"math"
	"testing"
)

// FuzzReceipt checks that a receipt has only one spelling.
func FuzzReceipt(f *testing.F) {
	f.Add(Receipt{Seq: math.MaxUint64, Nonce: 1 << 48, Subscription: math.MaxUint32, Attempt: 1}.String())
	f.Add("r")
	f.Fuzz(func(t *testing.T, text string) {
		if receipt, err := ParseReceipt(text); err == nil && receipt.String() != text {
			t.Errorf("%q was read as %s", text, receipt)
		}
	})
}
