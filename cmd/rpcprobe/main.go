// Command rpcprobe tells which RPC URLs to trust, and why. See docs/rpcprobe.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/charmbracelet/colorprofile"
	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/render"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Exit codes. Those below exitUsage are the values of probe.Status.
const (
	exitUsage       = 3
	exitInterrupted = 130
)

// exit ends the program with a code, and with nothing more to say.
type exit int

func (e exit) Error() string { return "exit " + strconv.Itoa(int(e)) }

const shortHelp = `rpcprobe tells which RPC URLs to trust, and why.

  rpcprobe https://a.example/KEY https://b.example   a verdict on each
  rpcprobe --deep urls.txt                           and what each serves
  rpcprobe watch agent.yaml                          a live view
  rpcprobe call eth_getBalance 0xADDRESS latest      one call, with failover
  rpcprobe tx 0xHASH                                 who knows a transaction
  rpcprobe outbox agent.db                           what is queued or stuck
  rpcprobe check agent.yaml                          whether a file is valid
  rpcprobe serve agent.yaml                          one local URL for all

URLs come from arguments, a list, .env, YAML or JSON file, standard
input (-) or RPC_URLS. For more: rpcprobe --help
`

func main() { os.Exit(run()) }

// anyURL finds URLs in the messages of the flag parser, which quotes what it was given.
var anyURL = regexp.MustCompile(`(?i)[a-z]+://[^\s"]*[^\s":,]`)

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends a read of standard input
	err := command().Run(ctx, os.Args)
	switch code, coded := errors.AsType[exit](err); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		return exitInterrupted
	case coded:
		return int(code)
	case errors.Is(err, input.ErrNone) && len(os.Args) == 1:
		fmt.Fprint(os.Stderr, shortHelp)
	default:
		complain(err)
	}
	return exitUsage
}

func complain(err error) { fmt.Fprintln(os.Stderr, "rpcprobe:", text.Clean(err.Error(), 2000)) }

// asFlags names the flag where the library's error names its option.
func asFlags(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.NewReplacer("rpcrotor: ", "", "WithChainID", "--chain-id", "WithNetwork", "--chain-id").Replace(err.Error()))
}

func usageError(_ context.Context, _ *cli.Command, err error, _ bool) error {
	return fmt.Errorf("%s (see --help)", anyURL.ReplaceAllString(err.Error(), "[a URL]"))
}

func positive[T int | time.Duration](value T) error {
	if value <= 0 {
		return errors.New("it must be positive")
	}
	return nil
}

// release is set by the linker in a packaged build.
var release string

func command() *cli.Command {
	version := cmp.Or(release, "(devel)")
	if info, ok := debug.ReadBuildInfo(); ok && release == "" && info.Main.Version != "" {
		version = info.Main.Version
	}
	cli.VersionFlag = &cli.BoolFlag{Name: "version", Usage: "print the version", HideDefault: true, Local: true} // -v is for call
	root := &cli.Command{
		Name:      "rpcprobe",
		Usage:     "tell which RPC URLs to trust, and why",
		ArgsUsage: "[URL | FILE | -]...",
		Description: "FILE is a list of URLs, a .env file, or a ledgerconn configuration.\n" +
			"The default is RPC_URLS.\n" +
			"Exit codes: 0 healthy, 1 degraded, 2 unusable, 3 wrong usage.",
		Version: version,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "file", Aliases: []string{"f"}, Usage: "read URLs from a list, .env, YAML or JSON `FILE`", TakesFile: true},
			&cli.StringFlag{Name: "chain", Usage: "use only this `NAME`d chain of the YAML file"},
			&cli.StringFlag{Name: "chain-id", Usage: "the chain's `ID` or network name", DefaultText: "the majority's"},
			&cli.StringFlag{Name: "family", Usage: "`NAME`: ethereum, solana or cometbft", DefaultText: "detected", Validator: func(name string) error {
				if dialect.Named(strings.ToLower(name)) == nil {
					return errors.New("it must be ethereum, solana or cometbft")
				}
				return nil
			}},
			&cli.DurationFlag{Name: "timeout", Usage: "the `TIME` that a probe or a read may take", Value: 5 * time.Second, DefaultText: "5s for a probe, 30s for a read", Validator: positive[time.Duration]},
			&cli.BoolFlag{Name: "json", Usage: "print JSON"},
			&cli.BoolFlag{Name: "deep", Usage: "also learn what each endpoint serves", Local: true},
			&cli.IntFlag{Name: "min-healthy", Usage: "exit 0 with `N` healthy endpoints, and 2 with fewer", HideDefault: true, Local: true, Validator: positive[int]},
		},
		Action:                probeAction,
		Commands:              []*cli.Command{watchCommand(), callCommand(), txCommand(), outboxCommand(), checkCommand(), serveCommand()},
		HideHelpCommand:       true,
		EnableShellCompletion: true,
		ExitErrHandler:        func(context.Context, *cli.Command, error) {},
	}
	root.ConfigureShellCompletionCommand = func(c *cli.Command) { c.Hidden, c.Usage = false, "print a completion script for your shell" }
	for _, c := range append([]*cli.Command{root}, root.Commands...) {
		c.OnUsageError = usageError
		c.CommandNotFound = func(_ context.Context, c *cli.Command, _ string) { _ = cli.ShowSubcommandHelp(c) } // the default quotes the argument
	}
	return root
}

func chainsOf(cmd *cli.Command, sources []string) ([]input.Chain, error) {
	if cmd.IsSet("file") {
		sources = append(sources, cmd.String("file"))
	}
	return input.Request{
		Sources: sources, Stdin: os.Stdin, Chain: cmd.String("chain"), ChainID: cmd.String("chain-id"), Family: provider.Family(strings.ToLower(cmd.String("family"))),
	}.Chains()
}

// screen is standard output, with as much colour as it wants.
func screen() io.Writer { return colorprofile.NewWriter(os.Stdout, os.Environ()) }

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func width() render.Width {
	columns, _, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		columns, _ = strconv.Atoi(os.Getenv("COLUMNS"))
	}
	return render.Width(max(columns, 0))
}

func printJSON(value any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(value)
}
