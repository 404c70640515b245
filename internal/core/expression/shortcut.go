package expression

import (
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// headerTest is a filter that only compares one header with a constant. That is the commonest kind,
// and starting the interpreter would be most of its cost.
type headerTest struct {
	name, value string
	equal       bool
}

// headerTestOf returns nil for any other expression.
func headerTestOf(e ast.Expr) *headerTest {
	operator, operands := e.AsCall().FunctionName(), e.AsCall().Args()
	if operator != operators.Equals && operator != operators.NotEquals {
		return nil
	}
	name, isHeader := headerNamedBy(operands[0])
	value, isText := operands[1].AsLiteral().(types.String)
	if !isHeader || !isText {
		return nil
	}
	return &headerTest{name, string(value), operator == operators.Equals}
}

func headerNamedBy(e ast.Expr) (string, bool) {
	if field := e.AsSelect(); e.Kind() == ast.SelectKind {
		return field.FieldName(), field.Operand().AsIdent() == "headers" && !field.IsTestOnly()
	}
	if index := e.AsCall(); index.FunctionName() == operators.Index {
		name, isText := index.Args()[1].AsLiteral().(types.String)
		return string(name), isText && index.Args()[0].AsIdent() == "headers"
	}
	return "", false
}
