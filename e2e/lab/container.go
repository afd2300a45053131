package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A Container runs on a host, with the host's network and a throwaway copy of
// the machine's files. Nothing that it installs reaches the machine.
type Container struct {
	*Job
	// Root is where the host sees its files.
	Root string

	host     *Host
	dir      string
	janitor  *exec.Cmd
	lifeline io.Closer
}

const copyRootScript = `set -e
mount -t tmpfs run /run
mount -t tmpfs -o X-mount.mkdir copy "$1"
cd "$1"
mkdir changes work root
mount -t overlay -o lowerdir=/,upperdir=changes,workdir=work root root
cd root
# None of the machine's own services may start, and it has no user postgres yet.
rm -rf etc/systemd/system/* usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators var/lib/postgresql
sed -i '/^postgres:/d; /^[^:]*:x:999:/d' etc/passwd etc/group
sed -i '/^postgres:/d' etc/shadow etc/gshadow`

// systemd manages every control group below its own, so each container gets a new one.
const cgroupsScript = `
cgroups() {
	findmnt -nt cgroup2 -o TARGET | head -1 | sed "s|\$|$(sed -n 's/^0:://p' /proc/self/cgroup)/$1|"
	findmnt -nt cgroup -O name=systemd -o TARGET | head -1 | sed "s|\$|$(sed -n 's/^.*:name=systemd://p' /proc/self/cgroup)/$1|"
}
`

const (
	startScript = cgroupsScript + `set -e
for group in $(cgroups "$1"); do mkdir "$group"; echo $$ >"$group/cgroup.procs"; done
echo $$ >"$2/pid"
shift 2
exec systemd-nspawn --quiet --register=no --keep-unit --link-journal=no --resolv-conf=off --console=pipe "$@"`

	cgroupJanitorScript = cgroupsScript + `cat
for group in $(cgroups "$1"); do
	for try in $(seq 100); do [ -d "$group" ] || continue 2; find "$group" -depth -type d -delete || sleep 0.1; done
	exit 1
done`
)

// NewContainer makes the files of the host's one container. Close it after the lab.
func (h *Host) NewContainer(ctx context.Context) (c *Container, err error) {
	c = &Container{host: h, dir: filepath.Join(h.lab.scratch.dir, "container-"+h.Name)}
	c.Root = filepath.Join(c.dir, "root")
	if _, err := h.RunAsRoot(ctx, "sh", "-c", copyRootScript, "copy", c.dir); err != nil {
		return nil, err
	}
	c.janitor = exec.Command("sh", "-c", cgroupJanitorScript, "janitor", c.cgroup())
	c.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if c.lifeline, err = c.janitor.StdinPipe(); err != nil {
		return nil, err
	}
	return c, c.janitor.Start()
}

func (c *Container) cgroup() string { return filepath.Base(c.host.lab.scratch.dir) + "-" + c.host.Name }

// Path returns where this program finds a file of the container's root.
func (c *Container) Path(path string) string { return c.host.Path(filepath.Join(c.Root, path)) }

// Start passes its arguments to systemd-nspawn. The output goes to Lab.Log.
func (c *Container) Start(args ...string) (err error) {
	c.Job, err = c.host.StartAsRoot(append([]string{
		"sh", "-c", startScript, "start", c.cgroup(), c.dir, "--directory", c.Root, "--machine", c.host.Name,
	}, args...)...)
	return err
}

// Boot starts systemd, with the host's Lab.Home and Lab.Shared and no service but the journal, which goes to Lab.Log.
func (c *Container) Boot(ctx context.Context, options ...string) error {
	l := c.host.lab
	err := c.Start(append(options, "--bind", l.Home, "--bind", l.Shared, "--boot", "--", "--unit=systemd-journald.service", "--show-status=no")...)
	if err != nil {
		return err
	}
	err = Until(ctx, func() error {
		_, err := c.Run(ctx, "systemctl", "is-active", "systemd-journald.service")
		return err
	})
	if err != nil {
		return err
	}
	enter, err := c.enter()
	if err == nil {
		_, err = c.host.StartAsRoot(append(enter, "journalctl", "--follow", "--output=cat")...)
	}
	return err
}

// Init returns the ID of the container's process 1, as the host knows it.
func (c *Container) Init() (string, error) {
	pid, err := os.ReadFile(c.host.Path(filepath.Join(c.dir, "pid")))
	if err != nil {
		return "", err
	}
	nspawn := strings.TrimSpace(string(pid))
	children, err := os.ReadFile(c.host.Path(filepath.Join("/proc", nspawn, "task", nspawn, "children")))
	if err != nil {
		return "", err
	}
	// While it starts, systemd-nspawn has helpers that are still in the host's namespaces.
	for child := range strings.FieldsSeq(string(children)) {
		status, _ := os.ReadFile(c.host.Path(filepath.Join("/proc", child, "status"))) // it may have ended
		if strings.Contains(string(status), "\nNSpid:\t"+child+"\t1\n") {
			return child, nil
		}
	}
	return "", fmt.Errorf("the container on %s has no process 1", c.host)
}

func (c *Container) enter() ([]string, error) {
	pid, err := c.Init()
	return []string{"nsenter", "--target", pid, "--all", "--root", "--wd", "env", "HOME=/root", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, err
}

// Run runs a program in the container as root, and returns its output.
func (c *Container) Run(ctx context.Context, args ...string) (string, error) {
	enter, err := c.enter()
	if err != nil {
		return "", err
	}
	return c.host.run(ctx, args[0], c.host.command(nil, append(enter, args...)...))
}

// Close removes the container's control groups.
func (c *Container) Close() error { return errors.Join(c.lifeline.Close(), c.janitor.Wait()) }
