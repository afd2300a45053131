package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// silentServer is an address in the lab whose packets nobody takes.
const silentServer = subnet + "253"

// OwnResolver gives the host a resolver of its own. It knows the names from
// SetNames, and a look-up of any other hangs.
func (h *Host) OwnResolver(ctx context.Context) error {
	for name, text := range map[string]string{
		"hosts":         "",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"resolv.conf":   "nameserver " + silentServer + "\n",
	} {
		own := filepath.Join(h.lab.Home, name)
		if err := os.WriteFile(h.Path(own), []byte(text), 0o644); err != nil {
			return err
		}
		if _, err := h.RunAsRoot(ctx, "mount", "--bind", own, filepath.Join("/etc", name)); err != nil {
			return err
		}
	}
	return errors.Join(h.SetNames(nil), h.ip(ctx, "neigh add "+silentServer+" lladdr 02:00:00:00:00:01 dev eth0"))
}

// SetNames replaces the addresses, by name, that the host's OwnResolver knows.
func (h *Host) SetNames(addresses map[string]string) error {
	h.note("resolving %v", addresses)
	text := "127.0.0.1 localhost\n"
	for name, address := range addresses {
		text += fmt.Sprintln(address, name)
	}
	return os.WriteFile(h.Path(filepath.Join(h.lab.Home, "hosts")), []byte(text), 0o644)
}

// Readdress replaces the host's second address, if it has one, with the lab's
// address of that number, from 100 to 199, and returns it.
func (h *Host) Readdress(ctx context.Context, number int) (string, error) {
	address := fmt.Sprint(subnet, number)
	h.note("moving to %s", address)
	return address, h.ip(ctx, "addr flush dev eth0 secondary", "addr add "+address+"/24 dev eth0")
}
