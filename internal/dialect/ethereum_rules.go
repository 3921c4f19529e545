package dialect

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// ethereumRules are tried in order, on lower-case words. Each is for a kind of
// reply, not a vendor. Codes decide little, as vendors reuse them freely.
var ethereumRules = []rule{
	// A revert comes first: its reason is the contract's text, and can say anything.
	{class: rotation.Answer, reverted: true, words: words(`revert`)},
	{class: rotation.Answer, reverted: true, words: anything, only: holdsRevertData},

	// The nonce may have been used by this very transaction.
	{class: rotation.Answer, doubt: true, words: words(
		`nonce (is |was )?too (low|small)`, `old nonce`, `(invalid|incorrect|wrong|bad|stale) (transaction |tx )?(nonce|sequence)`,
		`nonce .{0,30}(already|been used|expired)`, `same nonce`, `sequence mismatch`, `transaction is outdated`, `already mined`,
	)},

	{class: rotation.AlreadyKnown, words: words(
		`already known`, `known transaction`, `already imported`, `(existing|duplicate) (tx|transaction)$`,
		`(tx|transaction)\b.{0,80}already (exists?|in (the )?(mem ?pool|tx ?pool|pool|cache|system))`, `already in (the )?(mem|tx) ?pool`,
		`was added to the (transaction pool|mempool)`,
	), only: not(words(`nonce`, `under ?priced`, `replace`, `another`, `different`, `conflict`, `transaction type`, `not (a )?known`))},

	// What the pool or the EVM says of the request itself.
	{class: rotation.Answer, words: words(
		`insufficient (funds|balance for)`, `under ?priced`, `nonce (is )?too (high|far|distant)`, `nonce gap`, `gapped nonce`, `nonce has max`,
		`vm exception`, `evm error`, `out of gas`, `intrinsic gas`, `gas required exceeds`, `(block )?gas limit (cap |is )?(exceeded|reached|too)`, `exceeds (the )?(block|transaction|max\w*) gas`,
		`(fee|gas price|tip)\b.{0,40}(too (low|high)|less than|below|higher than|exceeds)`, `had higher priority`, `replacement not allowed`,
		`invalid (opcode|jump|sender|signature|chain ?id|transaction v)`, `stack (underflow|overflow|limit)`, `write protection`, `floor data gas`,
		`upfront (gas )?cost`, `oversized data`, `max (init ?)?code size`, `replay protected`, `(transaction|tx) type (is )?not supported`,
		`sender (is )?not an eoa`, `filter .{0,70}(not found|does not exist)`, `tx ?pool is full`, `account limit exceeded`, `in flight transaction limit`,
		`(signer|sender) ha[sd] insufficient balance`, `have enough funds`, `reserve balance violation`, `fee cap exceeded`, `(transaction|tx) (is )?too (large|big)`,
		`address already reserved`, `return data out of bounds`, `requires at least \d+ gas`,
		`unknown account`, `authentication needed`, `rlp:`, `typed transaction too short`, `(decode|parse) .{0,20}transaction`,
		`invalid argument \d`, `missing value for required`, `too many arguments`, `cannot unmarshal`,
	), only: not(words(`credits?\b`, `top up`))},

	// A range of blocks that no node could serve, or that this one lacks as yet.
	{class: rotation.Answer, words: badRange, only: func(f Failure, _ string) bool { return f.Target.Reversed() }},
	{class: rotation.Pruned, words: heightIs, only: func(_ Failure, text string) bool { return belowHeight(text) }},

	// A plan that leaves out old state or tracing: the key itself is good.
	{class: rotation.Unsupported, words: words(`(debug|trace)\b.{0,40}(not available|plan|tier)`), only: tracing},
	{class: rotation.Pruned, words: words(
		`prun`, `missing trie node`, `archiv`, `historical (state|rpc|data)`, `state .{0,90}(not available|unavailable)`, `no state available`,
		`(lowest|earliest|first available|oldest) (available )?(height|block)`, `(block|state|history) .{0,40}(too old|expired)`, `old data`, `state (already )?discarded`,
		`distance to target block`,
	), codes: []int{4444}},

	{class: rotation.Quota, words: words(
		`(daily|monthly|weekly|per (day|month)|/(day|month))\b.{0,40}(limit|quota|count|capacity|exceeded|reached)`,
		`(limit|quota|allowance)\b.{0,40}(daily|monthly|(per|this|the) (day|month|billing))`,
		`out of (cu|credits?|compute|quota)`, `(insufficient|not enough|no (more|remaining)) credits?`, `credits? .{0,30}(exhausted|depleted|used|exceeded)`,
		`max usage`, `usage (limit|cap)`, `payment required`, `top up`, `(subscription|trial|plan) (has )?(expired|ended)`,
	), only: not(words(`per (second|sec|minute|min)\b`))},

	// Before the throttles, which also speak of limits and of too many things.
	{class: rotation.TooLarge, words: words(
		`(response|reply|result|request|body|payload|entity|content length|message|batch|query|range)\b.{0,30}too (large|big|wide|long|broad)`,
		`(more than|over|up to( a)?|limited to( a)?|max\w*( of)?) [\d,.]+k? (results|logs|blocks?|range|calls in|items)`,
		`too many (blocks|logs|results|addresses|topics|.{0,40}in (the|a) batch)`, `batch (of more than|(size |request )?(limit|exceed))`,
		`(range|(response|batch|result) size|logs?)\b.{0,40}(exceed|limit\b|greater than max)`, `exceed.{0,30}(range|results|(response|batch) size)`,
		`max\w* (block |batch )?(range|size)`, `(reduce|narrow|smaller) .{0,20}range`,
		`blocks? distance`, `at most [\d,.]+k? (results|logs|blocks)`, `max\w* .{0,30}number of .{0,20}(blocks|logs|results)`,
		`(response|result) size .{0,30}(greater|larger|more) than`, `too many .{0,20}calls in (the |a )?batch`,
		`batch\b.{0,30}exceeds`, `batch(es|ing| requests?)? (is|are) (disabled|not allowed)`,
	), only: not(words(`beyond (the )?(current )?head`, `per sec`, `rate limit`))},

	{class: rotation.RateLimit, words: words(
		`rate ?limit`, `too many (concurrent )?(requests|calls|connections)`, `throttl`, `(request|call) rate`, `rate exceeded`, `slow down`,
		`per (second|sec|minute|min)\b`, `\d+ ?(req\w*)?/(s|sec|second|min|minute)\b`, `(rps|qps|cups?)\b`, `compute units?`, `throughput`,
		`(request|concurrency) limit`, `error code: 1015`,
	)},
	{class: rotation.Quota, words: words(`quota`)},

	{class: rotation.Auth, words: words(
		`unauthori[sz]ed`, `unauthenticated`, `must be authenticated`, `authentication`, `project id`, `api ?key`, `(access|auth|jwt) token`,
		`(invalid|missing|expired|revoked|unknown) (key|token|jwt|credentials)`, `(key|token) (is |has )?(invalid|expired|disabled|revoked)`,
		`(origin|ip|referr?er|address)\b.{0,30}(white ?list|allow ?list|not allowed|blocked|banned)`, `not enabled for this app`,
		`(account|tenant|app|project|endpoint) (is |has been )?(disabled|suspended|inactive|deactivated)`,
		`(api|service|endpoint) (is|has been) (no longer available|discontinued|shut down|sunset)`,
	), only: not(words(`method`))},

	{class: rotation.Behind, words: words(
		`(header|block|block with id .{0,70}|header for hash) (was )?not found`, `unknown block`, `(could not|cannot|can't|failed to) find (the )?(block|header)`,
		`(indexing|sync) is (still )?in progress`, `(node|still) (is )?(syncing|behind|catching up)`, `not (yet )?(synced|synchronized)`,
		`(beyond|after|ahead of|greater than|higher than) (the )?(current |chain )?(head|latest|last accepted|best block)`, `in the future`, `future block`,
		`unfinalized`, `block (number )?(is )?out of range`, `(have|reached|processed|available|indexed|produced)\b.{0,30} yet`, `not yet`,
	)},
	{class: rotation.Behind, words: badRange},

	{class: rotation.Unsupported, codes: []int{-32601}, words: words(
		`method\b.{0,80}(not (found|exist|available|enabled|allowed|permitted|white ?listed|supported|implemented)|disabled|unavailable|blocked|restricted)`,
		`(unsupported|unknown|invalid) (rpc )?method`, `(is |are )?not (supported|implemented)`, `no executor`, `please specify (an )?address`,
		`(not available|only available) (on|for|to|in) .{0,30}(plan|tier)`,
	)},

	{class: rotation.Server, words: words(
		`time(d)? ?out`, `deadline exceeded`, `context cancel`, `internal (server )?error`, `temporar`, `unavailable`, `bad gateway`, `overloaded`, `busy`,
		`no (healthy|available|backend|upstream)`, `upstream`, `backend`, `(cannot|can't|could not|unable to|failed to) (fulfill|route|forward|reach|connect)`,
		`connection (refused|reset|closed)`, `(please )?(retry|try again)`, `crashed`, `panic`, `maintenance`,
	), only: noRefusalStatus},

	// Vague words and codes, once nothing more telling has matched.
	{class: rotation.RateLimit, words: words(`limit (exceeded|reached)`, `capacity`), only: noRefusalStatus},
	{class: rotation.Answer, codes: []int{3, -32602}, words: words(`invalid (params|parameters?|arguments?)`, `vm execution error`), only: noRefusalStatus},
}

