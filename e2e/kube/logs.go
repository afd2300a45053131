//go:build kubernetes

package kube

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// keepLogs links each container's log into log/kept, where it outlasts its pod.
func (c *Cluster) keepLogs(ctx context.Context) {
	pods := c.path("log/pods") + "/"
	for ; ctx.Err() == nil; time.Sleep(5 * pollPause) {
		logs, _ := filepath.Glob(pods + "*/*/*.log")
		for _, log := range logs {
			name := strings.ReplaceAll(strings.TrimPrefix(log, pods), "/", "_")
			_ = os.Link(log, c.path("log/kept/"+name)) // most are there already
		}
	}
}
