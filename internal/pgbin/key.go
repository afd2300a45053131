package pgbin

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/config"
)

// keysInMemory holds a file for each key that was unlocked, by its content.
var keysInMemory = struct {
	sync.Mutex
	files map[string]*os.File
}{files: map[string]*os.File{}}

// UnlockKey points keywords at an unencrypted copy of the role's client key,
// if that is encrypted: the Go driver cannot open what OpenSSL writes today.
// The copy is in memory, for this user only, and lasts as long as this process.
// A key that cannot be opened is left for the connection to report.
func UnlockKey(keywords map[string]string, role config.Role) error {
	key, _ := role.UnlockedKey()
	if key == nil {
		return nil
	}
	keysInMemory.Lock()
	defer keysInMemory.Unlock()
	file := keysInMemory.files[string(key)]
	if file == nil {
		fd, err := unix.MemfdCreate("sslkey", unix.MFD_CLOEXEC)
		if err != nil {
			return fmt.Errorf("hold the key of role %s in memory: %w", role.Username, err)
		}
		file = os.NewFile(uintptr(fd), "sslkey")
		_, err = file.Write(key)
		if err = errors.Join(err, file.Chmod(0o600)); err != nil {
			return errors.Join(err, file.Close())
		}
		keysInMemory.files[string(key)] = file
	}
	keywords["sslkey"] = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())
	delete(keywords, "sslpassword")
	return nil
}
