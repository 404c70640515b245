package event

import "waybill/internal/event/pack"

// ChunkTime is the server's time of a stored chunk's first batch. It decodes and verifies nothing else.
func ChunkTime(stored []byte) int64 {
	r := pack.NewReader(stored)
	UnpackID(r)
	return r.Int()
}
