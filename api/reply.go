package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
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
