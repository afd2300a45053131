// Package charts tests what the Helm chart renders. e2e/kube runs it.
package charts

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/testcert"
)

// An object has the fields that the tests look at, of every kind.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Pod      pod `yaml:",inline"`
		Template yaml.Node
	}
}

type pod struct {
	Token      *bool `yaml:"automountServiceAccountToken"`
	Containers []container
	Init       []container `yaml:"initContainers"`
	Security   struct {
		NonRoot bool                  `yaml:"runAsNonRoot"`
		Seccomp struct{ Type string } `yaml:"seccompProfile"`
	} `yaml:"securityContext"`
	Volumes []struct {
		Name      string
		Secret    struct{ Items []struct{ Path string } }
		Projected struct {
			Sources []struct {
				Secret struct{ Items []struct{ Path string } }
			}
		}
	}
}

type container struct {
	Env    []struct{ Name, Value string }
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Security struct {
		Escalates    *bool `yaml:"allowPrivilegeEscalation"`
		ReadOnly     bool  `yaml:"readOnlyRootFilesystem"`
		Capabilities struct{ Drop []string }
	} `yaml:"securityContext"`
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func helmTemplate(t *testing.T, name, values string) (string, error) {
	helm, err := exec.LookPath(cmp.Or(os.Getenv("HELM"), "helm"))
	if err != nil {
		t.Skip("Helm is not on PATH; run with HELM=$(scripts/need helm)")
	}
	// Reading the chart here makes Go's test cache notice a change to it.
	dir := t.TempDir()
	check(t, os.CopyFS(filepath.Join(dir, "chart"), os.DirFS("pgbaton")))
	check(t, os.WriteFile(filepath.Join(dir, "image.yaml"), []byte("image: {repository: example.com/pgbaton, tag: 18}"), 0o600))
	command := exec.CommandContext(t.Context(), helm, "template", name, "chart", "--namespace=shop", "--values=image.yaml", "--values=-")
	var complaints strings.Builder
	command.Dir, command.Stdin, command.Stderr = dir, strings.NewReader(values), &complaints
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &complaints)
	}
	return string(out), nil
}

type release []object

func render(t *testing.T, name, values string) (r release) {
	t.Helper()
	text, err := helmTemplate(t, name, values)
	check(t, err)
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var o object
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return r
		} else {
			check(t, err)
		}
		r = append(r, o)
	}
}

func (r release) all(kind string) release {
	return slices.DeleteFunc(slices.Clone(r), func(o object) bool { return o.Kind != kind })
}

func (o object) pod(t *testing.T) pod {
	template := struct{ Spec pod }{o.Spec.Pod}
	if !o.Spec.Template.IsZero() {
		check(t, o.Spec.Template.Decode(&template))
	}
	return template.Spec
}

// load reads the configuration as the first member would, with only the files that its pod mounts.
func (r release) load(t *testing.T, podIP string) (*config.Local, *config.Dynamic) {
	t.Helper()
	configMap, root := r.all("ConfigMap")[0], t.TempDir()
	sets := r.all("StatefulSet")
	member := sets[slices.IndexFunc(sets, func(o object) bool { return o.Metadata.Name == configMap.Metadata.Name })].pod(t)
	write := func(dir, name, text string) {
		check(t, os.MkdirAll(root+dir, 0o700))
		check(t, os.WriteFile(filepath.Join(root+dir, name), []byte(strings.ReplaceAll(text, "/etc/pgbaton", root+"/etc/pgbaton")), 0o600))
	}
	for name, text := range configMap.Data {
		write("/etc/pgbaton/config", name, text)
	}
	certificate := testcert.NewAuthority()
	pems := map[string]string{"ca.crt": string(certificate.PEM), "tls.crt": string(certificate.PEM), "tls.key": string(certificate.KeyPEM)}
	for _, mount := range member.Containers[0].Mounts {
		for _, volume := range member.Volumes {
			if volume.Name != mount.Name {
				continue
			}
			items := volume.Secret.Items
			for _, source := range volume.Projected.Sources {
				items = append(items, source.Secret.Items...)
			}
			for _, item := range items {
				write(mount.Path, item.Path, cmp.Or(pems[item.Path], "the "+item.Path))
			}
			if whole := len(items) == 0 && (volume.Name == "tls" || len(volume.Projected.Sources) > 0); whole {
				for name, text := range pems {
					write(mount.Path, name, text)
				}
			}
		}
	}
	name := configMap.Metadata.Name + "-0"
	var environ []string
	for _, variable := range member.Containers[0].Env {
		environ = append(environ, variable.Name+"="+strings.NewReplacer("$(PATRONI_NAME)", name, "$(POD_IP)", podIP).Replace(variable.Value))
	}
	local, err := config.Load(root+"/etc/pgbaton/config", append(environ, "PATRONI_NAME="+name))
	check(t, err)
	_, err = config.LoadClient(root+"/etc/pgbaton/config/cluster.yaml", nil)
	check(t, err)
	settings, err := config.YAMLToJSON("settings.json", []byte(configMap.Data["settings.json"]))
	check(t, err)
	dynamic, err := config.CheckChange(nil, settings)
	check(t, err)
	if warnings := append(local.Warnings, dynamic.Warnings...); len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}
	if string(local.Bootstrap.DCS) != string(settings) {
		t.Errorf("a new cluster gets\n%s\nbut an upgraded one\n%s", local.Bootstrap.DCS, settings)
	}
	return local, dynamic
}

