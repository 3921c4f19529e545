package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/provider"
)

func txCommand() *cli.Command {
	return &cli.Command{
		Name:        "tx",
		Usage:       "show what each endpoint knows of a transaction",
		ArgsUsage:   "HASH [URL | FILE | -]...",
		Description: "Exit codes: 0 an endpoint has it, 1 none that answered has, 2 none answered.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "from", Usage: "its sender's `ADDRESS`, for when no endpoint has it"},
			&cli.Uint64Flag{Name: "nonce", Usage: "its `NONCE`, beside --from", HideDefault: true},
		},
		Action: txAction,
	}
}

func originOf(cmd *cli.Command) (*probe.Origin, error) {
	switch from := cmd.String("from"); {
	case !cmd.IsSet("from") && !cmd.IsSet("nonce"):
		return nil, nil
	case !common.IsHexAddress(from) || !cmd.IsSet("nonce"):
		return nil, errors.New("--from takes an address of 40 hexadecimal digits, and goes together with --nonce")
	default:
		return &probe.Origin{From: common.HexToAddress(from), Nonce: cmd.Uint64("nonce")}, nil
	}
}

func txAction(ctx context.Context, cmd *cli.Command) error {
	args := cmd.Args().Slice()
	at := slices.IndexFunc(args, func(arg string) bool { _, ok := input.ID(arg); return ok })
	if at < 0 {
		return errors.New("tx needs a HASH: 64 hexadecimal digits, with or without 0x, or a Solana signature")
	}
	hash, _ := input.ID(args[at])
	chains, err := chainsOf(cmd, slices.Delete(args, at, at+1))
	if err != nil {
		return err
	}
	origin, err := originOf(cmd)
	if err != nil {
		return err
	}
	if origin != nil && len(chains) > 1 {
		return errors.New("--nonce needs one chain: pick it with --chain")
	}
	byChain := make([][]probe.Sighting, len(chains))
	eachList(chains, func(i int, list *probe.List) { byChain[i] = list.Sight(ctx, hash, origin, cmd.Duration("timeout")) })
	if ctx.Err() != nil {
		return ctx.Err()
	}

	sightings := slices.Concat(byChain...)
	outcome, status := provider.Unknown, probe.StatusUnusable
	if slices.ContainsFunc(sightings, probe.Sighting.Found) {
		outcome, status = provider.Accepted, probe.StatusHealthy
	} else if slices.ContainsFunc(sightings, func(s probe.Sighting) bool { return s.State == probe.TxNotFound }) {
		status = probe.StatusDegraded
	}
	if cmd.Bool("json") {
		err = printJSON(struct {
			Hash      string           `json:"hash"`
			Outcome   provider.Outcome `json:"outcome"`
			Endpoints []probe.Sighting `json:"endpoints"`
		}{hash, outcome, sightings})
	} else {
		_, err = fmt.Fprint(screen(), width().Sightings(sightings, probe.Advice(sightings)))
	}
	return cmp.Or[error](err, exit(status))
}
