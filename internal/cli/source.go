package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/config"
)

func (a *app) addSourceFlags(add func(to *string, name, short, preset, usage string), configShort, dcsShort string) {
	add(&a.configFile, "config-file", configShort, os.Getenv("PATRONICTL_CONFIG_FILE"), "configuration `file`; a member's own will do")
	add(&a.dcsURL, "dcs-url", dcsShort, "", "etcd to use, as etcd3://host:port/namespace (default $DCS_URL)")
}

func (a *app) loadConfig() (err error) {
	path := a.configFile
	if dir, err := os.UserConfigDir(); path == "" && err == nil {
		usual := filepath.Join(dir, "patroni", "patronictl.yaml")
		if _, err := os.Stat(usual); err == nil {
			path = usual
		}
	}
	if a.local, err = config.LoadClient(path, os.Environ()); err != nil {
		return err
	}
	if a.insecure {
		a.local.Ctl.TLS.InsecureSkipVerify = true
	}
	if a.dcsURL == "" {
		a.dcsURL = os.Getenv("DCS_URL")
	}
	if a.dcsURL != "" {
		etcd, namespace, err := config.ParseDCSURL(a.dcsURL)
		if err != nil {
			return err
		}
		a.local.Etcd = etcd
		if namespace != "" {
			a.local.Namespace = namespace
		}
	}
	if len(a.local.Etcd.Endpoints) == 0 && a.local.Etcd.SRV == "" {
		return errors.New("no etcd is configured; pass -c with a member's configuration file, or -d etcd3://host:port")
	}
	return nil
}

// scopes loads the configuration and returns the clusters named, or else its own.
func (a *app) scopes(named []string) ([]string, error) {
	if err := a.loadConfig(); err != nil {
		return nil, err
	}
	if len(named) == 0 && a.local.Scope == "" {
		return nil, errors.New("no cluster is named; give its name as an argument, or set scope in the configuration")
	}
	if len(named) == 0 {
		return []string{a.local.Scope}, nil
	}
	for _, scope := range named {
		// A name such as "." would stand for the keys of every cluster.
		if !filepath.IsLocal(scope) || filepath.Clean(scope) == "." {
			return nil, fmt.Errorf("%q is not the name of a cluster; give its scope", scope)
		}
	}
	return named, nil
}