// ownSecrets names the Secrets that the chart would otherwise generate.
const ownSecrets = "auth: {existingSecret: passwords}\netcd: {existingSecret: certificates}\n"

func TestTheAgentReadsItsConfiguration(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, values, podIP string
		secrets             int
		want                string
	}{
		{"defaults", "", "10.0.0.7", 2,
			"http://10.0.0.7:8008/patroni https://db-pgbaton-etcd-0.db-pgbaton-etcd.shop.svc.cluster.local:2379 /shop/db-pgbaton :"},
		{"TLS", ownSecrets + "tls: {enabled: true}\nclusterDomain: k8s", "10.0.0.7", 1,
			"https://db-pgbaton-0.db-pgbaton-members.shop.svc.k8s:8008/patroni https://db-pgbaton-etcd-0.db-pgbaton-etcd.shop.svc.k8s:2379 /shop/db-pgbaton :"},
		{"a plain etcd, and IPv6", "etcd: {enabled: false}\nexternalEtcd: {endpoints: ['http://etcd:2379']}", "fd00::7", 1,
			"http://[fd00::7]:8008/patroni http://etcd:2379 /shop/db-pgbaton :"},
		{"a secured etcd", `
auth: {existingSecret: passwords}
etcd: {enabled: false}
externalEtcd: {endpoints: ['https://etcd:2379'], namespace: service, caSecret: a, clientCertSecret: b, username: 'no', passwordSecret: c}`, "10.0.0.7", 0,
			"http://10.0.0.7:8008/patroni https://etcd:2379 /service/db-pgbaton no:the password"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := render(t, "db", c.values)
			local, dynamic := r.load(t, c.podIP)
			got := fmt.Sprintf("%s %s /%s/%s %s:%s", local.REST.URL, local.Etcd.Endpoints[0], local.Namespace, local.Scope, local.Etcd.Username, local.Etcd.Password)
			if got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			if p := local.PostgreSQL(dynamic); p.Superuser.Password != "the superuser-password" || p.Replication.Password != "the replication-password" {
				t.Errorf("passwords %q and %q", p.Superuser.Password, p.Replication.Password)
			}
			if dynamic.Settings.Mode != "quorum" || len(r.all("Secret")) != c.secrets {
				t.Errorf("mode %s and %d Secrets, want quorum and %d", dynamic.Settings.Mode, len(r.all("Secret")), c.secrets)
			}
		})
	}
}

