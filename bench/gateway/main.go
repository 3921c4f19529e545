// Command gateway measures what rpcprobe serve adds to a call, its memory under 1,000
// connections, and what 1,000 subscribers cost. It builds rpcprobe, so run it inside the module.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/fakenode"
)

const samples, connections, spell = 10_000, 1000, 5 * time.Second

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gateway:", err)
		os.Exit(1)
	}
}

var accounts atomic.Uint64

// call reads a balance that no other call reads, and checks it.
func call(client *http.Client, url string) (time.Duration, error) {
	account, start := accounts.Add(1), time.Now()
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"eth_getBalance","params":["%#040x","latest"]}`, account)
	resp, err := client.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && !strings.Contains(string(reply), fmt.Sprintf(`"result":"%#x%016x"`, account, 100)) {
		err = fmt.Errorf("a wrong answer: %s", reply)
	}
	return time.Since(start), err
}

func run() error {
	dir, err := os.MkdirTemp("", "gateway")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "rpcprobe")
	if said, err := exec.Command("go", "build", "-o", program, "github.com/rpcrotor/rpcrotor/cmd/rpcprobe").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	upstream := httptest.NewServer(fakenode.New())
	defer upstream.Close()
	url, stop, err := serve(program, upstream.URL+"/a", upstream.URL+"/b", upstream.URL+"/c")
	if err != nil {
		return err
	}
	defer stop()

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connections}}
	var took [2][]time.Duration
	for i := range 2 * samples {
		d, err := call(client, []string{upstream.URL, url}[i%2])
		if err != nil {
			return err
		}
		took[i%2] = append(took[i%2], d)
	}
	slices.Sort(took[0])
	slices.Sort(took[1])
	direct, through := took[0][samples/2], took[1][samples/2]
	fmt.Printf("Median: %v direct, %v through the gateway, which adds %v.\n", direct, through, through-direct)

	for round := range 4 {
		first, end := accounts.Load(), time.Now().Add(spell)
		var callers errgroup.Group
		for range connections {
			callers.Go(func() (err error) {
				for err == nil && time.Now().Before(end) {
					_, err = call(client, url)
				}
				return err
			})
		}
		if err := callers.Wait(); err != nil {
			return err
		}
		fmt.Printf("After %v of %d connections: %.0f calls a second, %.0f MiB resident, %.0f descriptors.\n", time.Duration(round+1)*spell, connections,
			float64(accounts.Load()-first)/spell.Seconds(), metric(client, url, "process_resident_memory_bytes")/(1<<20), metric(client, url, "process_open_fds"))
	}
	if through-direct >= time.Millisecond {
		return errors.New("the target of 1 ms was missed")
	}
	return compareSubscribers(program)
}

func metric(client *http.Client, url, name string) (value float64) {
	resp, err := client.Get(url + "metrics")
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		_, _ = fmt.Sscanf(lines.Text(), name+" %g", &value)
	}
	return value
}

// serve starts a gateway, and returns its URL.
func serve(program string, upstreams ...string) (url string, stop func(), err error) {
	cmd := exec.Command(program, append([]string{"serve", "--listen", "127.0.0.1:0"}, upstreams...)...)
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	_, url, ok := strings.Cut(strings.TrimSpace(line), " at ")
	if !ok {
		stop()
		return "", nil, errors.New("it did not start")
	}
	return url, stop, nil
}
