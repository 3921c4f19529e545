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
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/rs/zerolog"
	"github.com/urfave/cli/v3"
	"golang.org/x/net/netutil"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
)

const (
	maxConnections = 8192
	// The first is inside the 30 s that supervisors usually give. Only a send that hangs takes longer.
	drainTime, closeTime = 25 * time.Second, 3 * time.Second
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name:      "serve",
		Usage:     "put the rotating client, and an outbox, behind a local URL",
		ArgsUsage: "[URL | FILE | -]...",
		Description: "Each chain is at /NAME, and an only one also at /. SIGHUP reloads the files,\n" +
			"and SIGTERM drains. RPCPROBE_TOKEN is the token that callers must show, as\n" +
			"any address but loopback needs. RPCPROBE_REDIS_URL joins a fleet. A file\n" +
			"with an outbox adds the payments API at /v1/, and always needs the token.",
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

// server is one run of rpcprobe serve.
type server struct {
	cmd     *cli.Command
	cfg     gateway.Config
	gateway *gateway.Gateway
	// families remembers what each chain was found to be, for a reload at which no endpoint answers.
	families map[string]provider.Family
	// conn and payments are nil unless the file has an outbox.
	conn     *ledgerconn.Conn
	payments *payments.Service
}

func serveAction(ctx context.Context, cmd *cli.Command) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	cfg, err := gatewayConfig(cmd)
	if err != nil {
		return err
	}
	s := &server{cmd: cmd, cfg: cfg, gateway: gateway.New(cfg), families: map[string]provider.Family{}}
	chains, err := s.readChains(ctx)
	if err != nil {
		return err
	}
	// Before the outbox is opened, so that a server which cannot start sends nothing.
	listener, err := net.Listen("tcp", cmd.String("listen"))
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	defer s.close()
	if err := s.openOutbox(ctx, chains); err != nil {
		return err
	}
	if err := s.gateway.Load(ctx, chains); err != nil {
		return asFlags(err)
	}
	return s.serve(ctx, listener, hangups)
}

// readChains reads the sources, and finds out the family of each chain.
func (s *server) readChains(ctx context.Context) ([]input.Chain, error) {
	chains, err := chainsOf(s.cmd, s.cmd.Args().Slice())
	if err != nil {
		return nil, err
	}
	eachList(chains, func(i int, list *probe.List) {
		chains[i].Family = cmp.Or(list.Family(ctx, 2*time.Second), s.families[chains[i].Name])
	})
	for i, c := range chains {
		if c.Family == "" {
			s.cfg.Log.Warn().Str("chain", c.Name).Msg("no endpoint answers, so it is taken to be an Ethereum one: --family says otherwise")
		}
		chains[i].Family, s.families[c.Name] = cmp.Or(c.Family, provider.Ethereum), c.Family
	}
	return chains, nil
}

// outboxConfig returns nil unless the chains came from a file that has an outbox.
func outboxConfig(chains []input.Chain) (*payments.Config, error) {
	file := chains[0].File
	if file == nil {
		return nil, nil
	}
	cfg, err := payments.ParseConfig(file.Data, file.Dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Origin, err)
	}
	return cfg, nil
}

// openOutbox starts the file's outbox, if it has one, on the Ethereum chains.
func (s *server) openOutbox(ctx context.Context, chains []input.Chain) error {
	cfg, err := outboxConfig(chains)
	if cfg == nil {
		return err
	}
	if strings.TrimSpace(s.cfg.Token) == "" {
		return errors.New("an outbox holds keys, so it needs a token, on loopback too: set RPCPROBE_TOKEN")
	}
	connConfig := chains[0].File.Config
	connConfig.Chains = map[string]ledgerconn.ChainConfig{}
	for _, c := range chains {
		if c.Family == provider.Ethereum {
			connConfig.Chains[c.Name] = s.gateway.Instrument(c)
		}
	}
	if len(connConfig.Chains) == 0 {
		return errors.New("an outbox needs a chain of the ethereum family")
	}
	s.conn, err = ledgerconn.Open(ctx, connConfig)
	if err != nil {
		return asFlags(err)
	}
	s.payments, err = payments.Open(ctx, cfg, s.conn, s.cfg.Log)
	if err != nil { // not exitUsage, after which a supervisor would not try again
		complain(err)
		return exit(probe.StatusUnusable)
	}
	s.gateway.Mount(s.payments, s.conn)
	return nil
}

func (s *server) serve(ctx context.Context, listener net.Listener, hangups <-chan os.Signal) error {
	web := &http.Server{Handler: s.gateway, ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10, ErrorLog: log.New(s.cfg.Log, "", 0)}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(netutil.LimitListener(listener, maxConnections)) }()
	for _, name := range s.gateway.Names() {
		fmt.Printf("serving a chain of the %s family at http://%s/%s\n", cmp.Or(s.families[name], provider.Ethereum), listener.Addr(), url.PathEscape(name))
	}
	if s.payments != nil {
		web.RegisterOnShutdown(s.payments.Drain)
		fmt.Printf("serving the outbox at http://%s%soutbox\n", listener.Addr(), payments.Prefix)
	}
	for {
		select {
		case err := <-failed:
			return err
		case <-hangups:
			s.reload(ctx)
		case <-ctx.Done():
			s.cfg.Log.Info().Msg("draining")
			draining, cancel := context.WithTimeout(context.Background(), drainTime)
			if web.Shutdown(draining) != nil {
				_ = web.Close()
			}
			cancel()
			return nil
		}
	}
}

func (s *server) reload(ctx context.Context) {
	if slices.Contains(s.cmd.Args().Slice(), "-") {
		s.cfg.Log.Error().Msg("not reloaded: standard input cannot be read again")
		return
	}
	chains, err := s.readChains(ctx)
	if err == nil {
		err = asFlags(s.gateway.Load(ctx, chains))
	}
	if err != nil {
		s.cfg.Log.Error().Err(err).Msg("not reloaded: the old configuration stays")
		return
	}
	s.cfg.Log.Info().Strs("chains", s.gateway.Names()).Msg("reloaded")
	if s.payments != nil {
		s.cfg.Log.Warn().Msg("the outbox's own settings, such as its accounts and limits, change only at a restart")
	}
}

func (s *server) close() {
	closing, cancel := context.WithTimeout(context.Background(), closeTime)
	defer cancel()
	if s.payments != nil {
		if err := s.payments.Close(closing); err != nil {
			s.cfg.Log.Error().Err(err).Msg("the outbox did not close cleanly")
		}
	}
	s.gateway.Close()
	if s.conn != nil {
		_ = s.conn.Close(closing) // the process is about to end
	}
}