func TestValuesStayText(t *testing.T) {
	t.Parallel()
	const awkward = "a: 'b' \"c\" \\ #d $(e) `f` {{ .g }} <&> é\t\n---\nh: \u2028 😀"
	quoted, err := json.Marshal(awkward)
	check(t, err)
	local, dynamic := render(t, "db", ownSecrets+`
postgresql:
  pgHba: ['host "a: b" all all reject # {{ c }}']
  parameters: {my.text: `+string(quoted)+`, my.number: '007', archive_mode: on, max_connections: 1000000, autovacuum_freeze_max_age: 1500000000, jit: null}
`).load(t, "10.0.0.7")
	p := local.PostgreSQL(dynamic)
	for name, want := range map[string]string{
		"my.text": awkward, "my.number": "007", "archive_mode": "on", "max_connections": "1000000", "autovacuum_freeze_max_age": "1500000000", "jit": "",
	} {
		if got := p.Parameters[name] + p.ClusterWide[name]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if last := p.HBA[len(p.HBA)-1]; last != `host "a: b" all all reject # {{ c }}` {
		t.Errorf("the last access rule is %q", last)
	}
}

func TestOnlyLocalChangesReplacePods(t *testing.T) {
	t.Parallel()
	templates := func(values string) (all string) {
		r := render(t, "db", ownSecrets+values)
		for _, o := range append(r.all("StatefulSet"), r.all("Deployment")...) {
			text, err := yaml.Marshal(&o.Spec.Template)
			check(t, err)
			all += string(text)
		}
		return all
	}
	before := templates("")
	if before != templates("replicas: 5\nsettings: {failover_timeout: 1}\npostgresql: {parameters: {work_mem: 8MB}, pgHba: [host all all all reject]}") {
		t.Error("scaling or a dynamic setting replaces pods")
	}
	if before == templates("logLevel: DEBUG") {
		t.Error("a change of the local file does not reach the pods")
	}
}

func TestEveryObjectIsAdmissible(t *testing.T) {
	t.Parallel()
	r := render(t, strings.Repeat("n", 53), `
tls: {enabled: true, existingSecret: own}
antiAffinity: required
serviceMonitor: {enabled: true, labels: {release: prometheus}}
networkPolicy: {monitoring: [{namespaceSelector: {}}]}
`+ownSecrets)
	r.load(t, "10.0.0.7")
	seen, pods := map[string]bool{}, 0
	for _, o := range r {
		id, longest := o.Kind+"/"+o.Metadata.Name, cmp.Or(map[string]int{"StatefulSet": 52}[o.Kind], 63)
		if seen[id] || len(o.Metadata.Name) > longest {
			t.Errorf("%s is there twice, or has too long a name", id)
		}
		seen[id] = true
		p := o.pod(t)
		if len(p.Containers) == 0 {
			continue
		}
		pods++
		if p.Token == nil || *p.Token || !p.Security.NonRoot || p.Security.Seccomp.Type != "RuntimeDefault" {
			t.Errorf("%s has a token, or is not restricted", id)
		}
		for _, c := range append(p.Containers, p.Init...) {
			if s := c.Security; s.Escalates == nil || *s.Escalates || !s.ReadOnly || !slices.Equal(s.Capabilities.Drop, []string{"ALL"}) {
				t.Errorf("a container of %s is not restricted", id)
			}
		}
	}
	if pods != 5 || len(r.all("ServiceMonitor")) != 1 || len(r.all("NetworkPolicy")) != 3 || len(r.all("PodDisruptionBudget")) != 3 {
		t.Errorf("%d kinds of pod, among %v", pods, seen)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	t.Parallel()
	const external = "etcd: {enabled: false}\nexternalEtcd: "
	for values, want := range map[string]string{
		"replicaCount: 3":                                   "replicaCount",
		"replicas: 0":                                       "replicas",
		"image: {repository: ''}":                           "image.repository",
		"etcd: {replicas: 2}":                               "replicas",
		"etcd: {persistence: {storageclass: fast}}":         "storageclass",
		"settings: {failover_timout: 1}":                    "failover_timout",
		"settings: {failover_timeout: 0.1}":                 "failover_timeout",
		"settings: {synchronous_mode: null}":                "synchronous_mode",
		"postgresql: {parameters: {'a b': 1}}":              "a b",
		"postgresql: {parameters: {Port: 1}}":               "the chart sets Port",
		`postgresql: {pgHba: ["a\nb"]}`:                     "pgHba",
		`postgresql: {parameters: {a.b: "\N"}}`:             "a.b",
		"tls: {existingSecret: own}":                        "tls.enabled=true",
		"serviceMonitor: {enabled: true}":                   "networkPolicy.monitoring",
		"externalEtcd: {endpoints: ['http://a']}":           "etcd.enabled=false",
		external + "{}":                                     "externalEtcd.endpoints",
		external + "{endpoints: ['http://u:p@a']}":          "endpoints",
		external + "{endpoints: ['http://a'], username: u}": "passwordSecret",
		external + "{endpoints: ['http://a'], caSecret: c}": "https://",
	} {
		if _, err := helmTemplate(t, "db", values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a refusal with %q", values, err, want)
		}
	}
	if _, err := helmTemplate(t, "1.db", ""); err == nil || !strings.Contains(err.Error(), "fullnameOverride") {
		t.Errorf("a name that no Service can have: %v", err)
	}
}
