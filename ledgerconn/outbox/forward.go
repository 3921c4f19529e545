package outbox

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// answerKinds are the errors that a caller can still test for after a command has been to another replica. Their names are stored.
var answerKinds = map[string]error{
	"refused": ErrRefused, "unknown key": ErrUnknownKey, "conflict": txmgr.ErrConflict, "unavailable": ErrUnavailable, "elsewhere": store.ErrLeased,
}

// remoteError is the error of a command in another replica.
type remoteError struct{ answer store.Answer }

func (e remoteError) Error() string { return e.answer.Error }
func (e remoteError) Unwrap() error { return answerKinds[e.answer.Kind] }

func answerOf(err error) store.Answer {
	if err == nil {
		return store.Answer{}
	}
	if sentElsewhere(err) || errors.Is(err, ErrClosed) {
		err = store.ErrLeased
	}
	answer := store.Answer{Error: text.Clean(err.Error(), 1000)}
	for name, kind := range answerKinds {
		if errors.Is(err, kind) {
			answer.Kind = name
		}
	}
	return answer
}

// forward has a command carried out by the replica that sends for its account, as only that knows all of the account's state.
func (r *replica) forward(ctx context.Context, c store.Command) error {
	answer, err := r.store.Ask(ctx, c)
	if err == nil && answer.Error != "" {
		return remoteError{answer}
	}
	return err
}

// serveCommands carries out what other replicas have forwarded. They find out by themselves if this fails.
func (r *replica) serveCommands(ctx context.Context) {
	const maxAtOnce, commandTime = 16, 15 * time.Second
	var serving errgroup.Group
	serving.SetLimit(maxAtOnce)
	for background.Sleep(ctx, pollEvery) {
		commands, _ := r.store.Take(ctx)
		for _, c := range commands {
			serving.Go(func() error {
				bounded, cancel := context.WithTimeout(ctx, commandTime)
				defer cancel()
				err := r.box.commandHere(bounded, c.Account, Action(c.Action), c.Key)
				return r.store.Answer(context.WithoutCancel(ctx), c.ID, answerOf(err))
			})
		}
	}
	_ = serving.Wait()
}
