package broker

import "reflect"

// Shared returns the namespace's one T, which starts as the zero value and lasts through reloads. It is
// where a layer above the broker keeps what all its callers must agree on, such as a copy of its documents.
func Shared[T any](n *Namespace) *T {
	value, found := n.shared.Load(reflect.TypeFor[T]())
	if !found {
		value, _ = n.shared.LoadOrStore(reflect.TypeFor[T](), new(T))
	}
	return value.(*T)
}
