package dashboard

import "fmt"

// describeFilter continues describeBinding.
func describeFilter(b tree) string {
	if filter, _ := b["filter"].(string); filter != "" {
		return describeSNSFilter(b) + ", if " + filter
	}
	return describeSNSFilter(b)
}

func describeSNSFilter(b tree) string {
	sns, _ := b["sns"].(tree)
	policy, _ := sns["filter_policy"].(string)
	switch {
	case sns["pending"] == true:
		return ", but none until the endpoint confirms its SNS subscription"
	case policy == "":
		return ""
	case sns["filter_body"] == true:
		return fmt.Sprintf(", if the body passes the SNS filter policy %.500s", policy)
	}
	return fmt.Sprintf(", if the attributes pass the SNS filter policy %.500s", policy)
}
