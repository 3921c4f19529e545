package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:        "check",
		Usage:       "validate a file, without any network",
		ArgsUsage:   "[FILE | -]",
		Description: "It lists the endpoints that it has read, without their keys.\nExit codes: 0 valid, 1 not valid.",
		Action:      checkAction,
	}
}

type checkedFile struct {
	Chains   []checkedChain `json:"chains"`
	Accounts []string       `json:"accounts,omitempty"`
}

type checkedChain struct {
	Name      string   `json:"name"`
	Network   string   `json:"network,omitzero"`
	Endpoints []string `json:"endpoints"`
}

func checkAction(_ context.Context, cmd *cli.Command) error {
	chains, err := chainsOf(cmd, cmd.Args().Slice())
	if errors.Is(err, input.ErrNone) {
		return err
	}
	var checked []checkedChain
	for _, c := range chains {
		err = cmp.Or(err, gateway.CheckName(c.Name))
		one := checkedChain{Name: cmp.Or(c.Name, "default"), Network: c.Network()}
		for _, e := range c.Plan.Endpoints {
			one.Endpoints = append(one.Endpoints, e.Name)
		}
		checked = append(checked, one)
	}
	var accounts []string
	if err == nil {
		accounts, err = outboxAccounts(chains)
	}
	if err != nil {
		complain(asFlags(err))
		return exit(1)
	}
	if cmd.Bool("json") {
		return printJSON(checkedFile{Chains: checked, Accounts: accounts})
	}
	for _, c := range checked {
		fmt.Printf("%s: %s\n", c.Name, strings.Join(c.Endpoints, ", "))
	}
	if len(accounts) > 0 {
		fmt.Printf("the outbox's accounts: %s\n", strings.Join(accounts, ", "))
	}
	return nil
}

func outboxAccounts(chains []input.Chain) (accounts []string, err error) {
	cfg, err := outboxConfig(chains)
	if cfg == nil {
		return nil, err
	}
	for _, a := range cfg.Outbox.Accounts {
		accounts = append(accounts, a.Address.Hex())
	}
	return accounts, nil
}
