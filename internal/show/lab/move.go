package lab

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
)

// Bounds on a run.
const (
	MaxMoves   = 200
	MaxEvents  = 16
	MaxWorkers = 4 // for each service
)

// serviceNames is the order in which services join.
var serviceNames = []string{"billing", "analytics", "email"}

// Move is one thing that a visitor does: a verb, then its arguments, joined by hyphens.
type Move string

// The moves that take no argument.
const (
	// Publish sends the next event of A1 A2 B1 B2 A3 B3 A4 B4 and so on; PublishC one of a third customer.
	Publish  Move = "publish"
	PublishC Move = "publish-C"
	// HandOut is the first half of a round, which shows the events unacked. Step is a round, or what is left of it.
	HandOut    Move = "take"
	Step       Move = "step"
	AddService Move = "service"
	// Expire removes the four oldest events from the logs.
	Expire Move = "expire"
)

const (
	verbWorker  = "worker"
	verbReplay  = "replay"
	verbSlow    = "slow"
	verbCrash   = "crash"
	verbFail    = "fail"
	verbRedrive = "redrive"
)

// AddWorker gives a service one more worker in each lane.
func AddWorker(service string) Move { return join(verbWorker, service) }

// Replay asks each lane to give a service everything again.
func Replay(service string) Move { return join(verbReplay, service) }

// Slow makes a worker, counted from one, slow, or fast again.
func Slow(service string, worker int) Move { return join(verbSlow, service, strconv.Itoa(worker)) }

// Crash makes a worker die after it next handles an event and before it says so.
func Crash(service string, worker int) Move { return join(verbCrash, service, strconv.Itoa(worker)) }

// Fail makes every attempt at an event fail, or mends it again.
func Fail(label string) Move { return join(verbFail, label) }

// Redrive makes an event's dead letters pending again, whatever they died of.
func Redrive(label string) Move { return join(verbRedrive, label) }

func join(words ...string) Move { return Move(strings.Join(words, "-")) }

// Moves is a whole run. Its text is safe in a URL.
type Moves []Move

func (m Moves) String() string {
	return strings.Join(lists.Map(m, func(move Move) string { return string(move) }), ".")
}

var errTooLong = fmt.Errorf("%w: a run of the lab has at most %d moves", errs.ErrInvalid, MaxMoves)

// ParseMoves is the inverse of String. Run checks the moves themselves.
func ParseMoves(text string) (Moves, error) {
	var moves Moves
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '.' }) {
		if moves = append(moves, Move(word)); len(moves) > MaxMoves {
			return nil, errTooLong
		}
	}
	return moves, nil
}

// Setup is what the moves so far have arranged. It is the same for all lanes.
type Setup struct {
	Moves     Moves
	Round     int
	Published []Label
	// Poisoned are the events whose handling fails.
	Poisoned []Label
	Services []Service
	// HandedOut says that the round's first half is done.
	HandedOut bool
}

// Service is a program that wants every event.
type Service struct {
	Name string
	// Slow has an entry for each worker.
	Slow []bool
}

// Label names an event by its customer, which is its key, and its number: "A1".
type Label string

// Customer is the event's key.
func (l Label) Customer() string { return string(l[:1]) }

func (l Label) number() int {
	n, _ := strconv.Atoi(string(l[1:]))
	return n
}

func (l Label) precedes(other Label) bool {
	return l.Customer() == other.Customer() && l.number() < other.number()
}

// Next is the event that Publish or PublishC would send.
func (s *Setup) Next(publish Move) Label {
	count := map[string]int{}
	for _, l := range s.Published {
		count[l.Customer()]++
	}
	customer := "A"
	switch a, b := count["A"], count["B"]; {
	case publish == PublishC:
		customer = "C"
	// A2 comes before B1 so that a queue's first two workers get the same customer.
	case a >= 2 && b < a:
		customer = "B"
	}
	return Label(customer + strconv.Itoa(count[customer]+1))
}

// NextService is the one that AddService would add, or empty if there is no room.
func (s *Setup) NextService() string {
	if len(s.Services) == len(serviceNames) {
		return ""
	}
	return serviceNames[len(s.Services)]
}

// order is a move with its arguments looked up.
type order struct {
	verb            string
	service, worker int
	label           Label
}

// Allows reports whether the move can be the next.
func (s *Setup) Allows(move Move) bool {
	_, err := s.read(move)
	return err == nil
}

var errBadMove = errors.New("there is no such move, or the lab has no room for it")

func (s *Setup) read(move Move) (order, error) {
	if len(s.Moves) == MaxMoves {
		return order{}, errTooLong
	}
	verb, argument, _ := strings.Cut(string(move), "-")
	name, number, _ := strings.Cut(argument, "-")
	o := order{verb: verb, label: Label(argument)}
	o.service = slices.IndexFunc(s.Services, func(service Service) bool { return service.Name == name })
	worker, _ := strconv.Atoi(number)
	o.worker = worker - 1

	var allowed bool
	switch {
	case move == Publish, move == PublishC:
		allowed = len(s.Published) < MaxEvents
	case move == HandOut:
		allowed = !s.HandedOut
	case move == Step, move == Expire:
		allowed = true
	case move == AddService:
		allowed = s.NextService() != ""
	case verb == verbFail, verb == verbRedrive:
		allowed = slices.Contains(s.Published, o.label)
	case o.service < 0:
	case move == Replay(name):
		allowed = true
	case move == AddWorker(name):
		allowed = len(s.Services[o.service].Slow) < MaxWorkers
	case move == Slow(name, worker), move == Crash(name, worker):
		allowed = worker >= 1 && worker <= len(s.Services[o.service].Slow)
	}
	if !allowed {
		return o, fmt.Errorf("%w: move %d, %.40q: %w", errs.ErrInvalid, len(s.Moves)+1, move, errBadMove)
	}
	return o, nil
}
