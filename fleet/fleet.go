package fleet

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	beat = 200 * time.Millisecond
	// life is how long a silent member keeps its rate.
	life = 3 * time.Second
	// patience bounds a heartbeat, well within life.
	patience = time.Second
)

//go:embed share.lua
var script string

var errElsewhere = errors.New("another member of the fleet was refused")

// Member is one client's place in a fleet.
type Member struct {
	server redis.Cmdable
	client *provider.RPC
	log    zerolog.Logger
	name   string
	stop   context.CancelFunc
	done   chan struct{}

	endpoints map[string]*standing // by ID
	beatAt    time.Time
	cutOff    bool
	// settling is when rates from a server that was out of reach can be trusted again: it may have forgotten the others.
	settling time.Time
}

// standing is what the last heartbeat knew of an endpoint.
type standing struct {
	attempts, limited uint64
	members           int
	told              bool // the fleet has had a cooldown of ours
}

// Join returns after one heartbeat, whether or not the server answered. Every
// member must give an endpoint the same RateLimit: that of the whole fleet.
func Join(server redis.Cmdable, client *provider.RPC, log zerolog.Logger) *Member {
	ctx, stop := context.WithCancel(context.Background())
	m := &Member{server: server, client: client, log: log, name: rand.Text(), stop: stop, done: make(chan struct{}), beatAt: time.Now()}
	m.heartbeat(ctx)
	go func() {
		defer close(m.done)
		ticker := time.NewTicker(beat)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				m.heartbeat(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return m
}

// Leave ends the heartbeats, so that the others have this member's rate within 3 s. The client keeps its last one.
func (m *Member) Leave() {
	m.stop()
	<-m.done
}

func (m *Member) heartbeat(ctx context.Context) {
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	shares, elapsed := m.client.Shares(), time.Since(m.beatAt)
	m.beatAt = time.Now()
	standings, replies, pipe := map[string]*standing{}, make([]*redis.Cmd, len(shares)), m.server.Pipeline()
	for i, s := range shares {
		st := m.endpoints[s.ID]
		if st == nil {
			st = &standing{attempts: s.Attempts, limited: s.Limited, members: 1}
		}
		standings[s.ID] = st
		key := "rpcrotor:{" + s.ID + "}:"
		replies[i] = pipe.Eval(asking, script, []string{key + "members", key + "cooldown"},
			m.name, s.RateLimit, st.want(s, elapsed), life.Milliseconds(), string(s.Class), st.news(s))
	}
	m.endpoints = standings
	_, err := pipe.Exec(asking)
	if ctx.Err() != nil {
		return
	}
	if err != nil && !m.cutOff {
		m.log.Warn().Err(err).Msg("the fleet's server is out of reach: going on with an even share of each limit")
	} else if err == nil && m.cutOff {
		m.settling = time.Now().Add(life)
		m.log.Info().Msg("the fleet's server is back")
	}
	m.cutOff = err != nil
	for i, s := range shares {
		standings[s.ID].apply(s, replies[i], time.Now().Before(m.settling))
	}
}

// want is all of the limit for a member that has been held back, and otherwise a little more than it uses.
func (st *standing) want(s provider.Share, elapsed time.Duration) float64 {
	used := float64(s.Attempts-min(st.attempts, s.Attempts)) / max(elapsed, beat).Seconds()
	held := s.Limited != st.limited
	st.attempts, st.limited = s.Attempts, s.Limited
	if held {
		return s.RateLimit
	}
	return min(1.25*used+s.RateLimit/200, s.RateLimit)
}

func shared(class provider.Class) bool { return class == rotation.RateLimit || class == rotation.Quota }

// news is the milliseconds left of a cooldown that began here, or -1 once the endpoint has worked again.
func (st *standing) news(s provider.Share) int64 {
	switch {
	case shared(s.Class) && s.Reason != errElsewhere.Error():
		st.told = true
		return max(time.Until(s.Until).Milliseconds(), 0)
	case st.told && s.State == rotation.Healthy:
		st.told = false
		return -1
	}
	return 0
}

func (st *standing) apply(s provider.Share, reply *redis.Cmd, settling bool) {
	fields, err := reply.StringSlice()
	even := s.RateLimit / float64(st.members)
	if err != nil || len(fields) != 4 {
		s.SetRate(even)
		return
	}
	rate, _ := strconv.ParseFloat(fields[0], 64)
	if members, _ := strconv.Atoi(fields[1]); settling {
		rate = min(rate, even)
	} else {
		st.members = max(members, 1)
	}
	s.SetRate(max(rate, s.RateLimit/1000))
	wait, _ := time.ParseDuration(fields[3] + "ms")
	// One that is nearly over would only start a longer one here.
	if class := provider.Class(fields[2]); shared(class) && wait > beat && s.Class == "" {
		s.SetAside(class, wait, errElsewhere)
	}
}
