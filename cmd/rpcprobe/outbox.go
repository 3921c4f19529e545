package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/render"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// shownOfEach bounds the entries of one state in the table. One that is stuck is always shown.
const shownOfEach = 20

func outboxCommand() *cli.Command {
	return &cli.Command{
		Name:        "outbox",
		Usage:       "list an outbox's entries, and explain any that is stuck",
		ArgsUsage:   "FILE",
		Description: "It changes nothing, and needs no network.\nExit codes: 0 none is stuck, 1 some are, 2 the file cannot be read.",
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "all", Usage: "list every entry, as --json does"}},
		Action:      outboxAction,
	}
}

func outboxAction(_ context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return errors.New("outbox needs one FILE")
	}
	report := render.Outbox{Entries: []render.Entry{}, States: map[outbox.State]int{}}
	for e, err := range outbox.Read(cmd.Args().First()) {
		if errors.Is(err, outbox.ErrLocked) {
			err = errors.New("a running agent holds this file: ask it for its outbox's Status, or stop it first")
		}
		if err != nil {
			complain(err)
			return exit(probe.StatusUnusable)
		}
		entry := render.EntryOf(e)
		report.States[e.State]++
		if entry.Stuck {
			report.Stuck++
		}
		if entry.Stuck || report.States[e.State] <= shownOfEach || cmd.Bool("all") || cmd.Bool("json") {
			report.Entries = append(report.Entries, entry)
		}
	}
	var err error
	if cmd.Bool("json") {
		err = printJSON(report)
	} else {
		_, err = fmt.Fprint(screen(), width().Outbox(report))
	}
	return cmp.Or[error](err, exit(min(report.Stuck, int(probe.StatusDegraded))))
}
