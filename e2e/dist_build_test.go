//go:build dist

package e2e

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// shell runs a script on the machine, with git's identity and settings fixed.
func shell(dir, script string, args ...string) (string, error) {
	command := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	command.Dir = dir
	command.Env = append(os.Environ(), "MAKEFLAGS=", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com")
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func mustShell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	output, err := shell(dir, script, args...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

// A release is what `make dist` made.
type release struct{ dir, version string }

func (r release) file(extension string) string {
	files, _ := filepath.Glob(filepath.Join(r.dir, "*."+extension)) // the pattern is well formed
	return strings.Join(files, " ")
}

// A workshop has the checkout's files committed to a repository of their own, origin, and a clone of that with no tags.
type workshop struct {
	dir, origin, clone, commit string
	// old is built in the clone, and tagged in origin, from the same commit.
	old, tagged release
}

const workshopScript = `
git ls-files -z --cached --others --exclude-standard | tar --null --files-from - --ignore-failed-read --create | tar --extract --one-top-level="$1/origin"
cd "$1"
git init --quiet origin
git -C origin add --all
git -C origin commit --quiet --message snapshot
git clone --quiet "file://$1/origin" clone
git -C origin tag v1.0.0
make -C clone dist ARCHES="$2" &
make -C origin dist ARCHES="$2"
wait $!`

func newWorkshop(t *testing.T) workshop {
	dir := t.TempDir()
	if err := errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	mustShell(t, "..", workshopScript, dir, runtime.GOARCH)
	w := workshop{dir: dir, origin: filepath.Join(dir, "origin"), clone: filepath.Join(dir, "clone")}
	w.commit = mustShell(t, w.clone, "git rev-parse HEAD")
	w.old = release{filepath.Join(w.clone, "dist"), "0.0.0+1.g" + w.commit[:7]}
	w.tagged = release{filepath.Join(w.origin, "dist"), "1.0.0"}
	return w
}

func TestDist(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Fatal("these tests install packages in containers, and need root")
	}
	w := newWorkshop(t)
	t.Run("UpgradeRestartsNoPostgreSQL", w.upgrade)
	t.Run("DrillPassesOutsideTheCheckout", w.drill)
	t.Run("ComposeFileMakesACluster", w.compose)
	t.Run("ProductionPageMakesACluster", w.production)
	t.Run("FilesAreSound", w.files)
	t.Run("BuildIsReproducible", w.reproducible)
}

func (w workshop) reproducible(t *testing.T) {
	t.Parallel()
	// Later, elsewhere, and with other permissions on the sources.
	mustShell(t, t.TempDir(), `umask 077; git clone --quiet "file://$1" .; TZ=Asia/Tokyo make dist ARCHES="$2"; diff dist/SHA256SUMS "$1/dist"`,
		w.origin, runtime.GOARCH)
}

func (w workshop) files(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	has := func(script string, wanted ...string) {
		t.Helper()
		output := mustShell(t, dir, script, w.old.file("tar.gz"), w.old.file("deb"), w.old.file("rpm"))
		for _, text := range wanted {
			if !strings.Contains(output, text) {
				t.Errorf("%s does not print %q:\n%s", script, text, output)
			}
		}
	}
	has(`cd "${1%/*}"; sha256sum --check SHA256SUMS`, ".tar.gz: OK", ".deb: OK", ".rpm: OK")
	has(`tar --extract --strip-components 1 --file "$1"; bin/pgbaton --version`,
		fmt.Sprintf("pgbaton version %s (commit %.12s, %s, linux/%s)", w.old.version, w.commit, runtime.Version(), runtime.GOARCH))
	for _, name := range []string{"pgbaton", "pgbatonctl", "pgbaton-demo"} {
		program, err := elf.Open(filepath.Join(dir, "bin", name))
		if err != nil {
			t.Fatal(err)
		}
		if program.Section(".interp") != nil {
			t.Errorf("%s is not static", name)
		}
		_ = program.Close()
	}
	// An agent maps nearly all of its file. These mark an etcd server, and reflection that keeps every unused method.
	has(`grep -aoF -e go.etcd.io/etcd/server/v3/embed. -e 'reflect.Value.Methods' -e 'template.(*state).evalField' bin/pgbaton || echo lean`, "lean")
	has(`cp bin/pgbaton alone; ./alone demo || echo "status $?"`, "pgbaton-demo", "copy it there", "status 1")
	for _, name := range []string{"pgbaton", "pgbatonctl"} {
		has("bash -n share/bash-completion/completions/" + name + "; zsh -n share/zsh/site-functions/_" + name)
	}
	completes := `PATH=$PWD/bin:$PATH HOME=$PWD fish -c 'source share/fish/vendor_completions.d/%s.fish; complete -C "%[1]s %s"'`
	has(fmt.Sprintf(completes, "pgbaton", "demo --dr"), "--drill")
	has(fmt.Sprintf(completes, "pgbatonctl", "sw"), "switchover")
	has("zcat share/man/man1/pgbaton.1.gz", `.SS demo`, `\-\-validate\-config`, `\-\-drill`)
	has("zcat share/man/man1/pgbatonctl.1.gz", `.SS failover`, `\-\-accept\-data\-loss`)
	has("cat lib/systemd/system/pgbaton.service", "ExecStart=/usr/local/bin/pgbaton ")
	has(`PATRONI_POSTGRESQL_BIN_DIR=$PG_BIN bin/pgbaton --validate-config -i -p share/pgbaton/pgbaton.example.yml`, "scope: main")
	has(`rpm --dbpath "$PWD/rpm" --query --package --info --list "$3"`, "Version     : "+w.old.version, "/usr/bin/pgbatonctl", "/usr/share/man/man1/pgbaton.1.gz")
	// The project has no licence for the package to name.
	has(`lintian --allow-root --fail-on error,warning --suppress-tags no-copyright-file "$2"`)
}

func TestDistVersionsSortAsTheHistoryGoes(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs("../packaging/version")
	if err != nil {
		t.Fatal(err)
	}
	const commit = "date +%N >file; git add file; git commit --quiet --message change"
	dir, before := t.TempDir(), ""
	for _, step := range []struct{ do, want string }{
		{"true", "0.0.0"},
		{"git init --quiet; " + commit, "0.0.0+1.gHASH"},
		{"for i in {2..9}; do " + commit + "; done", "0.0.0+9.gHASH"},
		{commit + "; git tag other", "0.0.0+10.gHASH"},
		{"git tag v1.2.3-rc.1", "1.2.3-rc.1"},
		{commit, "1.2.3-rc.1+1.gHASH"},
		{"git tag v1.2.3", "1.2.3"},
		{"echo >>file", "1.2.3+0.gHASH.dirty"},
		{commit, "1.2.3+1.gHASH"},
		{"git tag --annotate --message release v1.2.10", "1.2.10"},
	} {
		version := mustShell(t, dir, step.do+`; "$1"`, script)
		hash, _ := shell(dir, "git rev-parse HEAD") // the first step has no repository
		if want := strings.Replace(step.want, "HASH", hash[:7], 1); version != want {
			t.Fatalf("after %s the version is %s, not %s", step.do, version, want)
		}
		if before != "" {
			mustShell(t, dir, `set -- "${@/-/\~}"; dpkg --compare-versions "$1" lt "$2"; [[ $(rpm --eval "%{lua:print(rpm.vercmp('$1', '$2'))}") == -1 ]]`, before, version)
		}
		before = version
	}
	if output, err := shell("..", `make dist VERSION=latest DIST="$1"`, dir); err == nil || !strings.Contains(output, "cannot be a package's version") {
		t.Errorf("a version that sorts nowhere is not refused: %s", output)
	}
}
