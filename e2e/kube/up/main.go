//go:build kubernetes

// Command up keeps the tests' Kubernetes running, to try the chart by hand.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/kballard/go-shellquote"

	"github.com/pgbaton/pgbaton/e2e/kube"
)

const usage = `The cluster is up. In another shell:

  export PATH=%[1]s/bin:$PATH
  helm install demo charts/pgbaton -f e2e/kube/values.yaml --wait
  kubectl get pods
  on-node COMMAND    # runs where the addresses of pods and Services can be reached

  kill -HUP %[2]d    # rebuilds pgbaton's image from the checkout
  kill %[2]d         # removes the cluster, as Ctrl-C does

Logs are in %[1]s/log, and those of all containers, past and present, in kept/ there.
`

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	cluster, err := kube.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := writeWrappers(ctx, cluster); err != nil {
		return err
	}
	fmt.Printf(usage, cluster.Dir, os.Getpid())
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-reload:
			if err := cluster.LoadImage(ctx); err != nil {
				fmt.Fprintln(os.Stderr, err)
			} else {
				fmt.Println("The image is rebuilt. Delete a pod to have it use the new one.")
			}
		}
	}
}

func writeWrappers(ctx context.Context, cluster *kube.Cluster) error {
	dir := filepath.Join(cluster.Dir, "bin")
	err := os.Mkdir(dir, 0o755)
	for name, args := range map[string][]string{"kubectl": {"kubectl"}, "helm": {"helm"}, "on-node": nil} {
		cmd := cluster.Command(ctx, args...)
		script := fmt.Sprintf("#!/bin/sh\nexec env %s %s \"$@\"\n", shellquote.Join(cmd.Env...), shellquote.Join(cmd.Args...))
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755))
	}
	return err
}
