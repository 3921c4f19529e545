package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/render"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
)

// shownOfEach bounds the entries of one state in the table. One that is stuck is always shown.
const shownOfEach = 20

func outboxCommand() *cli.Command {
	return &cli.Command{
		Name:      "outbox",
		Usage:     "list an outbox's entries, explain any that is stuck, and act on one",
		ArgsUsage: "FILE | URL",
		Description: "FILE is a stopped outbox. URL is a running rpcprobe serve, whose token is RPCPROBE_TOKEN.\n" +
			"Exit codes: 0 none is stuck, 1 some are or an action was refused, 2 the outbox cannot be used.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "all", Usage: "list every entry, as --json does", Local: true},
			&cli.StringSliceFlag{Name: "state", Usage: "list only the entries in this `STATE`", Local: true},
		},
		Action:          listAction,
		HideHelpCommand: true,
		Commands: []*cli.Command{
			actionCommand(outbox.ActionCancel, "give up on an entry"),
			actionCommand(outbox.ActionRetry, "queue again an entry that provably was not paid"),
			actionCommand(outbox.ActionResend, "send an entry's signed bytes once more"),
			actionCommand(outbox.ActionSpeedUp, "raise an entry's fee"),
			actionCommand(outbox.ActionResolvePaid, "say that a held entry was paid"),
			actionCommand(outbox.ActionResolveUnpaid, "say that a held entry was not paid"),
			{Name: "copy", Usage: "move a file's entries into PostgreSQL, and seal the file", ArgsUsage: "FILE [DATABASE_URL]", Action: copyAction, OnUsageError: usageError},
		},
	}
}

// serverAt returns nil if the source is a file.
func serverAt(source string) (*payments.Client, error) {
	if payments.IsDatabase(source) {
		return nil, errors.New("for an outbox in a database, give the URL of any replica that serves it")
	}
	if !strings.Contains(source, "://") {
		return nil, nil
	}
	address, err := endpoint.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("the server's URL %w", err)
	}
	return &payments.Client{Server: address, Token: os.Getenv("RPCPROBE_TOKEN")}, nil
}

// outboxFailure says what went wrong, and returns the exit code.
func outboxFailure(err error) error {
	status, fromServer := errors.AsType[*payments.StatusError](err)
	if errors.Is(err, outbox.ErrLocked) {
		err = errors.New("a running agent holds this file: give the URL of its server, ask it for its outbox's Status, or stop it first")
	}
	complain(err)
	if errors.Is(err, outbox.ErrRefused) || fromServer && status.Status == http.StatusConflict {
		return exit(probe.StatusDegraded)
	}
	return exit(probe.StatusUnusable)
}

func entriesOfFile(path string, states []string) iter.Seq2[payments.Entry, error] {
	return func(yield func(payments.Entry, error) bool) {
		for e, err := range outbox.Read(path) {
			if err != nil {
				yield(payments.Entry{}, err)
				return
			}
			if e.State == outbox.InDoubt && e.Reason == "" {
				e.Reason = "its bytes may have left, and the agent stopped before it could look them up"
			}
			wanted := len(states) == 0 || slices.Contains(states, string(e.State))
			if wanted && !yield(payments.EntryOf(e), nil) {
				return
			}
		}
	}
}

func listAction(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 1 {
		return errors.New("outbox needs one FILE or URL, or an action before it (see --help)")
	}
	states := cmd.StringSlice("state")
	for _, state := range states {
		if !slices.Contains(render.States, outbox.State(state)) {
			return fmt.Errorf("--state takes any of %v", render.States)
		}
	}
	server, err := serverAt(cmd.Args().First())
	if err != nil {
		return err
	}
	entries := entriesOfFile(cmd.Args().First(), states)
	if server != nil {
		entries = server.Entries(ctx, states)
	}
	report := render.Outbox{Entries: []payments.Entry{}, States: map[outbox.State]int{}}
	for e, err := range entries {
		if err != nil {
			return outboxFailure(err)
		}
		report.States[e.State]++
		if e.Stuck {
			report.Stuck++
		}
		if e.Stuck || report.States[e.State] <= shownOfEach || cmd.Bool("all") || cmd.Bool("json") {
			report.Entries = append(report.Entries, e)
		}
	}
	if cmd.Bool("json") {
		err = printJSON(report)
	} else {
		_, err = fmt.Fprint(screen(), width().Outbox(report))
	}
	return cmp.Or[error](err, exit(min(report.Stuck, int(probe.StatusDegraded))))
}

func actionCommand(action outbox.Action, usage string) *cli.Command {
	return &cli.Command{
		Name: string(action), Usage: usage, ArgsUsage: "FILE | URL  KEY", OnUsageError: usageError,
		Action: func(ctx context.Context, cmd *cli.Command) error { return act(ctx, cmd, action) },
	}
}

func act(ctx context.Context, cmd *cli.Command, action outbox.Action) error {
	if cmd.NArg() != 2 {
		return fmt.Errorf("%s needs a FILE or a URL, and then one KEY", action)
	}
	source, key := cmd.Args().Get(0), cmd.Args().Get(1)
	server, err := serverAt(source)
	if err != nil {
		return err
	}
	var entry payments.Entry
	if server != nil {
		entry, err = server.Do(ctx, action, key)
	} else {
		entry, err = editFile(source, action, key)
	}
	if err != nil {
		return outboxFailure(err)
	}
	if cmd.Bool("json") {
		return printJSON(entry)
	}
	line := fmt.Sprintf("%s was accepted: %q is %s.", action, entry.Key, entry.State)
	if server == nil && !entry.State.Ended() {
		line += " It goes on when the outbox is next opened."
	}
	fmt.Println(text.Clean(line, 500))
	return nil
}

func editFile(path string, action outbox.Action, key string) (payments.Entry, error) {
	e, err := outbox.Edit(path, action, key)
	if err != nil {
		return payments.Entry{}, err
	}
	return payments.EntryOf(e), nil
}

func copyAction(ctx context.Context, cmd *cli.Command) error {
	path, database := cmd.Args().Get(0), cmp.Or(cmd.Args().Get(1), os.Getenv("DATABASE_URL"))
	if path == "" || cmd.NArg() > 2 || strings.Contains(path, "://") || !payments.IsDatabase(database) {
		return errors.New("copy needs a FILE, and then a URL that begins with postgres://, which may also be in DATABASE_URL")
	}
	if err := postgres.Copy(ctx, path, database); err != nil {
		return outboxFailure(err)
	}
	fmt.Println("The database has the file's entries, and the file cannot send again. Set the outbox's store to the database's URL.")
	return nil
}
