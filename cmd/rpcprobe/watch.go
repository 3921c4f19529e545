package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/render"
)

func watchCommand() *cli.Command {
	return &cli.Command{
		Name:      "watch",
		Usage:     "probe again and again: a live view, or a line for each change",
		ArgsUsage: "[URL | FILE | -]...",
		Flags: []cli.Flag{
			&cli.DurationFlag{Name: "interval", Usage: "the `TIME` between probes", Value: 2 * time.Second, Validator: positive[time.Duration]},
		},
		Action: watchAction,
	}
}

// round is one probe of one chain.
type round struct {
	chain  int
	report probe.Report
}

func watchAction(ctx context.Context, cmd *cli.Command) error {
	chains, err := chainsOf(cmd, cmd.Args().Slice())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	rounds := make(chan round)
	go func() {
		defer close(rounds)
		eachList(chains, func(i int, list *probe.List) {
			ticker := time.NewTicker(cmd.Duration("interval"))
			defer ticker.Stop()
			for ctx.Err() == nil {
				if r := list.Probe(ctx, probe.Options{Timeout: cmd.Duration("timeout"), Samples: 1}); ctx.Err() == nil {
					rounds <- round{i, r}
				}
				select {
				case <-ticker.C:
				case <-ctx.Done():
				}
			}
		})
	}()

	histories := make([]render.History, len(chains))
	if isTerminal(os.Stdout) && !cmd.Bool("json") {
		return showLive(ctx, histories, rounds)
	}
	for r := range rounds {
		for _, change := range histories[r.chain].Add(r.report) {
			if cmd.Bool("json") {
				err = json.NewEncoder(os.Stdout).Encode(change)
			} else {
				_, err = fmt.Fprintln(screen(), change)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func showLive(ctx context.Context, histories []render.History, rounds <-chan round) error {
	program := tea.NewProgram(&live{histories: histories, width: width()}, tea.WithContext(ctx), tea.WithoutSignalHandler())
	go func() {
		for r := range rounds {
			program.Send(r)
		}
	}()
	if _, err := program.Run(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// live is the view on a terminal.
type live struct {
	histories []render.History
	width     render.Width
}

func (*live) Init() tea.Cmd { return nil }

func (l *live) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case round:
		l.histories[msg.chain].Add(msg.report)
	case tea.WindowSizeMsg:
		l.width = render.Width(msg.Width)
	case tea.KeyPressMsg:
		if key := msg.String(); key == "q" || key == "ctrl+c" || key == "esc" {
			return l, tea.Quit
		}
	}
	return l, nil
}

func (l *live) View() tea.View {
	pages := []string{"rpcprobe watch: q quits\n"}
	for i := range l.histories {
		pages = append(pages, l.width.Watch(&l.histories[i]))
	}
	return tea.View{Content: strings.Join(pages, "\n"), AltScreen: true}
}
