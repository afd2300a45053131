package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
)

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
