package logging

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/config"
)

var started = time.Now()

// A record is one call of a logger.
type record struct {
	time          time.Time
	level         hclog.Level
	name, message string
	args          []any
	caller        runtime.Frame
}

func (r record) format(settings *config.Log) []byte {
	switch {
	case len(settings.Fields) == 0:
		return r.native(hclog.LoggerOptions{JSONFormat: settings.JSON})
	case settings.JSON:
		return r.json(settings)
	}
	// The details become part of the message, as hclog writes them after the level.
	_, message, _ := strings.Cut(string(r.native(hclog.LoggerOptions{DisableTime: true})), "]")
	r.message = strings.TrimSpace(message)
	values := make([]any, len(settings.Fields))
	for i, field := range settings.Fields {
		values[i] = r.field(field.Name, settings)
	}
	return fmt.Appendf(nil, settings.Template+"\n", values...)
}

// native returns the line as hclog writes it.
func (r record) native(options hclog.LoggerOptions) []byte {
	var line bytes.Buffer
	options.Output, options.Level, options.TimeFn = &line, hclog.Trace, func() time.Time { return r.time }
	hclog.NewSinkAdapter(&options).Accept(r.name, r.level, r.message, r.args...)
	return line.Bytes()
}

// json writes the chosen fields in their order, then the static ones, then the details.
func (r record) json(settings *config.Log) []byte {
	var keys []string
	var pairs [][]byte
	add := func(key string, value any) {
		if !slices.Contains(keys, key) {
			pair, _ := json.Marshal(map[string]any{key: value}) // texts, finite numbers and JSON cannot fail
			keys, pairs = append(keys, key), append(pairs, pair[1:len(pair)-1])
		}
	}
	for _, field := range settings.Fields {
		add(field.Key, r.field(field.Name, settings))
	}
	var details map[string]json.RawMessage
	_ = json.Unmarshal(r.native(hclog.LoggerOptions{JSONFormat: true}), &details) // the line can do without them
	maps.DeleteFunc(details, func(key string, _ json.RawMessage) bool { return strings.HasPrefix(key, "@") })
	for _, fields := range []map[string]json.RawMessage{settings.StaticFields, details} {
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			add(key, fields[key])
		}
	}
	return fmt.Appendf(nil, "{%s}\n", bytes.Join(pairs, []byte(",")))
}

// field returns an attribute of Python's log records, as a string or a number.
func (r record) field(name string, settings *config.Log) any {
	switch name {
	case "asctime":
		if settings.DateFormat != nil {
			return settings.DateFormat.FormatString(r.time)
		}
		return r.time.Format("2006-01-02 15:04:05,000")
	case "created":
		return number(r.time.UnixMicro()) / 1e6
	case "msecs":
		return number(r.time.UnixMilli() % 1000)
	case "relativeCreated":
		return number(r.time.Sub(started).Milliseconds())
	case "levelname":
		return strings.Replace(strings.ToUpper(r.level.String()), "WARN", "WARNING", 1)
	case "levelno":
		return number(10 * (r.level - hclog.Trace))
	case "message", "msg":
		return r.message
	case "name":
		return r.module()
	case "module":
		return strings.TrimSuffix(path.Base(r.caller.File), ".go")
	case "filename":
		return path.Base(r.caller.File)
	case "pathname":
		return r.caller.File
	case "funcName":
		return r.caller.Function[strings.LastIndex(r.caller.Function, ".")+1:]
	case "lineno":
		return number(r.caller.Line)
	case "process", "thread":
		return number(os.Getpid())
	case "processName":
		return "MainProcess"
	case "threadName":
		return "MainThread"
	}
	return ""
}

// A number takes %d, %f and %s alike, as in Python.
type number float64

// Format implements fmt.Formatter.
func (n number) Format(out fmt.State, verb rune) {
	var value any = float64(n)
	switch verb {
	case 'd':
		value = int64(n)
	case 's':
		value = strconv.FormatFloat(float64(n), 'f', -1, 64)
	}
	_, _ = fmt.Fprintf(out, fmt.FormatString(out, verb), value) // out is a buffer
}
