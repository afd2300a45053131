package lab

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Host is one machine of the lab.
type Host struct {
	Name, IP string
	// Agent is the latest run of the host's agent, or nil.
	Agent *Job
	// Patroni is the command that StartAgent runs in place of pgbaton, if any.
	Patroni string

	lab               *Lab
	hasAgent, hasEtcd bool
	etcd              *Job
	frozen            []Process
	// init is process 1 of the host. When lifeline closes it exits, and the
	// kernel kills the rest.
	init     *exec.Cmd
	lifeline io.Closer
	// detour is the device of delay, if any.
	detour *os.File
}

func (h *Host) String() string { return h.Name }

// With SIGCHLD ignored, the kernel reaps the orphans that init inherits.
const initScript = `set -e
mount -t proc proc /proc
mount -t tmpfs shm /dev/shm
mount --bind "$1" "$2"
echo ready
exec env --ignore-signal=CHLD cat`

func (h *Host) create() error {
	disk := filepath.Join(h.lab.scratch.dir, h.Name)
	if err := errors.Join(h.lab.mkdir(disk), h.lab.mkdir(filepath.Join(disk, filepath.Base(h.lab.WALVolume)))); err != nil {
		return err
	}
	cmd := exec.Command("sh", "-c", initScript, "init", disk, h.lab.Home)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
		// Asked for in this way, the mounts are also made private.
		Unshareflags: unix.CLONE_NEWNS,
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making the namespaces of host %s: %w", h, err)
	}
	h.init, h.lifeline = cmd, lifeline
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		return fmt.Errorf("preparing host %s: %s", h, line)
	}
	return nil
}

func (h *Host) plugIn(ctx context.Context) error {
	port := "to-" + h.Name
	err := h.lab.Clients.ip(ctx,
		fmt.Sprintf("link add %s type veth peer name eth0 netns %d", port, h.init.Process.Pid),
		"link set "+port+" master bridge0 up")
	if err == nil {
		err = h.ip(ctx, "link set lo up", "addr add "+h.IP+"/24 dev eth0", "link set eth0 up")
	}
	if err == nil && h.lab.options.RoundTrip > 0 {
		err = h.delay(ctx, h.lab.options.RoundTrip/2)
	}
	return err
}

