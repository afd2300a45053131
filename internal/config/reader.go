package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/lazy"
)

// A reader turns nodes into typed values. It notes each error and carries on,
// so that the code for a section reads as a list of its keys.
type reader struct {
	errs []error
	// faulty are the values that have an error; a second would only follow from the first.
	faulty   []*node
	warnings []string
	// mistakes are the warnings that would be errors, were the value not in use already.
	mistakes []string
	// lenient makes a misspelt key a warning.
	lenient bool
	// unreadable, if set, takes the errors about files that cannot be read.
	unreadable *reader
}

const maxErrors = 20

func (r *reader) err() error { return errors.Join(r.errs...) }

func (r *reader) fail(n *node, format string, args ...any) {
	if len(r.errs) < maxErrors && (n.path == "" || !slices.Contains(r.faulty, n)) {
		r.faulty = append(r.faulty, n)
		r.errs = append(r.errs, fmt.Errorf("%s: %s", n.place(), fmt.Sprintf(format, args...)))
	}
}

func (r *reader) warn(n *node, format string, args ...any) {
	r.warnings = append(r.warnings, n.place()+": "+fmt.Sprintf(format, args...))
}

// discard warns of a value that is wrong and is done without.
func (r *reader) discard(n *node, format string, args ...any) {
	r.mistakes = append(r.mistakes, n.place()+": "+fmt.Sprintf(format, args...))
	r.warn(n, format+" (it is ignored)", args...)
}

// require returns the value at a dotted path under root.
func (r *reader) require(root *node, path, what string) *node {
	n := root.get(strings.Split(path, ".")...)
	if n == nil || n.scalar == "" {
		r.fail(root, "%s is missing; set it to %s", path, what)
		return nil
	}
	return n
}

// section returns n if it is a map.
func (r *reader) section(n *node) *node {
	if n != nil && n.fields == nil {
		r.fail(n, "must be a section; write its `key: value` lines indented below it")
		return nil
	}
	return n
}

// text returns a scalar as it was spelt, so that a password like 0123 survives.
func (r *reader) text(n *node, fallback string) string {
	if n.null() {
		return fallback
	}
	if n.scalar == nil {
		r.fail(n, "must be a single value, not a list or a section; quote it if it holds brackets or a colon")
	} else if strings.ContainsRune(n.text, 0) {
		r.fail(n, "holds a NUL character; remove it")
	}
	return n.text
}

// setting returns a scalar as PostgreSQL reads it.
func (r *reader) setting(n *node) string {
	switch value := n.scalar.(type) {
	case bool:
		if value {
			return "on"
		}
		return "off"
	case json.Number:
		return value.String()
	}
	return r.text(n, "")
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "on", "true", "yes", "1":
		return true, true
	case "off", "false", "no", "0":
		return false, true
	}
	return false, false
}

func (r *reader) boolean(n *node, fallback bool) bool {
	if n == nil {
		return fallback
	}
	value, ok := parseBool(r.text(n, ""))
	if !ok {
		r.fail(n, "%q is not a boolean; write true or false", n.text)
	}
	return value
}

var (
	quantity    = lazy.Regexp(`^\s*([-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)\s*([a-zA-Z]*)\s*$`)
	noUnits     = map[string]float64{"": 1}
	secondUnits = map[string]float64{"": 1, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
	byteUnits   = map[string]float64{"": 1, "B": 1, "kB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30, "TB": 1 << 40}
	mbUnits     = map[string]float64{"": 1, "B": 1.0 / (1 << 20), "kB": 1.0 / (1 << 10), "MB": 1, "GB": 1 << 10, "TB": 1 << 20}
)

func parseNumber(text string, units map[string]float64) (float64, bool) {
	if i, err := strconv.ParseInt(strings.TrimSpace(text), 0, 64); err == nil {
		return float64(i), true
	}
	match := quantity().FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	f, err := strconv.ParseFloat(match[1], 64)
	unit, known := units[match[2]]
	return f * unit, err == nil && known
}

func (r *reader) integer(n *node, fallback int) int {
	if n == nil {
		return fallback
	}
	f, ok := parseNumber(r.setting(n), noUnits)
	if !ok || f != math.Trunc(f) || math.Abs(f) > math.MaxInt32 {
		r.fail(n, "%q is not a whole number in range; write one such as 1", n.text)
		return fallback
	}
	return int(f)
}

const maxSeconds = 365 * 86400

// seconds reads a duration, and raises it to least as Patroni does.
func (r *reader) seconds(n *node, fallback, least time.Duration) time.Duration {
	if n == nil {
		return fallback
	}
	f, ok := parseNumber(r.setting(n), secondUnits)
	if !ok || math.Abs(f) > maxSeconds {
		r.fail(n, "%q is not a number of seconds up to a year; write one such as %g", n.text, fallback.Seconds())
		return fallback
	}
	d := time.Duration(math.Round(f * float64(time.Second)))
	if d < least {
		r.warn(n, "raised to its minimum, %g", least.Seconds())
	}
	return max(d, least)
}

// size reads a number of bytes. A negative one is zero.
func (r *reader) size(n *node, fallback uint64) uint64 {
	if n == nil {
		return fallback
	}
	size, ok := parseNumber(r.setting(n), byteUnits)
	if !ok {
		r.fail(n, "%q is not a size; write a number of bytes such as 1048576", n.text)
	}
	return uint64(min(max(size, 0), 1<<62))
}

// choice reads one of some words, in any case. The first is the default.
func (r *reader) choice(n *node, words ...string) string {
	text := r.text(n, words[0])
	at := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, strings.TrimSpace(text)) })
	if at < 0 {
		r.fail(n, "%q is not one of: %s", text, strings.TrimPrefix(strings.Join(words, ", "), ", "))
	}
	return words[max(at, 0)]
}

// file reads the file that n names.
func (r *reader) file(n *node) (content []byte, ok bool) {
	path := r.text(n, "")
	if strings.Contains(path, "\n") || strings.Contains(path, "-----BEGIN") {
		r.fail(n, "must be the path of a file, not its contents")
		return nil, false
	}
	content, err := readFile(path)
	if err != nil {
		cmp.Or(r.unreadable, r).fail(n, "%v; name a file that this user can read", err)
	}
	return content, err == nil
}

// password reads a section's password, or the line in its password_file.
func (r *reader) password(section *node) string {
	file := section.get("password_file")
	if file == nil {
		return r.text(section.get("password"), "")
	}
	if section.get("password") != nil {
		r.fail(file, "is set beside password; remove one of the two")
	}
	content, ok := r.file(file)
	password := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	if ok && (password == "" || strings.ContainsAny(password, "\r\n\x00")) {
		r.fail(file, "%s must hold the password, on one line, in UTF-8", file.text)
	}
	return password
}

// list returns nil only if n is absent.
func (r *reader) list(n *node) []string {
	if n == nil {
		return nil
	}
	if n.items == nil {
		r.fail(n, "must be a list; start each entry on its own line with `- `")
	}
	lines := []string{}
	for _, item := range n.items {
		if !item.null() {
			lines = append(lines, r.text(item, ""))
		}
	}
	return lines
}
