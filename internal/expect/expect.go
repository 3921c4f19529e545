// Package expect holds the assertions that the tests share.
package expect

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
)

// OK ends the test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Between fails the test unless got is from low to high.
func Between[T cmp.Ordered](t testing.TB, what string, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

// Is ends the test unless err wraps target.
func Is(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got %v, want %v", err, target)
	}
}

// Says fails the test unless the error's text holds each part.
func Says(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error should say %q: %v", part, err)
		}
	}
}

// Gunzip returns the content of a compressed fixture, and ends the test if it cannot be read.
func Gunzip(t testing.TB, path string) []byte {
	t.Helper()
	file, err := os.Open(path)
	OK(t, err)
	defer file.Close()
	inflater, err := gzip.NewReader(file)
	OK(t, err)
	data, err := io.ReadAll(inflater)
	OK(t, err)
	return data
}