func (h *Host) ip(ctx context.Context, commands ...string) error {
	return h.configureNetwork(ctx, strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
}

func (h *Host) destroy() error {
	if h.init == nil {
		return nil
	}
	_ = h.detour.Close() // harmless on nil
	return errors.Join(h.lifeline.Close(), h.init.Wait())
}

// Path returns where this program finds the file that the host sees at path.
// It does not lead through absolute symbolic links.
func (h *Host) Path(path string) string { return h.proc("root", path) }

func (h *Host) proc(path ...string) string {
	return filepath.Join("/proc", strconv.Itoa(h.init.Process.Pid), filepath.Join(path...))
}

// enter calls do on a thread that is in one of the host's namespaces.
func (h *Host) enter(namespace string, kind int, do func() error) error {
	join := func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(unix.Setns(int(file.Fd()), kind), file.Close())
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/" + namespace)
		if err != nil {
			result <- err
			return
		}
		defer func() { _ = home.Close() }()
		if err = join(h.proc("ns", namespace)); err == nil {
			err = do()
		}
		// A thread that cannot return stays locked, and so ends with the goroutine.
		if unix.Setns(int(home.Fd()), kind) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

// A Job is a program started on a host.
type Job struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Running reports whether the job was started and has not ended.
func (j *Job) Running() bool {
	if j == nil {
		return false
	}
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// Wait returns the job's exit status, which is -1 if a signal ended it.
func (j *Job) Wait(ctx context.Context) (int, error) {
	select {
	case <-j.done:
		return j.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("the program is still running: %w", ctx.Err())
	}
}

// Kill ends the job's first process and waits for it.
func (j *Job) Kill() {
	if j != nil {
		_ = j.cmd.Process.Kill() // fails only if it has ended
		<-j.done
	}
}

// command prepares a program to run on the host; as root if user is nil.
func (h *Host) command(user *syscall.Credential, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(h.init.Process.Pid), "--net", "--mount", "--ipc"}
	if user != nil {
		enter = append(enter, fmt.Sprint("--setuid=", user.Uid), fmt.Sprint("--setgid=", user.Gid))
	}
	cmd := exec.Command("nsenter", append(append(enter, "--"), args...)...)
	path := strings.Trim(h.lab.programs+":"+h.lab.BinDir+":"+os.Getenv("PATH")+":/usr/sbin:/sbin", ":")
	cmd.Env = []string{"PATH=" + path, "HOME=" + h.lab.Home, "LC_ALL=C.UTF-8"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// start joins the process namespace itself: nsenter would stay in between as
// a parent, and stop whenever its child is frozen.
func (h *Host) start(cmd *exec.Cmd) (*Job, error) {
	if err := h.enter("pid", unix.CLONE_NEWPID, cmd.Start); err != nil {
		return nil, fmt.Errorf("starting a program on %s: %w", h, err)
	}
	job := &Job{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(job.done)
	}()
	return job, nil
}

func (h *Host) startLogged(log *Log, cmd *exec.Cmd) (*Job, error) {
	output, err := log.pipe(h.Name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	cmd.Stdout, cmd.Stderr = output, output
	return h.start(cmd)
}

// An ExitError says that a program ran and failed.
type ExitError struct {
	Program, Output string
	Status          int
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("%s exited with status %d: %s", e.Program, e.Status, e.Output)
}

func (h *Host) run(ctx context.Context, program string, cmd *exec.Cmd) (string, error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, pollPause
	job, err := h.start(cmd)
	if err != nil {
		return "", err
	}
	status, err := job.Wait(ctx)
	if err != nil {
		job.Kill()
		return output.String(), fmt.Errorf("%s on %s: %w: %s", program, h, err, &output)
	}
	if status != 0 {
		return output.String(), &ExitError{Program: program + " on " + h.Name, Output: output.String(), Status: status}
	}
	return output.String(), nil
}

// Run runs a program as PostgreSQL's user, with the database superuser's
// credentials in its environment, and returns its output.
func (h *Host) Run(ctx context.Context, args ...string) (string, error) {
	cmd := h.command(h.lab.user, args...)
	cmd.Env = append(cmd.Env, "PGUSER="+Superuser, "PGPASSWORD="+SuperuserPassword, "PGDATABASE=postgres")
	return h.run(ctx, args[0], cmd)
}

// Start runs a program beside the test, as PostgreSQL's user, with its output in Lab.Log.
func (h *Host) Start(args ...string) (*Job, error) {
	return h.startLogged(h.lab.Log, h.command(h.lab.user, args...))
}

// StartAsRoot is Start for a program that needs root.
func (h *Host) StartAsRoot(args ...string) (*Job, error) {
	return h.startLogged(h.lab.Log, h.command(nil, args...))
}

// RunAsRoot runs a program and returns its output.
func (h *Host) RunAsRoot(ctx context.Context, args ...string) (string, error) {
	return h.run(ctx, args[0], h.command(nil, args...))
}

// configureNetwork runs a tool in the host's network namespace alone, where
// process IDs are still the machine's.
func (h *Host) configureNetwork(ctx context.Context, script, tool string, args ...string) error {
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Stdin = strings.NewReader(script)
	return h.enter("net", unix.CLONE_NEWNET, func() error {
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s on %s: %w: %s", tool, h, err, out)
		}
		return nil
	})
}

// StartAgent starts the host's agent, unless it is running.
func (h *Host) StartAgent() (err error) {
	if !h.hasAgent || h.Agent.Running() {
		return nil
	}
	program := []string{"pgbaton"}
	if h.Patroni != "" {
		program = strings.Fields(h.Patroni)
	}
	h.note("starting the agent")
	h.Agent, err = h.startLogged(h.lab.Log, h.command(h.lab.user, append(program, h.lab.ConfigFile)...))
	return err
}

// Mount puts an empty volume of a limited size at dir, which it creates.
func (h *Host) Mount(ctx context.Context, dir string, megabytes int) error {
	options := fmt.Sprintf("size=%dm,mode=700,uid=%d,gid=%d", megabytes, h.lab.user.Uid, h.lab.user.Gid)
	_, err := h.RunAsRoot(ctx, "mount", "-t", "tmpfs", "-o", options+",X-mount.mkdir", "volume", dir)
	return err
}

// Resize leaves a volume made by Mount with so much room beyond what it holds.
func (h *Host) Resize(ctx context.Context, dir string, freeMegabytes int) error {
	var volume unix.Statfs_t
	if err := unix.Statfs(h.Path(dir), &volume); err != nil {
		return err
	}
	size := (volume.Blocks-volume.Bfree)*uint64(volume.Bsize) + uint64(freeMegabytes)<<20
	h.note("leaving %d MB free in %s", freeMegabytes, dir)
	_, err := h.RunAsRoot(ctx, "mount", "-o", fmt.Sprint("remount,size=", size), dir)
	return err
}

func (h *Host) note(format string, args ...any) {
	h.lab.Log.add(labSource, h.Name+": "+fmt.Sprintf(format, args...))
}
