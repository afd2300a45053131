package config

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"strings"

	"github.com/lestrrat-go/strftime"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

// Log is the log section. Its zero value writes pgbaton's own lines to standard error.
type Log struct {
	// Level is TRACE, DEBUG, INFO, WARN or ERROR. Loggers has the exceptions, by module.
	Level   string
	Loggers map[string]string
	JSON    bool
	// Fields are the keys of a JSON line, or the arguments of Template, a format
	// for package fmt. There are none for pgbaton's own lines.
	Fields   []LogField
	Template string
	// DateFormat is nil for the default.
	DateFormat   *strftime.Strftime
	StaticFields map[string]json.RawMessage
	// QueueSize is how many lines may wait to be written.
	QueueSize int
	File      LogFile
}

// A LogField is an attribute of Python's log records, and its key in a JSON line.
type LogField struct{ Name, Key string }

// LogFile says where the log goes, and when it is rotated.
type LogFile struct {
	// Dir is empty for standard error.
	Dir string
	// Mode is zero to leave it to the umask.
	Mode fs.FileMode
	// Keep counts the old files. If it or Size is zero, the file only grows.
	Keep int
	Size int64
}

// DefaultLogQueue is max_queue_size unless another is set.
const DefaultLogQueue = 1000

const (
	defaultLogFormat = "%(asctime)s %(levelname)s: %(message)s"
	logNumbers       = "created msecs relativeCreated levelno lineno process thread"
	logTexts         = "asctime levelname message msg name module filename pathname funcName processName threadName " +
		"taskName args exc_info exc_text stack_info"
	maxLogFiles = 1000
)

func (r *reader) log(n *node) Log {
	l := Log{
		Level: r.logLevel(n.get("level")), Loggers: map[string]string{},
		JSON:      r.choice(n.get("type"), "plain", "json") == "json",
		QueueSize: r.within(n.get("max_queue_size"), DefaultLogQueue, 0, 10_000_000),
		File: LogFile{
			Dir: r.path(n.get("dir"), ""), Mode: r.fileMode(n.get("mode")),
			Keep: r.within(n.get("file_num"), 4, 0, maxLogFiles), Size: int64(r.size(n.get("file_size"), 25_000_000)),
		},
		StaticFields: map[string]json.RawMessage{},
	}
	for _, module := range r.section(n.get("loggers")).keys() {
		l.Loggers[module] = r.logLevel(n.get("loggers", module))
	}
	for _, key := range r.section(n.get("static_fields")).keys() {
		l.StaticFields[key], _ = json.Marshal(n.get("static_fields", key).plain()) // it holds only what JSON can
	}
	if format := n.get("dateformat"); format != nil {
		var err error
		l.DateFormat, err = strftime.New(r.text(format, ""), strftime.WithMicroseconds('f'), strftime.WithUnixSeconds('s'))
		if err != nil {
			r.discard(format, "has a directive that is not known; write one such as %s", "%Y-%m-%d %H:%M:%S")
		}
	}
	switch format := n.get("format"); {
	case format != nil && format.items != nil && l.JSON:
		l.Fields = r.logFields(format)
	case format != nil && format.items != nil:
		r.discard(format, "a list of fields needs log.type json")
	case format != nil:
		if l.Template, l.Fields = parseLogFormat(r.text(format, "")); l.Fields == nil {
			r.discard(format, "not a log format; write one such as %s, with fields among: %s %s", defaultLogFormat, logTexts, logNumbers)
		}
	}
	if l.Fields == nil && (l.JSON || l.DateFormat != nil) {
		l.Template, l.Fields = parseLogFormat(defaultLogFormat)
	}
	return l
}

func (r *reader) within(n *node, fallback, least, most int) int {
	value := r.integer(n, fallback)
	if value < least || value > most {
		r.fail(n, "%d is out of range; write a number from %d to %d", value, least, most)
	}
	return value
}

// fileMode refuses a mode that the owner could not write, as 644 without its zero is.
func (r *reader) fileMode(n *node) fs.FileMode {
	mode := r.integer(n, 0)
	if n != nil && (mode&^0o777 != 0 || mode&0o200 == 0) {
		r.fail(n, "%s is not a mode that lets the owner write; give it in octal with a leading zero, such as 0640", n.text)
	}
	return fs.FileMode(mode)
}

var logLevels = map[string]string{
	"TRACE": "TRACE", "NOTSET": "DEBUG", "DEBUG": "DEBUG", "10": "DEBUG", "INFO": "INFO", "20": "INFO",
	"WARN": "WARN", "WARNING": "WARN", "30": "WARN", "ERROR": "ERROR", "40": "ERROR", "CRITICAL": "ERROR", "FATAL": "ERROR", "50": "ERROR",
}

func (r *reader) logLevel(n *node) string {
	level := logLevels[strings.ToUpper(strings.TrimSpace(r.text(n, "INFO")))]
	if level == "" {
		r.fail(n, "%q is not a log level; use DEBUG, INFO, WARNING or ERROR", n.text)
	}
	return level
}

// logFields reads a list of names and {name: alias} maps.
func (r *reader) logFields(n *node) (fields []LogField) {
	add := func(at *node, name, key string) {
		if listed(logTexts+" "+logNumbers, name) {
			fields = append(fields, LogField{Name: name, Key: cmp.Or(key, name)})
		} else {
			r.discard(at, "%q is not one of: %s %s", name, logTexts, logNumbers)
		}
	}
	for _, item := range n.items {
		if item.fields == nil && !item.null() {
			add(item, r.text(item, ""), "")
		}
		for _, name := range item.allKeys() {
			add(item, name, r.text(item.get(name), ""))
		}
	}
	return fields
}

var logDirective = lazy.Regexp(`%(?:%|\((\w+)\)([-+ 0]*\d{0,3}(?:\.\d{1,3})?)([srdif]))?`)

// parseLogFormat translates a format of Python's. It returns no fields for one that is wrong.
func parseLogFormat(format string) (template string, fields []LogField) {
	valid := true
	template = logDirective().ReplaceAllStringFunc(format, func(directive string) string {
		if directive == "%%" {
			return directive
		}
		match := logDirective().FindStringSubmatch(directive)
		name, verb := match[1], strings.NewReplacer("r", "s", "i", "d").Replace(match[3])
		valid = valid && (listed(logNumbers, name) || listed(logTexts, name) && verb == "s")
		fields = append(fields, LogField{Name: name, Key: name})
		return "%" + match[2] + verb
	})
	if !valid {
		return "", nil
	}
	return template, fields
}
