package docs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

// given declares what the pages' snippets take for granted.
const given = `package snippets
import (
	"context"; "encoding/json"; "errors"; "fmt"; "math/big"; "net/http"; "os"; "time"
	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"; "github.com/ethereum/go-ethereum/core/types"
	"github.com/prometheus/client_golang/prometheus"; "github.com/redis/go-redis/v9"; "github.com/rs/zerolog"; "go.opentelemetry.io/otel"; "golang.org/x/sync/errgroup"
	"github.com/jackc/pgx/v5"; "github.com/jackc/pgx/v5/pgxpool"; "$/ledgerconn/outbox/postgres"
	"$/fleet"; "$/ledgerconn"; "$/ledgerconn/outbox"; "$/ledgerconn/signer"; "$/metrics"; "$/provider"; "$/provider/providertest"; "$/rotation/failover"; "$/tracing"
	"testing"
)
var (
	ctx context.Context; t *testing.T; urls string; artifact []byte; shop, address common.Address
	client *provider.Client; tx *types.Transaction; query ethereum.FilterQuery; saved provider.Checkpoint
	conn *ledgerconn.Conn; chain *ledgerconn.Chain; me ledgerconn.Account; box *outbox.Outbox
	db *pgxpool.Pool; token ledgerconn.Contract; cursor uint64; password string; kmsSign func(context.Context, []byte) ([]byte, error)
)
`

func pages(t *testing.T) map[string]string {
	top, _ := filepath.Glob("../*.md")
	here, _ := filepath.Glob("*.md")
	all := map[string]string{}
	for _, path := range append(top, here...) {
		text, err := os.ReadFile(path)
		expect.OK(t, err)
		all[path] = string(text)
	}
	return all
}

func fenced(language, text string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestCodeCompiles(t *testing.T) {
	var source strings.Builder
	source.WriteString(strings.ReplaceAll(given, "$", "github.com/rpcrotor/rpcrotor"))
	declared := regexp.MustCompile(`(?m)^(\w+(?:, \w+)*) :=`)
	for path, text := range pages(t) {
		for _, code := range fenced("go", text) {
			fmt.Fprintf(&source, "//line %s:1\nfunc _() error {\n%s", path, code)
			for _, names := range declared.FindAllStringSubmatch(code, -1) {
				fmt.Fprintf(&source, "_ = []any{%s}\n", names[1])
			}
			source.WriteString("return nil\n}\n")
		}
	}
	file := filepath.Join(t.TempDir(), "snippets.go")
	expect.OK(t, os.WriteFile(file, []byte(source.String()), 0o600))
	said, err := exec.CommandContext(t.Context(), "go", "build", file).CombinedOutput()
	expect.Equal(t, string(said), err, nil)
}

func TestConfigurationsParseAndLinksLead(t *testing.T) {
	t.Setenv("KEY", "key")
	for path, text := range pages(t) {
		for _, file := range fenced("yaml", text) {
			_, err := ledgerconn.ParseConfig([]byte(file))
			expect.Equal(t, path, err, nil)
		}
		for _, link := range regexp.MustCompile(`\]\(([\w/.-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			expect.Equal(t, path, err, nil)
		}
	}
}
