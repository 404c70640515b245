package harness

import "syscall"

// dieWithParent keeps a test that panics or times out from leaving its server behind.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
