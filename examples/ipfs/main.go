// Command ipfs fetches a file by its CID through three URLs: one that serves an
// error page, and two real Kubo gateways, of which one is killed on the way.
// It needs Kubo's ipfs on the PATH, and no network.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/rotation"
	"github.com/rpcrotor/rpcrotor/rotation/failover"
)

const metadata = `{"name":"Token #1"}`

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "ipfs:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<html><title>Just a moment</title></html>") // with status 200
	}))
	defer page.Close()
	var gateways [2]kubo
	for i := range gateways {
		defer gateways[i].kill()
		if err := gateways[i].start(ctx); err != nil {
			return err
		}
	}

	transport, err := failover.New(page.URL+","+gateways[0].url+","+gateways[1].url, failover.Config{
		Check: failover.JSON,
		Hook: func(_ context.Context, e rotation.Event) {
			if e.Type == rotation.Attempted && e.Err != nil {
				fmt.Fprintf(out, "  passed over %s: %v\n", e.Endpoint, e.Err)
			}
		},
	})
	if err != nil {
		return err
	}
	defer transport.Close()
	client := &http.Client{Transport: transport}

	for _, when := range []string{"With both gateways up:", "With the first one killed:"} {
		fmt.Fprintln(out, when)
		resp, err := client.Get("http://ipfs/ipfs/" + gateways[0].cid)
		if err != nil {
			return err
		}
		file, err := io.ReadAll(resp.Body)
		if err := errors.Join(err, resp.Body.Close()); err != nil {
			return err
		}
		fmt.Fprintf(out, "  got %s\n", file)
		gateways[0].kill()
	}
	return nil
}

// kubo is a node that holds the file, and listens on loopback only.
type kubo struct {
	url, cid, repo string
	daemon         *exec.Cmd
}

func (k *kubo) start(ctx context.Context) (err error) {
	if k.repo, err = os.MkdirTemp("", "kubo"); err != nil {
		return err
	}
	ipfs := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "ipfs", args...)
		cmd.Env, cmd.Stdin = append(os.Environ(), "IPFS_PATH="+k.repo, "IPFS_TELEMETRY=off"), strings.NewReader(metadata)
		return cmd
	}
	for _, args := range [][]string{{"init", "--profile=test,autoconf-off"}, {"add", "--quieter", "--offline"}} {
		said, err := ipfs(args...).Output()
		if err != nil {
			return fmt.Errorf("ipfs %s: %w", args[0], err)
		}
		k.cid = strings.TrimSpace(string(said))
	}
	daemon := ipfs("daemon", "--offline")
	said, _ := daemon.StdoutPipe()
	if err := daemon.Start(); err != nil {
		return err
	}
	k.daemon = daemon
	for lines := bufio.NewScanner(said); lines.Scan(); {
		if port, ok := strings.CutPrefix(lines.Text(), "Gateway server listening on /ip4/127.0.0.1/tcp/"); ok {
			k.url = "http://127.0.0.1:" + port
			return nil
		}
	}
	return errors.New("the daemon did not start its gateway")
}

func (k *kubo) kill() {
	if k.daemon != nil {
		_ = k.daemon.Process.Kill()
		_ = k.daemon.Wait()
		k.daemon = nil
	}
	_ = os.RemoveAll(k.repo)
}
