package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

const (
	// writeLimit answers a write before a client gives up and sends it again; viem does at 10 s.
	writeLimit = 7500 * time.Millisecond
	// lookupTime is what the client keeps of a write's time, for finding out what became of it.
	lookupTime = 2 * time.Second
	// maxAhead bounds the reads of one batch that have begun and whose replies have not been sent.
	maxAhead = 64
)

// request is one message from a caller: a call, or a batch of them.
type request struct {
	gateway *Gateway
	chain   *chain
	socket  *socket // nil over HTTP
	calls   []call
	batch   bool

	// subscriptions start once the reply with their ids has been sent. The socket's lock guards them.
	subscriptions []*subscription
}

// call is one element of a request, and what became of it.
type call struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"` // nil for a notification
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params"`

	invalid, write bool
	// urgent is closed if a socket can send nothing else until this call's reply.
	urgent chan struct{}
	// done is closed once the rest are set.
	done  chan struct{}
	reply []byte
	late  bool // it ran out of time
	held  int  // the memory that is counted for the reply
}

func (c *call) parse(element []byte) {
	err := jsonv2.Unmarshal(element, c)
	if kind := c.ID.Kind(); c.ID != nil && kind != '"' && kind != '0' && kind != 'n' {
		err, c.ID = errors.New("bad id"), nil
	}
	if c.Params.Kind() == 'n' { // as many clients write "none"
		c.Params = nil
	}
	kind := c.Params.Kind()
	c.invalid = err != nil || c.Version != "2.0" || c.Method == "" || c.Params != nil && kind != '[' && kind != '{'
	c.urgent, c.done = make(chan struct{}), make(chan struct{})
}

// parse returns the whole reply if the body is no request at all.
func (r *request) parse(body []byte) (refusal []byte) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	elements := []jsontext.Value{body}
	r.batch = jsontext.Value(body).Kind() == '['
	switch {
	case !jsontext.Value(body).IsValid(jsonrpc.Lenient):
		return failure(nil, parseError, "the body is not JSON", nil)
	case r.batch && jsonrpc.Param(body, maxBatch) != nil:
		return failure(nil, invalidRequest, fmt.Sprintf("the batch is over the limit of %d calls: nothing of it was sent", maxBatch), nil)
	case r.batch:
		elements = nil
		_ = jsonv2.Unmarshal(body, &elements, jsonrpc.Lenient) // it is a valid array
		if len(elements) == 0 {
			return failure(nil, invalidRequest, "the batch is empty", nil)
		}
	}
	r.calls = make([]call, len(elements))
	for i := range r.calls {
		c := &r.calls[i]
		c.parse(elements[i])
		c.write = !c.invalid && r.chain.isWrite(c.Method)
	}
	return nil
}

func (c *chain) isWrite(method string) bool {
	m, _ := c.dialect.Method(method)
	return m.Access == dialect.Write && !c.IsRead(method) && !c.dialect.Subscribes(method)
}

// timeLimit is that of the request's slowest read or, if it has writes, of its slowest write.
func (r *request) timeLimit() time.Duration {
	var reads, writes time.Duration
	given, usual := r.gateway.cfg.Timeout, r.chain.Plan.Timeouts
	for _, c := range r.calls {
		switch m, _ := r.chain.dialect.Method(c.Method); {
		case c.write && m.Heavy && m.Write != nil: // it waits for a block
			writes = max(writes, cmp.Or(given, usual.HeavyCall)+lookupTime)
		case c.write:
			writes = max(writes, writeLimit)
		case m.Heavy:
			reads = max(reads, cmp.Or(given, usual.HeavyCall))
		default:
			reads = max(reads, cmp.Or(given, usual.Call))
		}
	}
	return cmp.Or(writes, reads)
}

// replyWriter takes the bytes of one reply as they become ready.
type replyWriter interface {
	// write is told whether every call so far has run out of time.
	write(part []byte, allLate bool) error
	// blocksOthers reports that other replies wait until this one is complete.
	blocksOthers() bool
}

// answer makes the calls side by side, and writes their replies in order, so that a batch is
// never held whole. It writes nothing if all are notifications. It returns once every call has ended.
func (r *request) answer(ctx context.Context, body []byte, out replyWriter) {
	if refusal := r.parse(body); refusal != nil {
		_ = out.write(refusal, false)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeLimit())
	defer cancel()
	ahead := make(chan struct{}, maxAhead)
	if r.batch {
		go r.runWrites(ctx)
		go r.startReads(ctx, ahead)
	} else {
		r.run(ctx, &r.calls[0], true)
	}

	opened, allLate := false, true
	emit := func(part []byte) {
		if out.write(part, allLate) != nil {
			cancel() // the caller has gone
		}
	}
	for i := range r.calls {
		c := &r.calls[i]
		if out.blocksOthers() { // they may hold all the memory
			close(c.urgent)
		}
		<-c.done
		allLate = allLate && c.late
		if c.reply != nil && r.batch {
			emit(separator(opened))
			opened = true
		}
		if c.reply != nil {
			emit(c.reply)
		}
		c.reply = nil
		r.gateway.memory.release(c.held)
		if r.batch && !c.write {
			<-ahead
		}
	}
	if opened {
		emit([]byte("]"))
	}
}

func separator(opened bool) []byte {
	if opened {
		return []byte(",")
	}
	return []byte("[")
}

// runWrites makes a batch's writes one after another, so that nonces keep their order.
func (r *request) runWrites(ctx context.Context) {
	for i := range r.calls {
		if c := &r.calls[i]; c.write {
			r.run(ctx, c, false)
		}
	}
}

// startReads reserves memory in the order in which replies are sent, so that no read waits for one behind it.
func (r *request) startReads(ctx context.Context, ahead chan<- struct{}) {
	for i := range r.calls {
		if c := &r.calls[i]; !c.write {
			ahead <- struct{}{}
			c.held = r.gateway.memory.reserve(ctx, c.Method, c.urgent)
			go r.run(ctx, c, false)
		}
	}
}

// run gives a call its reply. If reserve is set, it first waits for memory.
func (r *request) run(ctx context.Context, c *call, reserve bool) {
	defer close(c.done)
	if c.invalid {
		c.reply = failure(c.ID, invalidRequest, `a request has "jsonrpc":"2.0", a method, params that are an array or object, and an id that is a string or number`, nil)
		return
	}
	if reserve && !c.write {
		c.held = r.gateway.memory.reserve(ctx, c.Method, nil)
	}
	result, err := r.execute(ctx, c)
	c.late = !c.write && errors.Is(err, context.DeadlineExceeded)
	switch {
	case c.ID == nil:
	case result != nil:
		c.reply = jsonrpc.AppendResponse(make([]byte, 0, len(result)+len(c.ID)+40), c.ID, result, nil)
	default:
		c.reply = errorReply(c.ID, err)
	}
	c.held = r.gateway.memory.settle(c.Method, c.held, len(c.reply))
}
