package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/rs/zerolog"
	"github.com/urfave/cli/v3"
	"golang.org/x/net/netutil"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	maxConnections = 8192
	// drainTime is inside the 30 s that supervisors usually give.
	drainTime = 25 * time.Second
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:      "serve",
		Usage:     "put the rotating client behind a local JSON-RPC URL",
		ArgsUsage: "[URL | FILE | -]...",
		Description: "Each chain is at /NAME, and an only one also at /. SIGHUP reloads the files,\n" +
			"and SIGTERM drains. RPCPROBE_TOKEN is the token that callers must show, as\n" +
			"any address but loopback needs. RPCPROBE_REDIS_URL joins a fleet.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Usage: "the `ADDR`ess", Value: "127.0.0.1:8545"},
			&cli.StringSliceFlag{Name: "allow", Usage: "pass on a `METHOD` that uses a node's keys or administers it"},
		},
		Action: serveAction,
	}
}

func gatewayConfig(cmd *cli.Command) (gateway.Config, error) {
	cfg := gateway.Config{Token: os.Getenv("RPCPROBE_TOKEN"), Allowed: cmd.StringSlice("allow")}
	var out io.Writer = zerolog.ConsoleWriter{Out: os.Stderr, NoColor: !isTerminal(os.Stderr) || os.Getenv("NO_COLOR") != "", TimeFormat: time.DateTime}
	if cmd.Bool("json") {
		out = os.Stderr
	}
	cfg.Log = zerolog.New(out).Level(zerolog.InfoLevel).With().Timestamp().Logger()
	if cmd.IsSet("timeout") {
		cfg.Timeout = cmd.Duration("timeout")
	}
	if _, _, err := net.SplitHostPort(cmd.String("listen")); err != nil {
		return cfg, errors.New("--listen takes a host and a port, such as 127.0.0.1:8545")
	} else if cfg.Token == "" && !gateway.Loopback(cmd.String("listen")) {
		return cfg, errors.New("an address that is not loopback needs a token: set RPCPROBE_TOKEN")
	}
	if address := os.Getenv("RPCPROBE_REDIS_URL"); address != "" {
		options, err := redis.ParseURL(address)
		if err != nil { // whose text can quote the password
			return cfg, errors.New("RPCPROBE_REDIS_URL is not a redis:// or rediss:// URL")
		}
		logging.Disable()
		options.ContextTimeoutEnabled = true
		cfg.Fleet = redis.NewClient(options)
	}
	return cfg, nil
}

func serveAction(ctx context.Context, cmd *cli.Command) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	cfg, err := gatewayConfig(cmd)
	if err != nil {
		return err
	}
	g, families := gateway.New(cfg), map[string]provider.Family{}
	load := func() error {
		chains, err := chainsOf(cmd, cmd.Args().Slice())
		if err != nil {
			return err
		}
		eachList(chains, func(i int, list *probe.List) {
			chains[i].Family = cmp.Or(list.Family(ctx, 2*time.Second), families[chains[i].Name])
		})
		for i, c := range chains {
			if c.Family == "" {
				cfg.Log.Warn().Str("chain", c.Name).Msg("no endpoint answers, so it is taken to be an Ethereum one: --family says otherwise")
			}
			chains[i].Family, families[c.Name] = cmp.Or(c.Family, provider.Ethereum), c.Family
		}
		return asFlags(g.Load(ctx, chains))
	}
	if err := load(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cmd.String("listen"))
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	server := &http.Server{Handler: g, ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10, ErrorLog: log.New(cfg.Log, "", 0)}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	for _, name := range g.Names() {
		fmt.Printf("serving a chain of the %s family at http://%s/%s\n", cmp.Or(families[name], provider.Ethereum), listener.Addr(), url.PathEscape(name))
	}

	for {
		select {
		case err := <-failed:
			return err
		case <-hangups:
			if slices.Contains(cmd.Args().Slice(), "-") {
				cfg.Log.Error().Msg("not reloaded: standard input cannot be read again")
			} else if err := load(); err != nil {
				cfg.Log.Error().Err(err).Msg("not reloaded: the old configuration stays")
			} else {
				cfg.Log.Info().Strs("chains", g.Names()).Msg("reloaded")
			}
		case <-ctx.Done():
			cfg.Log.Info().Msg("draining")
			draining, cancel := context.WithTimeout(context.Background(), drainTime)
			if server.Shutdown(draining) != nil {
				_ = server.Close()
			}
			cancel()
			g.Close()
			return nil
		}
	}
}
