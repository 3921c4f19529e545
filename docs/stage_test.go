package docs

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

// The architecture page adds a stage in one file and one line. This builds the provider with both, through an overlay.
func TestTheExampleStageBuilds(t *testing.T) {
	const stageFile, wiringFile = "provider/internal/read/emptylogs.go", "provider/pipeline.go"
	page := pages(t)["architecture.md"]
	wiring, err := os.ReadFile(filepath.Join("..", wiringFile))
	expect.OK(t, err)
	before, added, _ := strings.Cut(strings.TrimPrefix(fenced("diff", page)[0], " "), "+")
	if !strings.Contains(string(wiring), before) {
		t.Fatalf("%s no longer has the line %q, after which the page adds its stage", wiringFile, before)
	}
	replace := map[string]string{}
	for path, source := range map[string]string{
		stageFile:  fenced("go "+stageFile, page)[0],
		wiringFile: strings.Replace(string(wiring), before, before+added, 1),
	} {
		replace[path] = filepath.Join(t.TempDir(), "file.go")
		expect.OK(t, os.WriteFile(replace[path], []byte(source), 0o600))
	}
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	encoded, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	expect.OK(t, err)
	expect.OK(t, os.WriteFile(overlay, encoded, 0o600))

	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, "./provider")
	build.Dir = ".."
	said, err := build.CombinedOutput()
	expect.Equal(t, string(said), err, nil)
}
