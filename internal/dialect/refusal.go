package dialect

// Refusal is what a node's words say about why it turned a transaction away.
type Refusal uint8

// The kinds of refusal that call for different remedies.
const (
	OtherRefusal           Refusal = iota
	NonceUsed                      // the chain has used the nonce
	NonceInPool                    // the pool holds a transaction with the nonce, which may be this one
	ReplacementUnderpriced         // the pool holds another transaction with the nonce, and wants more to replace it
	FeeTooLow
	NoFunds
	PoolFull   // the pool, or the account's share of it, has no room
	NonceEarly // the node takes no transaction before those with lower nonces
)

var (
	replacementUnderpriced = words(`replacement`, `same nonce.{0,80}(fee|price)`, `(fee|price).{0,80}same nonce`)
	nonceInPool            = words(`same nonce`, `had higher priority`)
	nonceUsed              = words(`nonce (is |was )?too (low|small)`, `nonce .{0,30}(already|been used)`, `old nonce`)
	poolFull               = words(`(tx ?|mem ?)?pool is full`, `account limit exceeded`, `in flight transaction limit`, `gapped nonce tx from delegated`, `exceed(s|ed) (its )?capacity`)
	nonceEarly             = words(`nonce (is |was )?too high`, `nonce gap`)
	noFunds                = words(`insufficient (funds|balance)`, `enough funds`, `upfront (gas )?cost`, `reserve balance`)
	feeTooLow              = words(`under ?priced`, `(fee|gas price|tip)\b.{0,40}(too low|less than|below)`)
)

// RefusalOf reads the message of a node's error.
func RefusalOf(message string) Refusal {
	switch text := normalize(clip(message)); {
	case replacementUnderpriced.MatchString(text):
		return ReplacementUnderpriced
	case nonceInPool.MatchString(text):
		return NonceInPool
	case nonceUsed.MatchString(text):
		return NonceUsed
	case poolFull.MatchString(text):
		return PoolFull
	case nonceEarly.MatchString(text):
		return NonceEarly
	case noFunds.MatchString(text):
		return NoFunds
	case feeTooLow.MatchString(text):
		return FeeTooLow
	}
	return OtherRefusal
}

var noFinalizedBlock = words(
	`finali[sz]ed\b.{0,30}(not (found|supported|available)|unsupported|unknown|invalid)`,
	`(no|unknown|unsupported|invalid) .{0,30}(finali[sz]ed|block tag)`, `unknown block$`,
)

// NoFinalizedBlock reports a message which says that the node does not know the tag "finalized", or has no such block.
func NoFinalizedBlock(message string) bool {
	return noFinalizedBlock.MatchString(normalize(clip(message)))
}
