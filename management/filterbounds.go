package management

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"

	"github.com/nodecurator/nodecurator/internal/fault"
)

// CEL's cost limit covers neither type checking, nor comparing nested values, nor compiling regular expressions, and
// none of these can be interrupted. Each can take exponential time if a filter builds values out of other values. So
// a filter may only test what it is given.

// filterMacros leaves out map and filter, which build lists.
var filterMacros = []cel.Macro{cel.HasMacro, cel.AllMacro, cel.ExistsMacro, cel.ExistsOneMacro}

const maxPatternBytes = 512

// checkBounded takes a filter that is parsed but not yet checked.
func checkBounded(parsed *cel.Ast) error {
	var mustBeConstant []ast.Expr
	patternBytes := 0
	ast.PreOrderVisit(parsed.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		mustBeConstant = append(mustBeConstant, e.AsList().Elements()...)
		for _, entry := range e.AsMap().Entries() {
			mustBeConstant = append(mustBeConstant, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
		for _, field := range e.AsStruct().Fields() {
			mustBeConstant = append(mustBeConstant, field.AsStructField().Value())
		}
		if args := e.AsCall().Args(); e.AsCall().FunctionName() == overloads.Matches && len(args) > 0 {
			pattern := args[len(args)-1]
			text, _ := pattern.AsLiteral().(types.String)
			mustBeConstant, patternBytes = append(mustBeConstant, pattern), patternBytes+len(text)
		}
	}))
	for _, e := range mustBeConstant {
		if e.Kind() != ast.LiteralKind {
			return fault.Field("filter", `in a filter, lists, maps and regular expressions must be plain constants, such as ["a", "b"]; join other tests with ||`)
		}
	}
	if patternBytes > maxPatternBytes {
		return fault.Field("filter", "the filter's regular expressions have %d bytes; the limit is %d", patternBytes, maxPatternBytes)
	}
	return nil
}
