package broker

// groupState is what consumer groups keep in memory.
type groupState struct{}
