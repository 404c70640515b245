// Package expression compiles and runs the CEL of filters and transforms.
//
// It joins cel-go's parser, checker and interpreter itself. Package cel would do that, but every
// server pays in idle memory for what it imports, whether or not it has an expression.
package expression

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"cel.dev/cel-go/checker"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/containers"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/decls"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/stdlib"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"
	"cel.dev/cel-go/parser"
)

// MaxSourceBytes and maxNesting bound the time that compiling takes.
const (
	MaxSourceBytes = 4 << 10
	maxNesting     = 64
)

// language is what all expressions share.
type language struct {
	parser      *parser.Parser
	registry    *types.Registry
	declared    *checker.Env
	interpreter interpreter.Interpreter
	tracker     *cost.Tracker
}

var sharedLanguage = sync.OnceValues(func() (l *language, err error) {
	l = new(language)
	if l.parser, err = parser.NewParser(parser.EnablePrattParser(true), parser.MaxRecursionDepth(maxNesting), parser.Macros(macros()...)); err != nil {
		return nil, err
	}
	if l.registry, err = types.NewRegistry(); err != nil {
		return nil, err
	}
	if l.declared, err = checker.NewEnv(containers.DefaultContainer, l.registry); err != nil {
		return nil, err
	}
	failures := []error{l.declared.AddFunctions(stdlib.Functions()...), l.declared.AddIdents(
		decls.NewVariable("key", types.StringType), decls.NewVariable("event_type", types.StringType), decls.NewVariable("version", types.StringType),
		decls.NewVariable("headers", types.NewMapType(types.StringType, types.StringType)), decls.NewVariable("body", types.DynType))}
	dispatcher := interpreter.NewDispatcher()
	for _, function := range stdlib.Functions() {
		bindings, err := function.Bindings()
		failures = append(failures, err)
		for _, binding := range bindings {
			failures = append(failures, dispatcher.Add(mixingNumbers(binding)))
		}
	}
	attributes := interpreter.NewAttributeFactory(containers.DefaultContainer, l.registry, l.registry)
	l.interpreter = interpreter.NewInterpreter(dispatcher, containers.DefaultContainer, l.registry, l.registry, attributes)
	l.tracker, err = cost.NewTracker(nil)
	return l, errors.Join(append(failures, err)...)
})

// macros is CEL's own, with loop variables of no known type. Otherwise each map(x, {x: x}) in a
// chain doubles the size of a type, and checking a short expression never ends.
func macros() (all []parser.Macro) {
	for _, standard := range parser.AllMacros {
		if !standard.IsReceiverStyle() {
			all = append(all, standard)
			continue
		}
		all = append(all, parser.NewReceiverMacro(standard.Function(), standard.ArgCount(),
			func(helper parser.ExprHelper, target ast.Expr, args []ast.Expr) (ast.Expr, *common.Error) {
				return standard.Expander()(helper, helper.NewCall(overloads.TypeConvertDyn, target), args)
			}))
	}
	return all
}

// mixingNumbers lets arithmetic take an int with a double, since one field of JSON may be 10 in one event and 10.5 in the next.
func mixingNumbers(binding *functions.Overload) *functions.Overload {
	switch binding.Operator {
	case operators.Add, operators.Subtract, operators.Multiply, operators.Divide:
	default:
		return binding
	}
	mixing := *binding
	mixing.Binary = func(left, right ref.Val) ref.Val {
		if whole, ok := left.(types.Int); ok && right.Type() == types.DoubleType {
			left = types.Double(whole)
		} else if whole, ok := right.(types.Int); ok && left.Type() == types.DoubleType {
			right = types.Double(whole)
		}
		return binding.Binary(left, right)
	}
	return &mixing
}

// program is a compiled expression. Many goroutines may run it at once.
type program struct {
	*language
	source string
	root   interpreter.InterpretableV2
	gives  *types.Type
	// headerTest is set if that is all that the expression is.
	headerTest *headerTest
}

func compile(source string) (*program, error) {
	if len(source) > MaxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), MaxSourceBytes)
	}
	l, err := sharedLanguage()
	if err != nil {
		return nil, err
	}
	text := common.NewTextSource(strings.TrimPrefix(source, "\uFEFF"))
	tree, faults := l.parser.Parse(text)
	if len(faults.GetErrors()) == 0 {
		tree, faults = checker.Check(tree, text, l.declared)
	}
	if all := faults.GetErrors(); len(all) > 0 {
		return nil, describeFault(all[0])
	}
	// With mixed numbers, what the checker took for an int may be a double. So overloads are chosen as it runs.
	for _, reference := range tree.ReferenceMap() {
		reference.OverloadIDs = nil
	}
	root, err := l.interpreter.NewInterpretable(tree, interpreter.Optimize(), interpreter.CustomDecoratorV2(metered),
		interpreter.CostObserver(interpreter.CostTrackerFactory(l.tracker.Clone)))
	if err != nil {
		return nil, err
	}
	return &program{l, source, root, tree.GetType(tree.Expr().ID()), headerTestOf(tree.Expr())}, nil
}

func describeFault(fault *common.Error) error {
	message := strings.Replace(fault.Message, " (in container '')", "", 1)
	if strings.HasPrefix(message, "undeclared reference") {
		message += "; the variables are key, event_type, version, headers and body"
	} else if strings.Contains(message, "(type(") {
		message += "; the event's type is event_type"
	}
	if fault.Location.Line() < 1 {
		return errors.New(message)
	}
	return fmt.Errorf("line %d, column %d: %s", fault.Location.Line(), fault.Location.Column()+1, message)
}
