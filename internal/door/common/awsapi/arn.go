package awsapi

import "strings"

// AccountID stands where AWS puts an account. The namespace comes from the caller, never from an ARN or a URL.
const AccountID = "000000000000"

// ARN names a resource of a service.
func ARN(service, region, resource string) string {
	return "arn:aws:" + service + ":" + region + ":" + AccountID + ":" + resource
}

// ResourceIn ignores the region and account, so that ARNs written for AWS keep working.
func ResourceIn(arn, service string) (resource string, ok bool) {
	parts := strings.SplitN(arn, ":", 6)
	if len(parts) < 6 || parts[0] != "arn" || parts[2] != service || parts[5] == "" {
		return "", false
	}
	return parts[5], true
}
