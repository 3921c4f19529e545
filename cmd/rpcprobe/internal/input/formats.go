package input

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
)

// No URL starts as one of these does, so the content tells a file's kind whatever its name.
var (
	configLine = regexp.MustCompile(`(?im)^\s*(\{|["']?chains["']?\s*:)`)
	envLine    = regexp.MustCompile(`(?m)^\s*(export\s+)?[A-Za-z_][\w.]*\s*=`)
)

func isConfig(source, content string) bool {
	return hasExtension(source, ".yaml", ".yml") || configLine.MatchString(content)
}

// listIn returns the URLs of a .env file, a JSON array or a plain list, as a list that has been checked.
func listIn(content string) (list string, err error) {
	var array []string
	switch {
	case len(content) > endpoint.MaxListBytes:
		list = content
	case envLine.MatchString(content):
		list, err = listInEnv(content)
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

// urlVariables are the names that a .env file's URLs may have. No other is used, as it may be the address of anything.
var urlVariables = []string{"RPC_URLS", "RPC_URL", "ETH_RPC_URL"}

func listInEnv(content string) (string, error) {
	values, err := parseEnv(content)
	if err != nil {
		return "", err
	}
	names := slices.Sorted(maps.Keys(values))
	for _, wanted := range urlVariables {
		at := slices.Index(names, wanted)
		if at < 0 {
			at = slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
		}
		if at < 0 {
			continue
		}
		list := values[names[at]]
		if _, rest, isUnset := strings.Cut(list, unsetMark); isUnset {
			name, _, _ := strings.Cut(rest, unsetMark)
			if name != strings.ToUpper(name) { // it may be the rest of a password
				return "", fmt.Errorf("%s has a $ before a name that is not set; for a dollar sign, use single quotes", wanted)
			}
			return "", fmt.Errorf("%s needs the variable %.40s, which is not set", wanted, name)
		}
		if strings.TrimSpace(list) == "" {
			return "", fmt.Errorf("%s is empty", wanted)
		}
		return list, nil
	}
	return "", fmt.Errorf("it is a .env file that gives no value to any of %s", strings.Join(urlVariables, ", "))
}

// unsetMark surrounds the name of a variable that is needed and is not set, which would otherwise expand to nothing.
const unsetMark = "\x00"

var (
	// plainReference matches $NAME and ${NAME}, but not one with a default.
	plainReference = regexp.MustCompile(`\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))`)
	// emptyValue matches a line that gives a variable no value, as a template does.
	emptyValue = regexp.MustCompile(`(?m)^[ \t]*(export[ \t]+)?\w+[ \t]*=[ \t]*(""|'')?[ \t]*([ \t]#.*)?\r?$`)
	lineNumber = regexp.MustCompile(`^line \d+`)
)

// parseEnv follows Docker Compose: a variable of the environment goes before one of the file.
func parseEnv(content string) (map[string]string, error) {
	// Every variable that is used without a default starts out marked, so one that is set too late, or never, shows.
	// The marks share the file's first line, which keeps the numbers in errors right.
	var marks strings.Builder
	for _, match := range plainReference.FindAllStringSubmatch(content, -1) {
		name := match[1] + match[2]
		fmt.Fprintf(&marks, "%s='%s' ", name, unsetMark+name+unsetMark)
	}
	values, err := dotenv.UnmarshalWithLookup(marks.String()+emptyValue.ReplaceAllString(content, ""), func(name string) (string, bool) {
		value := os.Getenv(name)
		return value, value != ""
	})
	if err != nil { // whose text quotes the file
		return nil, fmt.Errorf("%s is not of the form NAME=value, or has a quote or a ${ that is not closed", cmp.Or(lineNumber.FindString(err.Error()), "a line"))
	}
	return values, nil
}
