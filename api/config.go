package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/config"
)

// configTries allows for a snapshot that has yet to show a change made through another member.
const configTries = 10

func (s *server) serveConfig(w http.ResponseWriter, r *http.Request) {
	snapshot := s.node.Snapshot()
	stored := snapshot.Stored.Config
	if snapshot.View == nil || !json.Valid(stored) {
		writeText(w, http.StatusBadGateway, "This member has read no configuration from etcd")
		return
	}
	w.Header().Set("ETag", entityTag(snapshot.View.Version.Config))
	if masked, changed := maskSecrets(stored); changed && s.admitOperator(r) != nil {
		stored = masked
	}
	writeJSON(w, http.StatusOK, stored)
}

func entityTag(revision int64) string { return `"` + strconv.FormatInt(revision, 10) + `"` }

func parseEntityTag(tag string) (int64, error) {
	return strconv.ParseInt(strings.Trim(tag, `"`), 10, 64)
}

func (s *server) putConfig(w http.ResponseWriter, r *http.Request) (reply, error) {
	return s.changeConfig(w, r, http.StatusBadGateway, func(_, body []byte) ([]byte, error) { return body, nil })
}

func (s *server) patchConfig(w http.ResponseWriter, r *http.Request) (reply, error) {
	return s.changeConfig(w, r, http.StatusServiceUnavailable, func(stored, patch []byte) ([]byte, error) {
		merged, err := jsonpatch.MergePatch(stored, patch)
		if err != nil {
			return nil, failure(http.StatusServiceUnavailable, "etcd has no configuration that can be patched; PUT a whole one")
		}
		return merged, nil
	})
}

func (s *server) changeConfig(w http.ResponseWriter, r *http.Request, etcdFailed int, edit func(stored, body []byte) ([]byte, error)) (reply, error) {
	body, err := readBody(w, r, maxConfigBytes, false)
	if err != nil {
		return reply{}, err
	}
	if bytes.Contains(body, []byte(mask)) {
		return reply{}, failure(http.StatusBadRequest, "The configuration has %q in place of a value, and was not stored; "+
			"read it with a credential, or PATCH only what changes", mask)
	}
	condition := r.Header.Get("If-Match")
	expected, err := parseEntityTag(condition)
	if condition != "" && err != nil {
		return reply{}, failure(http.StatusBadRequest, "If-Match must be the revision that GET /config gave as its ETag")
	}
	for range configTries {
		snapshot := s.node.Snapshot()
		if snapshot.View == nil {
			return reply{}, errNoView
		}
		// An edit is made and checked against the value at the very revision that it replaces.
		revision := snapshot.View.Version.Config
		if condition == "" || expected == revision {
			text, err := edit(snapshot.Stored.Config, body)
			if err != nil {
				return reply{}, err
			}
			switch err := s.storeConfig(r.Context(), text, revision); {
			case err == nil:
				s.log.Info("the dynamic configuration was changed", "client", r.RemoteAddr)
				return reply{code: http.StatusOK, json: text}, nil
			case errors.Is(err, config.ErrInvalid):
				return reply{}, failure(http.StatusBadRequest, "%v", err)
			case !errors.Is(err, dcs.ErrChanged):
				return reply{}, failure(etcdFailed, "The configuration may not have been stored: %v", err)
			}
		}
		if condition != "" && expected <= revision || !clock.Sleep(r.Context(), lookInterval) {
			break
		}
	}
	return reply{}, failure(http.StatusConflict, "The configuration has changed meanwhile, and this one was not stored; read it again")
}

func (s *server) storeConfig(ctx context.Context, text []byte, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, 2*etcdPatience) // PostgreSQL is asked to check it first
	defer cancel()
	return s.node.PutConfig(ctx, text, revision)
}
