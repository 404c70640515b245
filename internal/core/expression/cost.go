package expression

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// What one run may cost. A unit is about one step of the interpreter.
//
// cel-go charges for a call once it has returned, and by types that a body does not declare. So the
// charges are made here, to one rule: a value is paid for, in full depth, when it is built. No call
// can then be handed more than the limit's worth of work.
const (
	FilterCost    = 100_000
	TransformCost = 1_000_000

	textBytesPerUnit    = 32
	scannedBytesPerUnit = 64
	regexStepsPerUnit   = 16
	// A named time zone is read from a file.
	timeZoneCost = 500

	maxRegexInstructions = 2000
)

// ErrTooCostly is why a run was stopped.
var ErrTooCostly = errors.New("it went over the cost limit")

func (e *evaluation) charge(units int) {
	if e.tracker.ActualCost()+uint64(units) > e.allowed {
		panic(cost.LimitExceededError{})
	}
	e.allowed -= uint64(units)
}

// chargeFor pays for a value and all that is in it. JSON that has not been read yet pays when it is.
func (e *evaluation) chargeFor(value ref.Val) {
	switch v := value.(type) {
	case types.String:
		e.charge(len(v) / textBytesPerUnit)
	case types.Bytes:
		e.charge(len(v) / textBytesPerUnit)
	case *jsonObject:
		e.charge(len(v.text) / scannedBytesPerUnit)
	case *jsonArray:
		e.charge(len(v.text) / scannedBytesPerUnit)
	case traits.Iterable:
		pairs, isMap := v.(traits.Mapper)
		for items := v.Iterator(); items.HasNext() == types.True; {
			item := items.Next()
			e.charge(1)
			if e.chargeFor(item); isMap {
				e.chargeFor(pairs.Get(item))
			}
		}
	}
}

// CallCost makes it a cost.ActualCostEstimator.
func (e *evaluation) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	_, accumulates := args[0].(traits.MutableLister)
	switch {
	case function == overloads.TypeConvertDyn:
	case function == overloads.Size && args[0].Type() != types.StringType:
	case function == operators.In && args[1].Type() == types.MapType:
		e.chargeFor(args[0])
	case function == operators.Add && accumulates:
		e.chargeFor(args[1])
	case len(args) == 2 && strings.HasPrefix(function, "get"):
		e.charge(timeZoneCost)
	default:
		for _, arg := range args {
			e.chargeFor(arg)
		}
	}
	e.callCost = 1
	return &e.callCost
}

// metered replaces the steps that cel-go would charge too little for, or too late.
func metered(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	if literal, ok := step.(interpreter.InterpretableConstructor); ok && len(literal.InitVals()) > 0 {
		return &meteredStep{step.ID(), step, func(e *evaluation, built ref.Val) ref.Val {
			e.chargeFor(built)
			return built
		}}, nil
	}
	if call, ok := step.(interpreter.InterpretableCall); ok && call.Function() == overloads.Matches {
		return meteredMatch(call)
	}
	return step, nil
}

func meteredMatch(call interpreter.InterpretableCall) (interpreter.InterpretableV2, error) {
	constant, ok := call.Args()[1].(interpreter.InterpretableConst)
	if !ok {
		return nil, errors.New("the pattern of matches must be written out in quotes")
	}
	source := fmt.Sprint(constant.Value().Value())
	pattern, err := regexp.Compile(source)
	if err != nil {
		return nil, err
	}
	instructions, err := types.RegexProgramSize(source)
	if err != nil || instructions > maxRegexInstructions {
		return nil, errors.New("the pattern of matches is too large")
	}
	return &meteredStep{call.ID(), call.Args()[0], func(e *evaluation, subject ref.Val) ref.Val {
		text, ok := subject.(types.String)
		if !ok {
			return types.MaybeNoSuchOverloadErr(subject)
		}
		e.charge(1 + (1+len(text))*instructions/regexStepsPerUnit)
		return types.Bool(pattern.MatchString(string(text)))
	}}, nil
}

// meteredStep runs its operand, and then something that needs the account.
type meteredStep struct {
	id      int64
	operand interpreter.InterpretableV2
	then    func(*evaluation, ref.Val) ref.Val
}

func (s *meteredStep) ID() int64 { return s.id }

func (s *meteredStep) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	return s.then(frame.CostTracker().Estimator.(*evaluation), s.operand.Exec(frame))
}

func (s *meteredStep) Eval(variables interpreter.Activation) ref.Val {
	return interpreter.EvalActivation(variables, s.Exec)
}
