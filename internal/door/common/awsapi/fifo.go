package awsapi

import (
	"fmt"
	"strings"

	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

// FIFOSuffix ends the name of a FIFO queue or topic.
const FIFOSuffix = ".fifo"

// IsFIFOQueue is false for an ordered subscription with a plain name: it keeps its key order, but its
// clients expect a standard queue and may work on the messages of one receive side by side.
func IsFIFOQueue(s *catalog.Subscription) bool {
	return s.Ordered && strings.HasSuffix(s.Name, FIFOSuffix)
}

// Deduplication gives a FIFO message's deduplication id, which is the digest of its text if none was given, and
// the dedup key of its event.
func Deduplication(givenID, text, group string, perGroup bool) (id, key string) {
	if id = givenID; id == "" {
		id = SHA256Hex([]byte(text))
	}
	if perGroup {
		// Neither id can hold a space, so no two pairs give the same key.
		return id, group + " " + id
	}
	return id, id
}

// SequenceNumber has AWS's 20 digits, so it sorts alike as text and as a number.
func SequenceNumber(id event.ID) string { return fmt.Sprintf("1%019d", id.Seq) }
