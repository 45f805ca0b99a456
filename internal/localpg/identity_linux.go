package localpg

import (
	"os"
	"os/user"
	"syscall"
)

// namespacedRoot returns an identity that appears as the user nobody inside a user namespace, and
// has no capabilities there. Its files stay root's, and it can run a PostgreSQL that is installed
// in root's home. Many containers forbid it.
func namespacedRoot() []identity {
	nobody, err := user.Lookup("nobody") // initdb wants a user that has a name.
	if err != nil {
		return nil
	}
	return []identity{{
		name: "nobody in a user namespace",
		gid:  os.Getegid(),
		attributes: syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: int(numericID(nobody.Uid)), HostID: 0, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: int(numericID(nobody.Gid)), HostID: os.Getegid(), Size: 1}},
		},
	}}
}
