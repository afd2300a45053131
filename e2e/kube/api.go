//go:build kubernetes

package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const apiRoot = "https://10.244.0.1:6443/api/v1/namespaces/" + Namespace + "/"

func (c *Cluster) connect() error {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(c.read("cert.pem"))) {
		return errors.New("the node has no certificate")
	}
	c.token = c.read("token")
	c.api = &http.Client{Transport: &http.Transport{DialContext: c.Dial, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return nil
}

// Get decodes an object of the core API, such as pods/NAME. It is far cheaper to poll with than kubectl.
func (c *Cluster) Get(ctx context.Context, object string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, apiRoot+object, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.api.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("getting %s: %s", object, response.Status)
	}
	return json.Unmarshal(body, into)
}
