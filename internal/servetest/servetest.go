// Package servetest runs rpcprobe serve with an outbox as a process, for tests and benchmarks.
package servetest

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ecdsa"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ethereum/go-ethereum/crypto"
)

// Token is that of every server.
const Token = "test-token"

// WriteConfig writes a file for one chain, named dev, into a folder, and returns its path.
func WriteConfig(dir, urls, store string, keys ...*ecdsa.PrivateKey) (string, error) {
	config := fmt.Appendf(nil, "chains:\n  dev:\n    urls: %q\noutbox:\n  store: %q\n  resend: same_bytes\n  raise_after: 3m\n  accounts:\n", urls, store)
	for _, key := range keys {
		config = fmt.Appendf(config, "    - key: %x\n", crypto.FromECDSA(key))
	}
	path := filepath.Join(dir, "agent.yaml")
	return path, os.WriteFile(path, config, 0o600)
}

// Server is a running process.
type Server struct {
	*exec.Cmd
	URL string
}

// Start returns once the server listens. Its log goes to log, which may be nil.
func Start(program, config string, log io.Writer, env ...string) (*Server, error) {
	cmd := exec.Command(program, "serve", "--listen", "127.0.0.1:0", config)
	cmd.Env, cmd.Stderr = append(append(os.Environ(), "RPCPROBE_TOKEN="+Token), env...), log
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	s := &Server{Cmd: cmd, URL: regexp.MustCompile(`http://[^/]+`).FindString(line)}
	if s.URL == "" {
		return nil, fmt.Errorf("rpcprobe serve did not start: %w", cmd.Wait())
	}
	return s, nil
}

// Kill ends the process without warning.
func (s *Server) Kill() {
	_ = s.Process.Kill()
	_ = s.Wait()
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// Do makes a request such as "GET accounts". It fails unless the status is 200 or 204, and decodes the reply unless into is nil.
func (s *Server) Do(ctx context.Context, request, body string, into any) error {
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(ctx, method, s.URL+"/v1/"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Authorization", "Bearer "+Token)
	response, err := client.Do(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNoContent {
		err = fmt.Errorf("%s gave status %d: %s", request, response.StatusCode, bytes.TrimSpace(reply))
	}
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(reply, into)
}
