// Package pgtest runs a real PostgreSQL on loopback, for tests and benchmarks.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/freeport"
)

// ErrMissing says that PostgreSQL is not installed.
var ErrMissing = errors.New("PostgreSQL is not installed: initdb is neither on the PATH nor in /usr/lib/postgresql")

// Server is one PostgreSQL, with its files in a temporary folder.
type Server struct {
	programs, dir string
	port          freeport.Port
	databases     atomic.Int64
}

// New starts a server that lasts as long as the test. It skips the test if PostgreSQL is not installed, unless RPCROTOR_NEED_POSTGRES is set.
func New(t testing.TB) *Server {
	t.Helper()
	s, err := Start()
	if errors.Is(err, ErrMissing) && os.Getenv("RPCROTOR_NEED_POSTGRES") == "" {
		t.Skip(err)
	}
	expect.OK(t, err)
	t.Cleanup(s.Close)
	return s
}

// Start is New outside a test.
func Start() (*Server, error) {
	programs, err := findPrograms()
	if err != nil {
		return nil, err
	}
	port, err := freeport.Reserve()
	if err != nil {
		return nil, err
	}
	s := &Server{programs: programs, port: port}
	s.dir, err = os.MkdirTemp("", "pgtest")
	if err != nil {
		port.Release()
		return nil, err
	}
	err = giveToServerUser(s.dir)
	if err == nil {
		err = s.run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	}
	if err == nil {
		err = s.Resume()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func findPrograms() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		return "", ErrMissing
	}
	return filepath.Dir(found[len(found)-1]), nil
}

func (s *Server) run(program string, args ...string) error {
	cmd := exec.Command(filepath.Join(s.programs, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PGDATA=" + filepath.Join(s.dir, "data"), "PATH=" + os.Getenv("PATH")}
	asServerUser(cmd)
	if out, err := cmd.CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		return fmt.Errorf("%s: %w: %s%s", program, err, out, log[max(len(log)-1000, 0):])
	}
	return nil
}

// Resume starts the server after Crash, at the same address.
func (s *Server) Resume() error {
	options := fmt.Sprintf("-c listen_addresses=127.0.0.1 -c port=%d -c unix_socket_directories= -c max_connections=200", s.port.Number)
	return s.run("pg_ctl", "start", "--wait", "--log=log", "--options="+options)
}

// Crash stops the server without a checkpoint, and without a word to its clients.
func (s *Server) Crash() error { return s.run("pg_ctl", "stop", "--wait", "--mode=immediate") }

// Close stops the server, and deletes its files.
func (s *Server) Close() {
	_ = s.Crash()
	_ = os.RemoveAll(s.dir)
	s.port.Release()
}

// Address is the server's host and port.
func (s *Server) Address() string { return s.port.Address() }

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://test@%s/%s?sslmode=disable", s.Address(), database)
}

// CreateDatabase returns the URL of a new, empty database.
func (s *Server) CreateDatabase() (string, error) {
	name := fmt.Sprint("test", s.databases.Add(1))
	return s.url(name), Exec(s.url("postgres"), "CREATE DATABASE "+name)
}

// Database is CreateDatabase for a test.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	url, err := s.CreateDatabase()
	expect.OK(t, err)
	return url
}

// Exec runs statements on a connection of their own.
func Exec(url, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql, args...)
	return err
}