// vendorRules are those that are about the way to a node, and so hold for every family.
var vendorRules = slices.DeleteFunc(slices.Clone(ethereumRules), func(r rule) bool {
	ofTheChain := []rotation.Class{rotation.Answer, rotation.AlreadyKnown, rotation.Pruned, rotation.Behind}
	return slices.Contains(ofTheChain, r.class) && !slices.Contains(r.codes, -32602)
})

var (
	anything = regexp.MustCompile(``)
	badRange = words(`invalid block range`, `from ?block .{0,30}(greater|larger|after|>)`)
	heightIs = regexp.MustCompile(`height is (\d+) but requested was (\d+)`)
)

func not(unwanted *regexp.Regexp) func(Failure, string) bool {
	return func(_ Failure, text string) bool { return !unwanted.MatchString(text) }
}

// holdsRevertData reports a selector with its arguments. Some nodes give only the contract's own reason as the message.
func holdsRevertData(f Failure, _ string) bool {
	const executionError, selector, word = 3, 8, 64 // in hexadecimal digits
	if f.Error == nil || !f.Error.Binary() {
		return false
	}
	digits := strings.TrimPrefix(jsonrpc.String(f.Error.Data), "0x")
	standard := strings.HasPrefix(digits, "08c379a0") || strings.HasPrefix(digits, "4e487b71") // Error(string) and Panic(uint256)
	return len(digits)%word == selector && (f.Error.Code == executionError || standard)
}

func belowHeight(text string) bool {
	match := heightIs.FindStringSubmatch(text)
	height, _ := strconv.ParseUint(match[1], 10, 64)
	requested, _ := strconv.ParseUint(match[2], 10, 64)
	return requested <= height
}

func tracing(f Failure, _ string) bool {
	return strings.HasPrefix(f.Method, "debug_") || strings.HasPrefix(f.Method, "trace_")
}

// noRefusalStatus lets a status that says more than vague words do decide.
func noRefusalStatus(f Failure, _ string) bool {
	return !slices.Contains([]int{401, 402, 403, 413, 429}, f.Status)
}
