package httpapi

import (
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"waybill/internal/door/common/httpguard"
)

var refuse = httpguard.Refuse

func invalid(format string, args ...any) error {
	return refuse(http.StatusUnprocessableEntity, format, args...)
}

const maxFaultsShown = 10

// explainValidation puts huma's findings into a problem's detail, and drops the values that it
// quotes, which may be secrets.
func explainValidation(_ huma.Context, _ string, body any) (any, error) {
	if problem, ok := body.(*huma.ErrorModel); ok && len(problem.Errors) > 0 {
		problem.Errors = problem.Errors[:min(len(problem.Errors), maxFaultsShown)]
		problem.Detail = describeFaults(problem.Errors)
	}
	return body, nil
}

func describeFaults(faults []*huma.ErrorDetail) string {
	lines := make([]string, len(faults))
	for i, fault := range faults {
		fault.Value = nil
		lines[i] = strings.Replace(fault.Message, "unexpected property", "unknown field", 1)
		if where := strings.TrimPrefix(fault.Location, "body."); fault.Location != "body" && where != "" {
			lines[i] = where + ": " + lines[i]
		}
	}
	return strings.Join(lines, "; ")
}
