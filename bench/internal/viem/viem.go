// Package viem runs the benchmarks' scripts for viem under Node.
package viem

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Version is the package that is measured.
const Version = "viem@2.58.24"

// Script reads a job as JSON, prints a line as it starts to measure, and then prints its results as JSON.
type Script[Job, Result any] struct{ path string }

// Install puts viem and the script in the user's cache folder.
func Install[Job, Result any](ctx context.Context, name string, source []byte) (Script[Job, Result], error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Script[Job, Result]{}, err
	}
	dir := filepath.Join(cache, "rpcrotor-bench")
	script := Script[Job, Result]{filepath.Join(dir, name)}
	if out, err := exec.CommandContext(ctx, "npm", "install", "--silent", "--ignore-scripts", "--prefix", dir, Version).CombinedOutput(); err != nil {
		return script, fmt.Errorf("npm install: %w: %s", err, out)
	}
	return script, os.WriteFile(script.path, source, 0o600)
}

// Run runs one job, with more variables in its environment.
func (s Script[Job, Result]) Run(ctx context.Context, job Job, started func(), env ...string) (result Result, err error) {
	input, _ := json.Marshal(job)
	cmd := exec.CommandContext(ctx, "node", s.path)
	cmd.Stdin, cmd.Stderr, cmd.Env = bytes.NewReader(input), os.Stderr, append(os.Environ(), env...)
	pipe, err := cmd.StdoutPipe()
	err = errors.Join(err, cmd.Start())
	if err != nil {
		return result, err
	}
	out := bufio.NewReader(pipe)
	_, err = out.ReadString('\n')
	if err == nil {
		started()
		err = json.NewDecoder(out).Decode(&result)
	}
	return result, errors.Join(err, cmd.Wait())
}
