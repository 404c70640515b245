package server

import (
	"context"
	"fmt"
	"net"
)

// A feature wires itself in from its own file, by calling the functions below during package
// initialization. Nothing else in the package knows which features exist.
var (
	doors    []doorKind
	flags    []Flag
	features []func(*Server) error
	sections = map[string]func() any{}
	stores   = map[string]func(context.Context, *Server) (storage, error){}
)

// Door serves one protocol on a listener, which the server has bound and wrapped in TLS.
type Door interface {
	Serve(net.Listener) error
	// Shutdown closes the listener and ends every connection, by force once ctx ends.
	Shutdown(ctx context.Context) error
}

// DoorInfo describes a door.
type DoorInfo struct {
	// Name is the door's flag, its WAYBILL_ variable and its key under "listen".
	Name           string
	DefaultAddress string
	// Serves completes "address for ...".
	Serves string
}

type doorKind struct {
	DoorInfo
	build func(*Server) (Door, error)
}

// addDoor adds a door. Unless it is off, build runs after every feature's setup.
func addDoor(info DoorInfo, build func(*Server) (Door, error)) {
	doors = append(doors, doorKind{info, build})
	addFlag(Flag{
		Name:  info.Name,
		Usage: fmt.Sprintf("`address` for %s, or %s (default %s)", info.Serves, Off, info.DefaultAddress),
		Set: func(s *Settings, address string) error {
			s.Listen[info.Name] = address
			_, err := listenAddress(address)
			return err
		},
	})
}

// addFlag adds a flag of "waybill serve", and its WAYBILL_ variable.
func addFlag(flag Flag) { flags = append(flags, flag) }

// addFeature has setup run at each start: once the listeners are bound and the Directory exists,
// and before any namespace opens. Only there may it add routes, workers and wrappers.
func addFeature(setup func(*Server) error) { features = append(features, setup) }

// addStore says how to open a --store URL of the given scheme.
func addStore(scheme string, open func(context.Context, *Server) (storage, error)) {
	stores[scheme] = open
}

// Section is a top-level key of the settings file that belongs to a feature.
type Section[T any] struct{ key string }

// addSection adds one. T's fields need yaml tags; a time.Duration is read as 30s or 7d, and a
// units.Size as 64MiB. If T has Validate() error, a refusal is reported with the section's line.
func addSection[T any](key string, defaults T) Section[T] {
	sections[key] = func() any { value := defaults; return &value }
	return Section[T]{key}
}

// Of returns the section within settings. It may be changed until Start.
func (s Section[T]) Of(settings *Settings) *T { return settings.sections[s.key].(*T) }
