package payments

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/params"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/amount"
	"github.com/rpcrotor/rpcrotor/internal/yamlconf"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/signer"
)

// file is the part of a configuration file that this package reads.
type file struct{ Outbox *section }

type section struct {
	Store      string
	Resend     resendPolicy
	RaiseAfter raisePolicy
	Keep       time.Duration
	MaxQueued  int
	Rate       float64
	Accounts   []accountSection
	Pools      map[string][]address
	Webhooks   []webhookSection
}

type accountSection struct {
	Key                string
	Keystore, Password string
	Remote             string
	Address            *address
	Limits             struct {
		To                 []address
		PerPayment, PerDay *wei
	}
}

type webhookSection struct{ Name, URL, Secret string }

type resendPolicy outbox.ResendPolicy

func (p *resendPolicy) UnmarshalText(word []byte) error {
	policies := map[string]resendPolicy{"same_bytes": outbox.ResendSameBytes, "never": outbox.NeverResend}
	*p = policies[strings.ToLower(string(word))]
	if *p == nil {
		return errors.New("must be same_bytes or never")
	}
	return nil
}

type raisePolicy outbox.RaisePolicy

func (p *raisePolicy) UnmarshalText(word []byte) error {
	if strings.EqualFold(string(word), "never") {
		*p = outbox.NeverRaise
		return nil
	}
	wait, err := yamlconf.ParseDuration(string(word))
	if err != nil || wait == 0 {
		return errors.New("must be a time with its unit, such as 3m, or never")
	}
	*p = raisePolicy(outbox.RaiseAfter(wait))
	return nil
}

type wei big.Int

func (w *wei) UnmarshalText(word []byte) error {
	parsed := amount.Parse(string(word), params.Ether)
	if parsed == nil || !parsed.IsInt() {
		return errors.New("must be a whole number of wei, written with its unit, such as 0.5 ether or 100 wei")
	}
	(*big.Int)(w).Set(parsed.Num())
	return nil
}

// Config is the section "outbox" of a configuration file, with its keys loaded.
type Config struct {
	// Store is the path of a file, or the URL of a database.
	Store    string
	Outbox   outbox.Config
	webhooks []*webhook
}

// IsDatabase reports a store that is the URL of one.
func IsDatabase(store string) bool {
	return strings.HasPrefix(store, "postgres://") || strings.HasPrefix(store, "postgresql://")
}

// otherDatabase matches a way to name a database that must not be taken for the name of a new file.
var otherDatabase = regexp.MustCompile(`://|(?i)\b(host|dbname|user)=|^postgres(ql)?:`)

// ParseConfig returns nil if the file has no outbox. Relative paths start at dir. It makes no connection, and its errors quote no value.
func ParseConfig(data []byte, dir string) (*Config, error) {
	var f file
	source, err := yamlconf.Decode(data, &f, func(path string, depth int) bool { return depth == 1 && path != "outbox" })
	if err != nil || f.Outbox == nil {
		return nil, err
	}
	cfg, key, err := f.Outbox.config(source.Lines, dir)
	if err != nil {
		key = strings.TrimSuffix("outbox."+key, ".")
		return nil, fmt.Errorf("line %d: %s: %w", cmp.Or(source.Lines[key], source.Lines["outbox"]), key, err)
	}
	return cfg, nil
}

// config returns the first mistake with its key.
func (s *section) config(written yamlconf.Lines, dir string) (cfg *Config, key string, err error) {
	switch {
	case s.Store == "" || !IsDatabase(s.Store) && otherDatabase.MatchString(s.Store):
		return nil, "store", errors.New("must be the path of a file, or a URL that begins with postgres://")
	case s.Resend == nil:
		return nil, "resend", errors.New("is needed: same_bytes or never")
	case s.RaiseAfter == nil:
		return nil, "raise_after", errors.New("is needed: a time such as 3m, or never")
	case len(s.Accounts) == 0:
		return nil, "accounts", errors.New("must hold an account or more")
	}
	for key, isZero := range map[string]bool{"keep": s.Keep == 0, "max_queued": s.MaxQueued == 0, "rate": s.Rate == 0} {
		if isZero && written["outbox."+key] > 0 {
			return nil, key, errors.New("must be positive; leave it out for the default")
		}
	}
	cfg = &Config{Store: s.Store, Outbox: outbox.Config{
		Resend: outbox.ResendPolicy(s.Resend), Raise: outbox.RaisePolicy(s.RaiseAfter), Keep: s.Keep, MaxQueued: s.MaxQueued, Rate: s.Rate,
		Pools: map[string][]common.Address{}, Limits: map[common.Address]outbox.Limits{},
	}}
	if !IsDatabase(s.Store) {
		cfg.Store = resolve(dir, s.Store)
	}
	for i, a := range s.Accounts {
		key := fmt.Sprintf("accounts[%d]", i)
		if err := cfg.addAccount(a, dir); err != nil {
			return nil, key, err
		}
	}
	for name, members := range s.Pools {
		cfg.Outbox.Pools[name] = addresses(members)
	}
	for i, w := range s.Webhooks {
		key := fmt.Sprintf("webhooks[%d]", i)
		if err := cfg.addWebhook(w); err != nil {
			return nil, key, err
		}
	}
	return cfg, "", cfg.Outbox.Check()
}

// resolve keeps a store from depending on the working directory, as a new and empty one would pay every key again.
func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func (c *Config) addAccount(a accountSection, dir string) error {
	account, err := a.load(dir)
	_, twice := c.Outbox.Limits[account.Address]
	switch {
	case err != nil:
		return err
	case a.Address != nil && common.Address(*a.Address) != account.Address:
		return fmt.Errorf("its key is that of %s, and not of its address", account.Address)
	case twice:
		return fmt.Errorf("%s is listed twice", account.Address)
	case a.Limits.To != nil && len(a.Limits.To) == 0:
		return errors.New("its limits have an empty list of addresses: leave that out to allow any")
	}
	c.Outbox.Accounts = append(c.Outbox.Accounts, account)
	c.Outbox.Limits[account.Address] = outbox.Limits{To: addresses(a.Limits.To), PerPayment: (*big.Int)(a.Limits.PerPayment), PerDay: (*big.Int)(a.Limits.PerDay)}
	return nil
}

func (a accountSection) load(dir string) (ledgerconn.Account, error) {
	sources := slices.DeleteFunc([]string{a.Key, a.Keystore, a.Remote}, func(source string) bool { return source == "" })
	switch {
	case len(sources) != 1:
		return ledgerconn.Account{}, errors.New("needs exactly one of key, keystore and remote")
	case a.Key != "":
		return signer.HexKey(a.Key)
	case a.Keystore != "":
		return loadKeystore(resolve(dir, a.Keystore), a.Password)
	case a.Address == nil:
		return ledgerconn.Account{}, errors.New("a remote signer needs the account's address")
	}
	return signer.Remote(a.Remote, common.Address(*a.Address), nil)
}

// loadKeystore leaves the path out of its error, as a key may have been put there by mistake.
func loadKeystore(path, password string) (ledgerconn.Account, error) {
	account, err := signer.Keystore(path, password)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("its keystore cannot be read: %w", unreadable.Err)
	}
	return account, err
}

func (c *Config) addWebhook(section webhookSection) error {
	w, err := newWebhook(section)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(c.webhooks, func(other *webhook) bool { return other.name == w.name }) {
		return errors.New("is listed twice")
	}
	c.webhooks = append(c.webhooks, w)
	return nil
}
