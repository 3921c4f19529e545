package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// header is a block by the node's own word.
type header struct {
	Number, Timestamp uint64
	Hash, ParentHash  string
}

// asker makes one request, and reports whether it has a result.
type asker func(result any, method, params string) bool

// family is how to ask the nodes of one family about themselves.
type family struct {
	// block reads the newest if height is nil. It returns nil if there is none.
	block func(ask asker, height *uint64) *header
	about func(ask asker) (client string, syncing bool)
}

var families = map[provider.Family]family{
	provider.Ethereum: {ethereumBlock, ethereumAbout},
	provider.Solana:   {solanaBlock, solanaAbout},
	provider.CometBFT: {cometBlock, cometAbout},
}

func ethereumBlock(ask asker, height *uint64) *header {
	which := "latest"
	if height != nil {
		which = hexutil.EncodeUint64(*height)
	}
	var b *struct {
		Number, Timestamp hexutil.Uint64
		Hash, ParentHash  string
	}
	if !ask(&b, "eth_getBlockByNumber", `["`+which+`",false]`) || b == nil {
		return nil
	}
	return &header{uint64(b.Number), uint64(b.Timestamp), b.Hash, b.ParentHash}
}

func ethereumAbout(ask asker) (client string, syncing bool) {
	var said json.RawMessage
	ask(&said, "eth_syncing", "[]")
	ask(&client, "web3_clientVersion", "[]")
	// Geth also reports its indexing here, with every block in place.
	var progress struct{ CurrentBlock, HighestBlock hexutil.Uint64 }
	return client, string(said) == "true" || json.Unmarshal(said, &progress) == nil && progress.HighestBlock > progress.CurrentBlock+1
}

func solanaBlock(ask asker, slot *uint64) *header {
	if slot == nil && !ask(&slot, dialect.Solana.Head.Method, dialect.Solana.Head.Params) || slot == nil {
		return nil
	}
	var b struct {
		BlockTime                    uint64
		Blockhash, PreviousBlockhash string
	}
	// Many nodes keep no blocks, and their slots still compare.
	ask(&b, "getBlock", fmt.Sprintf(`[%d,{"commitment":"confirmed","transactionDetails":"none","rewards":false}]`, *slot))
	return &header{*slot, b.BlockTime, b.Blockhash, b.PreviousBlockhash}
}

func solanaAbout(ask asker) (client string, syncing bool) {
	var version struct {
		Core string `json:"solana-core"`
	}
	if ask(&version, "getVersion", "[]") {
		client = "solana-core/" + version.Core
	}
	return client, false
}

func cometBlock(ask asker, height *uint64) *header {
	params := "{}"
	if height != nil {
		params = fmt.Sprintf(`{"height":"%d"}`, *height)
	}
	type id struct{ Hash string }
	var c struct {
		Signed struct {
			Header struct {
				Height uint64 `json:",string"`
				Time   time.Time
				Last   id `json:"last_block_id"`
			}
			Commit struct {
				Block id `json:"block_id"`
			}
		} `json:"signed_header"`
	}
	if !ask(&c, "commit", params) {
		return nil
	}
	h := c.Signed.Header
	return &header{h.Height, uint64(max(h.Time.Unix(), 0)), c.Signed.Commit.Block.Hash, h.Last.Hash}
}

func cometAbout(ask asker) (client string, syncing bool) {
	var status struct {
		Node struct{ Version string } `json:"node_info"`
		Sync struct {
			CatchingUp bool `json:"catching_up"`
		} `json:"sync_info"`
	}
	if ask(&status, "status", "{}") {
		client = "CometBFT/" + status.Node.Version
	}
	return client, status.Sync.CatchingUp
}

// identify asks the endpoint for its chain. While its family is not known, a refusal of the method leads to the next.
func (s *session) identify(ctx context.Context) (chain string, took time.Duration, first error) {
	candidates := dialect.All
	if s.known {
		candidates = []*dialect.Dialect{s.dialect}
	}
	for _, d := range candidates {
		s.speak(d)
		var result json.RawMessage
		took, err := s.call(ctx, &result, d.Identity.Method, provider.Params(d.Identity.Params))
		if err == nil {
			s.known = true
			chain, _ = d.Identity.Read(result)
			return s.redactor.Clean(chain, 64), took, nil
		}
		first = cmp.Or(first, err)
		if _, refused := errors.AsType[rpc.Error](err); !refused || provider.ClassOf(err) != rotation.Server {
			break
		}
	}
	s.speak(candidates[0])
	return "", 0, first
}

func (s *session) speak(d *dialect.Dialect) {
	if s.dialect != d {
		s.close()
		s.dialect = d
	}
}

func (s *session) family() provider.Family { return provider.Family(s.dialect.Name) }

// Family returns the one that was given, or else that of most endpoints which answer in time; "" if none does.
func (l *List) Family(ctx context.Context, timeout time.Duration) provider.Family {
	if l.chain.Family != "" {
		return l.chain.Family
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	l.each(func(_ int, s *session) {
		if _, _, err := s.identify(ctx); err == nil {
			time.AfterFunc(timeout/10, cancel)
		}
	})
	return l.usualFamily()
}

func (l *List) usualFamily() (usual provider.Family) {
	votes := map[provider.Family]int{}
	for _, s := range l.sessions {
		if s.known {
			votes[s.family()]++
			if votes[s.family()] > votes[usual] {
				usual = s.family()
			}
		}
	}
	return usual
}
