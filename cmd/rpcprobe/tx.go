package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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
		Action:      txAction,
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
	byChain := make([][]probe.Sighting, len(chains))
	eachList(chains, func(i int, list *probe.List) { byChain[i] = list.Sight(ctx, hash, cmd.Duration("timeout")) })
	if ctx.Err() != nil {
		return ctx.Err()
	}

	sightings := slices.Concat(byChain...)
	outcome, status, conclusion := provider.Unknown, probe.StatusUnusable, "Unknown: no endpoint answered."
	if slices.ContainsFunc(sightings, probe.Sighting.Found) {
		outcome, status, conclusion = provider.Accepted, probe.StatusHealthy, "Accepted: a node has it. Do not sign it again."
		if slices.ContainsFunc(sightings, func(s probe.Sighting) bool { return s.State == probe.TxReverted }) {
			conclusion = "Reverted: it was mined and failed, so it did nothing but use its nonce and gas."
		}
	} else if slices.ContainsFunc(sightings, func(s probe.Sighting) bool { return s.State == probe.TxNotFound }) {
		status = probe.StatusDegraded
		conclusion = "Unknown: no endpoint that answered has it, yet it can be mined until its nonce is used. " +
			"Send the same bytes again, or replace it with the same nonce."
	}
	if cmd.Bool("json") {
		err = printJSON(struct {
			Hash      string           `json:"hash"`
			Outcome   provider.Outcome `json:"outcome"`
			Endpoints []probe.Sighting `json:"endpoints"`
		}{hash, outcome, sightings})
	} else {
		_, err = fmt.Fprint(screen(), width().Sightings(sightings, conclusion))
	}
	return cmp.Or[error](err, exit(status))
}
