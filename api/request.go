package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// An Error is an answer other than success.
type Error struct {
	Code int
	Text string
}

func (e *Error) Error() string { return fmt.Sprintf("%s (HTTP %d)", e.Text, e.Code) }

func failure(code int, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// A reply is an answer of success.
type reply struct {
	code int
	text string
	json []byte
}

func done(format string, args ...any) reply {
	return reply{code: http.StatusOK, text: fmt.Sprintf(format, args...)}
}

func accepted(text string) reply { return reply{code: http.StatusAccepted, text: text} }

// A change carries out a request that has been admitted. An error other than an *Error is a 503.
type change func(w http.ResponseWriter, r *http.Request) (reply, error)

func (c change) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The client's time to read starts once there is an answer.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	answer, err := c(w, r)
	_ = control.SetWriteDeadline(time.Now().Add(clientPatience))
	switch {
	case err != nil:
		writeError(w, err)
	case answer.json != nil:
		writeJSON(w, answer.code, answer.json)
	default:
		writeText(w, answer.code, answer.text)
	}
}

// readBody returns a JSON object that has a field. If optional, it returns {} for none.
func readBody(w http.ResponseWriter, r *http.Request, limit int64, optional bool) ([]byte, error) {
	tooLarge := failure(http.StatusRequestEntityTooLarge, "The body must be at most %d bytes", limit)
	switch {
	case r.ContentLength > limit:
		return nil, tooLarge
	case r.ContentLength == 0 && r.Header.Get("Content-Length") == "" && !optional:
		return nil, failure(http.StatusLengthRequired, "The request needs a JSON body and a Content-Length")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge
	} else if err != nil {
		return nil, failure(http.StatusBadRequest, "The body did not arrive whole: %v", err)
	}
	spareConnection(r)
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))); len(body) == 0 {
		body = []byte("{}")
	}
	var fields map[string]json.RawMessage
	switch err := json.Unmarshal(body, &fields); {
	case body[0] != '{':
		return nil, failure(http.StatusBadRequest, "The body must be a JSON object")
	case err != nil:
		return nil, failure(http.StatusBadRequest, "The body must be a JSON object: %v", err)
	case len(fields) == 0 && !optional:
		return nil, failure(http.StatusBadRequest, "The body must be a JSON object that is not empty")
	}
	return body, nil
}

func readRequest[T any](w http.ResponseWriter, r *http.Request, optional bool) (request T, err error) {
	body, err := readBody(w, r, maxRequestBytes, optional)
	if err != nil {
		return request, err
	}
	return request, fieldError(json.Unmarshal(body, &request))
}

func fieldError(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return failure(http.StatusBadRequest, "%s must be a %s, not a %s", wrong.Field, wrong.Type.Kind(), wrong.Value)
	} else if err != nil {
		return failure(http.StatusBadRequest, "Bad request: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// scheduleFormat is how Patroni writes a time to come.
const scheduleFormat = "2006-01-02T15:04:05.999999-07:00"

// parseSchedule reads a future time in ISO 8601.
func parseSchedule(text string, now time.Time) (time.Time, error) {
	const example = "write one such as 2030-01-31T02:00:00+01:00"
	plain := strings.ReplaceAll(strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1), " ", "")
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02T15", "20060102T150405", "20060102T1504", "2006-01-02"} {
		if _, err := time.Parse(layout, plain); err == nil {
			return time.Time{}, failure(http.StatusBadRequest, "Timezone information is mandatory for a schedule; "+example)
		}
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", "UTC"} {
			switch at, err := time.Parse(layout+zone, plain); {
			case err != nil:
			case at.Before(now):
				return time.Time{}, failure(http.StatusUnprocessableEntity, "Cannot schedule in the past; it is now %s", now.Format(time.RFC3339))
			default:
				return at, nil
			}
		}
	}
	return time.Time{}, failure(http.StatusUnprocessableEntity, "Unable to parse the scheduled time %q; "+example, text)
}

func writeError(w http.ResponseWriter, err error) {
	answer, ok := errors.AsType[*Error](err)
	if !ok {
		answer = &Error{Code: http.StatusServiceUnavailable, Text: err.Error()}
	}
	if answer.Code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="pgbaton"`)
	}
	writeText(w, answer.Code, answer.Text)
}

func writeText(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, text)
}

func writeJSON(w http.ResponseWriter, code int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(body)
}

func writeDocument(w http.ResponseWriter, document any) {
	body, err := json.Marshal(document)
	if err != nil {
		writeText(w, http.StatusInternalServerError, err.Error())
		return
	}
	writeJSON(w, http.StatusOK, body)
}
