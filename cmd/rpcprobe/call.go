package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/rpc"
	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/render"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func callCommand() *cli.Command {
	return &cli.Command{
		Name:      "call",
		Usage:     "make one call through the rotating client",
		ArgsUsage: "METHOD [PARAM]... [URL | YAML | -]...",
		Description: "A decimal number becomes a hexadecimal quantity, JSON stays as it is, and any\n" +
			"other word is a string. A lone JSON array is the whole list of parameters.\n" +
			"Give a list file with --file. Unless --timeout is given, a call has 30s.\n" +
			"Exit codes: 0 a result, 1 the node's error, 2 no answer or an unknown outcome.",
		Flags:  []cli.Flag{&cli.BoolFlag{Name: "verbose", Aliases: []string{"v"}, Usage: "show each attempt and the budget"}},
		Action: callAction,
	}
}

func callAction(ctx context.Context, cmd *cli.Command) error {
	isSource := func(arg string) bool { return input.IsSource(arg) || input.IsFile(arg) }
	words := slices.DeleteFunc(cmd.Args().Slice(), isSource)
	sources := slices.DeleteFunc(cmd.Args().Slice(), func(arg string) bool { return !isSource(arg) })
	if len(words) == 0 || strings.ContainsAny(words[0], "/. ") {
		return errors.New("call needs a METHOD first, such as eth_blockNumber; give a file of URLs with --file")
	}
	chains, err := chainsOf(cmd, sources)
	if err != nil {
		return err
	} else if len(chains) > 1 {
		return errors.New("the file has several chains: pick one with --chain")
	}
	list := probe.Open(chains[0])
	defer list.Close()
	var family provider.Family
	if d := dialect.Of(words[0]); d != nil && chains[0].Family == "" {
		family = provider.Family(d.Name)
	} else {
		family = cmp.Or(list.Family(ctx, time.Second), provider.Ethereum)
	}
	params, err := input.Params(words[1:], family)
	if err != nil {
		return err
	}
	if cmd.IsSet("timeout") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmd.Duration("timeout"))
		defer cancel()
	}
	cfg := chains[0].Config
	if cmd.Bool("verbose") {
		cfg.Options = append(cfg.Options, provider.WithHook(showEvent))
	}
	client, err := cfg.DialRPC(ctx, family)
	if err != nil {
		complain(asFlags(err))
		return exit(probe.StatusUnusable)
	}
	defer client.Close()

	var result json.RawMessage
	redact := list.Redact
	if err := client.CallContext(ctx, &result, words[0], params...); err != nil {
		if dialect.Of(words[0]) == nil && !client.IsRead(words[0]) {
			complain(errors.New("the method is not a known read, so it was treated as a write"))
		}
		return callFailed(err, redact)
	}
	_, err = fmt.Println(render.Result(result, redact))
	return err
}

func callFailed(err error, redact func(string) string) error {
	if _, bare := err.(rpc.DataError); bare && provider.ClassOf(err) == rotation.Answer { //nolint:errorlint // a wrapped one says whose it is
		err = fmt.Errorf("the node says: %w", err)
	}
	complain(err)
	if node, ok := errors.AsType[rpc.DataError](err); ok && node.ErrorData() != nil {
		data, _ := json.Marshal(node.ErrorData())
		fmt.Fprintln(os.Stderr, "data:", render.Result(data, redact))
	}
	class := provider.ClassOf(err)
	answered := class == rotation.Answer || class == rotation.Unrecognized || class == rotation.Unsupported
	if write, ok := errors.AsType[*provider.WriteError](err); ok {
		fmt.Fprintln(os.Stderr, "outcome:", write.Outcome)
		answered = write.Outcome == provider.Rejected
	}
	if answered {
		return exit(probe.StatusDegraded)
	}
	return exit(probe.StatusUnusable)
}

func showEvent(_ context.Context, e rotation.Event) {
	var line string
	switch e.Type {
	case rotation.Attempted:
		line = fmt.Sprintf("attempt %d of %d: %s %s in %s", e.Attempt, e.Budget, e.Endpoint, e.Class, render.Duration(e.Took))
		if e.Hedge {
			line += ", as a hedge"
		}
	case rotation.StateChanged:
		line = fmt.Sprintf("%s is now %s", e.Endpoint, e.State)
	case rotation.OutageBegan:
		line = fmt.Sprint("every endpoint is down: ", e.Outage)
	default:
		return
	}
	if e.Err != nil && e.Class != rotation.Canceled {
		line += ": " + e.Err.Error()
	}
	fmt.Fprintln(os.Stderr, line)
}
