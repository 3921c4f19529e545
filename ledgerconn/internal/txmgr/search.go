package txmgr

import (
	"context"
	"errors"
	"time"
)

const (
	// scanBlocks bounds the blocks that one step of a scan reads.
	scanBlocks = 32
	// firstReach is how far before its origin a scan's second pass begins. Each later one goes back four times as far.
	firstReach = 256
	// clockMargin allows for our clock being ahead of the chain's.
	clockMargin = 5 * time.Minute
)

// locate uses the account's count at old blocks to guess which block used a nonce, and returns that block's uses.
// It costs a few calls, but works only as far back as the endpoints keep state. A pruned node
// may also give a wrong count, so the guess proves nothing: only what the block holds does.
// It returns ahead if the nonce was not yet used at head.
func (a *Account) locate(ctx context.Context, nonce, head uint64) (uses []Use, ahead bool) {
	usedBy := func(block uint64) bool {
		count, err := a.backend.CountAt(ctx, a.address, block)
		return err == nil && count > nonce
	}
	count, err := a.backend.CountAt(ctx, a.address, head)
	if err != nil || count <= nonce {
		return nil, err == nil
	}
	// Step back in growing strides, as the block is usually recent. Then halve the last stride.
	low, high := head, head
	for stride := uint64(1); low == high && high > 0; stride *= 2 {
		low = high - min(stride, high)
		if usedBy(low) {
			high = low
		}
	}
	for high-low > 1 {
		middle := low + (high-low)/2
		if usedBy(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	uses, _ = a.backend.Uses(ctx, a.address, high, high)
	return uses, false
}

// search is the progress of a scan through whole blocks, which needs neither old state nor an index.
//
// A pass reads from the origin up to the head. A reorg can hide
// a transaction from one pass, and the use may lie before the origin, so each further pass begins earlier.
type search struct {
	started bool
	origin  uint64
	next    uint64 // the block to read next
	passes  int    // that are complete
	midPass bool
	// indirect is set once the scan has met an authorization with the wanted nonce, or has been thorough and found nothing.
	indirect *indirectUse
}

// thorough reports that two passes have covered every block since the origin.
func (s *search) thorough() bool { return s.passes >= 2 }

// start sets the origin to a block or, if that is 0, to the last block that was made well before a time.
func (s *search) start(ctx context.Context, chain Reader, block uint64, before time.Time, head uint64) error {
	if s.started {
		return nil
	}
	if block == 0 {
		var err error
		block, err = blockBefore(ctx, chain, before.Add(-clockMargin), head)
		if err != nil {
			return err
		}
	}
	*s = search{started: true, origin: block, next: block}
	return nil
}

// step reads the next blocks, and reports whether the pass has more. It ends the pass at a transaction whose nonce is above last.
func (s *search) step(ctx context.Context, a *Account, last, head uint64) (uses []Use, more bool, err error) {
	end := min(s.next+scanBlocks-1, head)
	if s.next <= end {
		uses, err = a.backend.Uses(ctx, a.address, s.next, end)
		if err != nil {
			return nil, false, err
		}
	}
	s.next, more = end+1, end < head
	for _, use := range uses {
		if use.Nonce > last && !use.Authorization {
			more = false
		}
	}
	s.midPass = more
	if !more {
		reach := uint64(firstReach) << (2 * min(s.passes, 20))
		s.passes++
		s.next = s.origin - min(reach, s.origin)
	}
	return uses, more, nil
}

// blockBefore finds the last block that was made before a time, or block 0.
func blockBefore(ctx context.Context, chain Reader, t time.Time, head uint64) (uint64, error) {
	low, high := uint64(0), head+1
	// Recent blocks come first, as endpoints may have pruned old ones.
	for stride := uint64(scanBlocks); high-low > 1; stride *= 2 {
		probe := max(high-min(stride, high), low+(high-low)/2)
		made, err := timeNear(ctx, chain, probe)
		if err != nil {
			return 0, err
		}
		if made.Before(t) {
			low = probe
		} else {
			high = probe
		}
	}
	return low, nil
}

// timeNear is the time of a block or, as some chains skip heights, of one shortly after it.
func timeNear(ctx context.Context, chain Reader, number uint64) (made time.Time, err error) {
	const maxSkipped = 4
	for next := number; next <= number+maxSkipped; next++ {
		var header Header
		header, err = chain.Header(ctx, next)
		if err == nil {
			return header.Time, nil
		}
	}
	return made, err
}

// indirectUse is a use of a nonce by something other than a transaction of the account: an EIP-7702
// authorization, or a contract that its delegated code created, of which a block shows nothing.
//
// A block also holds authorizations that it ignores, so seeing one proves nothing. The use counts
// once a final block shows the nonce used, and a pass that began after that has found no transaction with the nonce.
type indirectUse struct {
	// use has the block that shows the nonce used, once anchored is set. Its Hash is zero unless there is an authorization.
	use      Use
	anchored bool
	final    bool
}

// anchor notes a block by which the nonce was used, and later finds out whether that has become final.
func (u *indirectUse) anchor(ctx context.Context, a *Account, head uint64) error {
	if !u.anchored {
		header, err := a.backend.Header(ctx, head)
		if err != nil {
			return err
		}
		count, err := a.backend.CountAtHash(ctx, a.address, header.Hash)
		if err != nil || count <= u.use.Nonce {
			return err
		}
		u.use.Block, u.use.BlockHash, u.anchored = head, header.Hash, true
	}
	final, err := a.backend.FinalBlock(ctx, 0)
	if err != nil || final < u.use.Block {
		return err
	}
	hashes, err := a.backend.FinalHashes(ctx, []uint64{u.use.Block})
	if errors.Is(err, ErrNotFinal) {
		return nil
	} else if err != nil {
		return err
	}
	u.final = hashes[0] == u.use.BlockHash
	u.anchored = u.final
	return nil
}
