package ledgerconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/internal/yamlconf"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Config describes a Conn. In YAML, each key is a field's name in snake_case.
// A zero field keeps its default.
type Config struct {
	Workers int // shared by all chains; 32, or 8 for each chain if that is more
	Queue   int // requests that may wait in each lane; 1,024
	Chains  map[string]ChainConfig
}

// ChainConfig describes one chain. Only URLs or Endpoints is required.
type ChainConfig struct {
	// URLs holds lists as provider.Dial reads them, most preferred first.
	URLs []string
	// Endpoints gives settings to some of the URLs, or adds more.
	Endpoints []provider.Endpoint
	// These are the provider's options of the same names.
	ChainID     uint64
	Network     string // for a chain that only rpcprobe or DialRPC uses
	MaxRetries  *int
	Timeouts    provider.Timeouts
	FailFast    bool
	Proofs      bool
	ReadMethods []string
	// Options holds any other, such as a logger.
	Options []provider.Option `yaml:"-"`

	// After attempt n, a request sleeps min(n × RetryTimeout, 60 s). The default is 3 s.
	RetryTimeout time.Duration
	// RetryAttempts bounds the polls for a receipt; 60.
	RetryAttempts int
	// AttemptTimeout bounds each poll; 30 s.
	AttemptTimeout time.Duration
	// ReadAttempts bounds the tries of a read that the provider gave up on; 1.
	// Each try has the whole of the provider's retry budget.
	ReadAttempts int
	// GapAfter is how long after its last send a transaction that no endpoint
	// shows counts as dropped; 30 s. Raise it for a relay that keeps them private.
	GapAfter time.Duration

	// MinTip is the least tip. The default is 1 gwei on Gnosis, 30 on Polygon, and otherwise 1 wei.
	MinTip Price
	// MaxFee is the most that a transaction may offer for a unit of gas; 5,000 gwei.
	MaxFee Price
	// Broadcast sends every transaction as Options.Broadcast does.
	Broadcast bool
	// Oracle replaces the estimate from fee history. MinTip and MaxFee still apply.
	Oracle FeeOracle `yaml:"-"`
}

const (
	maxConfigBytes = 1 << 20
	maxChains      = 256
)

// LoadConfig reads a YAML file, as ParseConfig does.
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return Config{}, err
	}
	cfg, err := ParseConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// ParseConfig reads YAML or JSON of at most 1 MiB. $NAME, ${NAME} and ${NAME:-default} in a value are
// taken from the environment. A mistake is reported with its key and line, and without its value.
func ParseConfig(data []byte) (Config, error) { return ParseChain(data, "") }

// ParseChain is ParseConfig for one chain. The others are left out, so their variables need not be set. An empty name keeps all.
func ParseChain(data []byte, name string) (Config, error) {
	if len(data) > maxConfigBytes {
		return Config{}, errors.New("the configuration is over the limit of 1 MiB")
	}
	var cfg Config
	var others []string
	source, err := yamlconf.Decode(data, &cfg, func(path string, depth int) bool {
		chain, isChain := strings.CutPrefix(path, "chains.")
		skip := isChain && depth == 2 && name != "" && chain != name
		if skip {
			others = append(others, chain)
		}
		return skip || path == "outbox" // which is for rpcprobe serve
	})
	if err != nil {
		return Config{}, err
	}
	if len(cfg.Chains) == 0 && len(others) > 0 {
		return Config{}, fmt.Errorf("there is no chain %.40q: the file has %s", name, strings.Join(slices.Sorted(slices.Values(others)), ", "))
	}
	for name, c := range cfg.Chains {
		for i, list := range c.URLs {
			if source.Quoted[fmt.Sprintf("chains.%s.urls[%d]", name, i)] {
				c.URLs[i] = endpoint.Requote(list)
			}
		}
	}
	if key, err := cfg.check(source.Lines); err != nil {
		return Config{}, fmt.Errorf("line %d: %s: %w", max(source.Lines[key], 1), key, err)
	}
	return cfg, nil
}

