package logging

import (
	"runtime"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

const ownPackages = "github.com/pgbaton/pgbaton/"

// modules gives each package the name of the module that does its job in Patroni,
// so that a user's log.loggers keeps its meaning.
var modules = map[string]string{
	"ha/agent":          "patroni.ha",
	"api":               "patroni.api",
	"net/http":          "patroni.api",
	"internal/peer":     "patroni.request",
	"dcs":               "patroni.dcs.etcd3",
	"internal/guard":    "patroni.watchdog",
	"internal/postgres": "patroni.postgresql",
	"internal/datadir":  "patroni.postgresql.bootstrap",
	"internal/slots":    "patroni.postgresql.slots",
	"promote":           "patroni.postgresql",
	"rewind":            "patroni.postgresql.rewind",
}

// caller returns the place that called the logger. Only Accept may call it.
func caller() runtime.Frame {
	var stack [16]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(3, stack[:])])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, "github.com/hashicorp/go-hclog.") && !strings.HasPrefix(frame.Function, "log.") {
			return frame
		}
	}
}

func (r record) module() string {
	pkg, _, _ := strings.Cut(strings.TrimPrefix(r.caller.Function, ownPackages), ".")
	if module, ok := modules[pkg]; ok {
		return module
	}
	return "patroni"
}

// threshold returns the level set for a module, or else for the nearest one above it.
func threshold(settings *config.Log, module string) hclog.Level {
	for ; module != ""; module = module[:max(0, strings.LastIndex(module, "."))] {
		if level, ok := settings.Loggers[module]; ok {
			return parseLevel(level)
		}
	}
	return parseLevel(settings.Level)
}
