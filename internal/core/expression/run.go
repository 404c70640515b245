package expression

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
	"github.com/tidwall/gjson"

	"waybill/internal/core/filter"
)

// Filter is a filter.Filter.
type Filter struct{ program *program }

// CompileFilter refuses an expression that cannot give true or false.
func CompileFilter(source string) (Filter, error) {
	p, err := compile(source)
	if err == nil && p.gives.Kind() != types.BoolKind && p.gives.Kind() != types.DynKind {
		err = fmt.Errorf("it must give true or false, and gives %s", p.gives)
	}
	return Filter{p}, err
}

var errNotBool = errors.New("it gave something other than true or false")

// Match runs the filter within FilterCost.
func (f Filter) Match(in *filter.Input) (passes bool, _ error) {
	if test := f.program.headerTest; test != nil {
		// The interpreter words the failure for a header that is missing.
		if value, found := in.Event.Header(test.name); found {
			return (string(value) == test.value) == test.equal, nil
		}
	}
	err := f.program.run(in, FilterCost, func(result ref.Val) error {
		verdict, isBool := result.(types.Bool)
		if passes = bool(verdict); !isBool {
			return errNotBool
		}
		return nil
	})
	return passes, err
}

// evaluation is one run of a program on one event. It gives the variables, and keeps the account.
type evaluation struct {
	adapter types.Adapter
	in      *filter.Input
	headers headerMap
	body    ref.Val

	tracker cost.Tracker
	// allowed is the tracker's limit. Work that the tracker does not see is taken off it.
	allowed, callCost uint64
}

var evaluations = sync.Pool{New: func() any { return new(evaluation) }}

// run hands the result to use, after which it must not be touched.
func (p *program) run(in *filter.Input, allowed uint64, use func(ref.Val) error) (err error) {
	e := evaluations.Get().(*evaluation)
	e.adapter, e.in, e.tracker, e.allowed = p.registry, in, *p.tracker, allowed
	e.headers.of, e.headers.source = e, &e.headers
	e.tracker.Limit, e.tracker.Estimator = &e.allowed, e
	frame, err := interpreter.NewExecutionFrame(e)
	if err != nil {
		return err
	}
	defer func() {
		// A panic is how cel-go stops at the limit.
		switch recover().(type) {
		case nil:
		case cost.LimitExceededError:
			err = ErrTooCostly
		default:
			err = errOther
		}
		frame.Close()
		*e = evaluation{}
		evaluations.Put(e)
	}()
	frame.SetCostTracker(&e.tracker)
	result := p.root.Exec(frame)
	if failure, failed := result.(*types.Err); failed {
		return p.reason(failure)
	}
	return use(result)
}

// ResolveName and Parent make it an interpreter.Activation.
func (e *evaluation) ResolveName(name string) (any, bool) {
	switch ev := e.in.Event; name {
	case "key":
		return types.String(view(ev.Key)), true
	case "event_type":
		return types.String(ev.Type), true
	case "version":
		return types.String(ev.Version), true
	case "headers":
		return &e.headers, true
	case "body":
		if e.body == nil {
			e.body = e.readBody()
		}
		return e.body, true
	}
	return nil, false
}

func (e *evaluation) Parent() interpreter.Activation { return nil }

func (e *evaluation) readBody() ref.Val {
	if e.in.Event.Tombstone() {
		return types.NullValue
	}
	text, err := e.in.JSON()
	if err != nil {
		return types.WrapErr(err)
	}
	return e.valueOf(gjson.Parse(view(text)))
}

// view does not copy. An event does not change while an expression runs, and no value outlives the run.
func view(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

var errOther = errors.New("a function refused a value")

// reason puts a failure in words that quote nothing of the event, as cel-go's own may.
func (p *program) reason(failure *types.Err) error {
	text := failure.Error()
	name, isMissing := strings.CutPrefix(text, "no such key: ")
	switch {
	case text == filter.ErrBodyNotJSON.Error(), text == filter.ErrBodyTooLarge.Error(),
		text == "division by zero", text == "modulus by zero", text == "integer overflow":
		return errors.New(text)
	case isMissing && len(name) <= 64 && p.spells(name):
		return fmt.Errorf("there is no field or header %q", name)
	case isMissing:
		return errors.New("a field or header is missing")
	case strings.HasPrefix(text, "index "):
		return errors.New("an index is outside its list")
	case strings.HasPrefix(text, "no such overload"), strings.Contains(text, "expected iterable type"):
		return errors.New("a value is not of the type that its operator or function takes")
	case strings.HasPrefix(text, "type conversion error"), strings.HasPrefix(text, "invalid RFC 3339"):
		return errors.New("a value cannot be converted")
	}
	return errOther
}

// spells reports whether the expression itself has the name, which is then not the event's to give away.
func (p *program) spells(name string) bool {
	return strings.Contains(p.source, "."+name) || strings.Contains(p.source, `"`+name+`"`) || strings.Contains(p.source, "'"+name+"'")
}