// check returns the first mistake, and its key. Written holds the keys that a file gave.
func (c Config) check(written yamlconf.Lines) (key string, err error) {
	if len(c.Chains) == 0 || len(c.Chains) > maxChains {
		return "chains", fmt.Errorf("must hold between 1 and %d chains", maxChains)
	}
	if key := firstUnsound(written, "", []setting{{"workers", int64(c.Workers)}, {"queue", int64(c.Queue)}}); key != "" {
		return key, errNotPositive
	}
	for _, name := range slices.Sorted(maps.Keys(c.Chains)) {
		if name == "" || text.Clean(name, 40) != name {
			return "chains", errors.New("a name must be printable, and of 1 to 40 characters")
		}
		if key, err := c.Chains[name].check(written, "chains."+name); err != nil {
			return key, err
		}
	}
	return "", nil
}

var errNotPositive = errors.New("must be positive; leave it out for the default")

type setting struct {
	key   string
	value int64
}

// firstUnsound finds a negative setting, or a zero that a file spelt out, which would silently mean the default.
func firstUnsound(written yamlconf.Lines, prefix string, settings []setting) string {
	for _, s := range settings {
		if s.value < 0 || s.value == 0 && written[prefix+s.key] > 0 {
			return prefix + s.key
		}
	}
	return ""
}

func (c ChainConfig) check(written yamlconf.Lines, at string) (key string, err error) {
	if key := firstUnsound(written, at+".", []setting{
		{"retry_timeout", int64(c.RetryTimeout)}, {"retry_attempts", int64(c.RetryAttempts)}, {"attempt_timeout", int64(c.AttemptTimeout)},
		{"read_attempts", int64(c.ReadAttempts)}, {"gap_after", int64(c.GapAfter)},
		{"chain_id", int64(min(c.ChainID, 1))}, {"max_fee", int64(min(c.MaxFee, 1))}, {"min_tip", int64(min(c.MinTip, 1))},
	}); key != "" {
		return key, errNotPositive
	}
	if c.ChainID != 0 && c.Network != "" {
		return at + ".network", errors.New("cannot stand beside chain_id")
	}
	if c.MinTip > c.withDefaults().MaxFee {
		return at + ".min_tip", errors.New("is above max_fee")
	}
	for i, list := range c.URLs {
		if _, err := endpoint.ParseList(list); err != nil {
			return fmt.Sprintf("%s.urls[%d]", at, i), err
		}
	}
	for i, e := range c.Endpoints {
		if err := settings.Validate(e); err != nil {
			return fmt.Sprintf("%s.endpoints[%d]", at, i), err
		}
	}
	_, err = c.Inspect()
	return at, err
}

func (c ChainConfig) withDefaults() ChainConfig {
	c.RetryTimeout, c.RetryAttempts = cmp.Or(c.RetryTimeout, 3*time.Second), cmp.Or(c.RetryAttempts, 60)
	c.AttemptTimeout, c.ReadAttempts = cmp.Or(c.AttemptTimeout, 30*time.Second), cmp.Or(c.ReadAttempts, 1)
	c.GapAfter, c.MaxFee = cmp.Or(c.GapAfter, 30*time.Second), cmp.Or(c.MaxFee, 5000*GWei)
	return c
}

func (c ChainConfig) options() []provider.Option {
	opts := []provider.Option{provider.WithTimeouts(c.Timeouts), provider.WithReadMethods(c.ReadMethods...)}
	for _, e := range c.Endpoints {
		opts = append(opts, provider.WithEndpoint(e))
	}
	if c.ChainID != 0 {
		opts = append(opts, provider.WithChainID(c.ChainID))
	}
	if c.Network != "" {
		opts = append(opts, provider.WithNetwork(c.Network))
	}
	if c.MaxRetries != nil {
		opts = append(opts, provider.WithMaxRetries(*c.MaxRetries))
	}
	if c.Proofs {
		opts = append(opts, provider.WithProofs())
	}
	if c.FailFast {
		opts = append(opts, provider.WithFailFast())
	}
	return append(opts, c.Options...)
}

// Dial returns a provider for the chain alone, with no dispatchers.
func (c ChainConfig) Dial(ctx context.Context) (*provider.Client, error) {
	return provider.Dial(ctx, strings.Join(c.URLs, "\n"), c.options()...)
}

// DialRPC is Dial for any family.
func (c ChainConfig) DialRPC(ctx context.Context, family provider.Family) (*provider.RPC, error) {
	return provider.DialRPC(ctx, family, strings.Join(c.URLs, "\n"), c.options()...)
}

// Inspect checks the chain's settings as Dial does, and sends nothing. Its result is for rpcprobe.
func (c ChainConfig) Inspect() (settings.Plan, error) {
	return settings.Inspect(strings.Join(c.URLs, "\n"), c.options())
}
