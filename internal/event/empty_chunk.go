package event

// EmptyChunk returns a chunk that has lost every event from offset first up to end.
func EmptyChunk(first, end int64) *Chunk {
	c := &Chunk{}
	c.add(emptyBatch(first, end))
	return c
}
