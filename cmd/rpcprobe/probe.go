package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
)

const samples = 10

// eachList runs f on every chain at once.
func eachList(chains []input.Chain, f func(i int, list *probe.List)) {
	var all sync.WaitGroup
	for i, chain := range chains {
		all.Go(func() {
			list := probe.Open(chain)
			defer list.Close()
			f(i, list)
		})
	}
	all.Wait()
}

func probeAction(ctx context.Context, cmd *cli.Command) error {
	chains, err := chainsOf(cmd, cmd.Args().Slice())
	if err != nil {
		return err
	}
	opts := probe.Options{Timeout: cmd.Duration("timeout"), Samples: samples, MinHealthy: cmd.Int("min-healthy")}
	reports, bar := make([]probe.Report, len(chains)), progress{steps: make([][2]int, len(chains))}
	eachList(chains, func(i int, list *probe.List) {
		reports[i] = list.Probe(ctx, opts)
		if cmd.Bool("deep") {
			list.Deepen(ctx, &reports[i], opts.Timeout, func(done, total int) { bar.show(i, done, total) })
		}
	})
	bar.clear()
	if ctx.Err() != nil {
		return ctx.Err()
	}

	var (
		worst probe.Status
		pages []string
	)
	for _, r := range reports {
		worst, pages = max(worst, r.Status), append(pages, width().Report(r))
	}
	if cmd.Bool("json") {
		err = printJSON(struct {
			Status probe.Status   `json:"status"`
			Chains []probe.Report `json:"chains"`
		}{worst, reports})
	} else {
		_, err = fmt.Fprint(screen(), strings.Join(pages, "\n"))
	}
	return cmp.Or[error](err, exit(worst))
}

// progress is one line on a terminal's standard error.
type progress struct {
	mu    sync.Mutex
	steps [][2]int // done and total, for each chain
	shown bool
}

func (p *progress) show(chain, done, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps[chain] = [2]int{max(done, p.steps[chain][0]), total}
	done, total = 0, 0
	for _, s := range p.steps {
		done, total = done+s[0], total+s[1]
	}
	p.shown = isTerminal(os.Stderr)
	if p.shown {
		fmt.Fprintf(os.Stderr, "\rlearning what each endpoint serves: %d of %d", done, total)
	}
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
