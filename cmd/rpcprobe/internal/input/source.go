// Package input reads what an operator types: where the URLs are, and a call's parameters.
package input

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/settings"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
)

// ErrNone means that no URL was given anywhere.
var ErrNone = errors.New("no URLs: give them as arguments, in a file, on standard input (-), or in RPC_URLS")

// Chain is one list of endpoints.
type Chain struct {
	Name   string // empty unless it came from YAML
	Config ledgerconn.ChainConfig
	Plan   settings.Plan
	Family provider.Family // empty until it is given or found out
	File   *File           // the configuration that it came from, if any
}

// File is a configuration in YAML or JSON.
type File struct {
	Origin string // its path, or other words for where it came from
	Dir    string // where its relative paths start
	Data   []byte
	Config ledgerconn.Config
}

// Network is the chain that was asked for, if any.
func (c Chain) Network() string {
	if c.Config.ChainID == 0 {
		return c.Config.Network
	}
	return strconv.FormatUint(c.Config.ChainID, 10)
}

// Request says where to look for URLs.
type Request struct {
	// Sources are URLs, files, or "-". A file is a list, a .env file, or a configuration in YAML or JSON. With none, RPC_URLS is read.
	Sources []string
	Stdin   io.Reader
	Chain   string // picks one chain of a YAML file
	ChainID string // or the name of a network
	Family  provider.Family
}

var urlStart = regexp.MustCompile(`(?i)^\W*(https?|wss?)://`)

// IsSource reports an argument that can only be a source of URLs.
func IsSource(arg string) bool { return arg == "-" || urlStart.MatchString(arg) }

// IsFile reports an argument whose extension shows it to be a file of URLs.
func IsFile(arg string) bool { return hasExtension(arg, ".yaml", ".yml", ".json", ".env") }

func hasExtension(arg string, extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(arg))) && !IsSource(arg)
}

// Chains reads the sources. Its errors quote no URL.
func (r Request) Chains() ([]Chain, error) {
	configs, file, err := r.configs()
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(configs))
	if _, ok := configs[r.Chain]; ok {
		names = []string{r.Chain}
	} else if r.Chain != "" {
		return nil, fmt.Errorf("--chain names a chain of a YAML file, which here has: %s", cmp.Or(strings.Join(names, ", "), "none (did you mean --chain-id?)"))
	}
	if r.ChainID != "" && len(names) > 1 {
		return nil, errors.New("--chain-id needs one chain: pick it with --chain")
	}
	chains := make([]Chain, len(names))
	for i, name := range names {
		cfg := configs[name]
		if id, err := strconv.ParseUint(r.ChainID, 0, 64); err == nil && id == 0 {
			return nil, errors.New("--chain-id must be positive")
		} else if err == nil {
			cfg.ChainID, cfg.Network = id, ""
		} else if r.ChainID != "" {
			cfg.ChainID, cfg.Network = 0, r.ChainID
		}
		plan, err := cfg.Inspect()
		if err != nil {
			return nil, err
		}
		chains[i] = Chain{name, cfg, plan, r.Family, file}
	}
	return chains, nil
}

func (r Request) configs() (map[string]ledgerconn.ChainConfig, *File, error) {
	var lists []string
	for i, source := range r.Sources {
		content, origin, err := r.read(source, i)
		if err == nil && isConfig(source, content) {
			return r.parseConfig(&File{Origin: origin, Dir: filepath.Dir(source), Data: []byte(content)})
		}
		list := content
		if err == nil {
			list, err = listIn(content)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", origin, err)
		}
		lists = append(lists, list)
	}
	if len(r.Sources) == 0 {
		lists = []string{os.Getenv("RPC_URLS")}
		if urls, err := endpoint.ParseList(lists[0]); err != nil {
			return nil, nil, fmt.Errorf("RPC_URLS: %w", err)
		} else if len(urls) == 0 {
			return nil, nil, ErrNone
		}
	}
	return map[string]ledgerconn.ChainConfig{"": {URLs: lists}}, nil, nil
}

func (r Request) parseConfig(file *File) (_ map[string]ledgerconn.ChainConfig, _ *File, err error) {
	if len(r.Sources) > 1 {
		return nil, nil, errors.New("a YAML file cannot be mixed with other URLs")
	}
	file.Config, err = ledgerconn.ParseChain(file.Data, r.Chain)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", file.Origin, err)
	}
	return file.Config.Chains, file, nil
}

// read returns a source's text, and a name for it that holds no key.
func (r Request) read(source string, i int) (list, origin string, err error) {
	origin = fmt.Sprint("argument ", i+1)
	from := r.Stdin
	switch {
	case source == "-":
		origin = "standard input"
	case strings.Contains(source, "://"):
		return source, origin, nil
	default:
		file, err := os.Open(source)
		switch {
		case errors.Is(err, os.ErrPermission):
			return "", origin, errors.New("the file may not be read")
		case err != nil && IsFile(source):
			return "", origin, err
		case err != nil:
			return "", origin, errors.New("it is not a command, a file that exists, or a URL that starts with http(s):// or ws(s)://")
		}
		defer file.Close()
		from, origin = file, source
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), endpoint.MaxListBytes+1))
	return string(data), origin, err
}
