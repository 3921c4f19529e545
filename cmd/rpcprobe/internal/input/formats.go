package input

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
)

// No URL starts as one of these does, so the content tells a file's kind whatever its name.
var (
	configLine = regexp.MustCompile(`(?im)\A(\s|#.*$)*\{|^\s*["']?chains["']?\s*:`)
	envLine    = regexp.MustCompile(`(?m)^\s*(export\s+)?[A-Za-z_][\w.]*\s*=`)
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func isConfig(source, content string) bool {
	return hasExtension(source, ".yaml", ".yml") || configLine.MatchString(content)
}

// listIn returns the URLs of a .env file, a JSON array or a plain list, as a list that has been checked.
func listIn(content string) (list string, err error) {
	var array []string
	switch {
	case len(content) > endpoint.MaxListBytes:
		list = content
	case envLine.MatchString(lineEnds.Replace(content)):
		list, err = listInEnv(lineEnds.Replace(content))
	case json.Unmarshal([]byte(content), &array) == nil: // in which a / or an & may be escaped
		list = `"` + strings.Join(array, "\"\n\"") + `"`
	default:
		list = content
	}
	if err == nil {
		_, err = endpoint.ParseList(list)
	}
	return list, err
}
