package audit

var Trim = trim
