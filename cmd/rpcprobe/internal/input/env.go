package input

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/yamlconf"
)

// urlVariables are the names that a .env file's URLs may have. No other is used, as it may be the address of anything.
var urlVariables = []string{"RPC_URLS", "RPC_URL", "ETH_RPC_URL"}

func listInEnv(content string) (string, error) {
	values, err := parseEnv(content)
	if err != nil {
		return "", err
	}
	for _, wanted := range urlVariables {
		for _, name := range slices.Sorted(maps.Keys(values)) { // in which capitals come first
			list := values[name]
			if !strings.EqualFold(name, wanted) || strings.TrimSpace(list) == "" || list == marked(name) {
				continue
			}
			if _, rest, isUnset := strings.Cut(list, unsetMark); isUnset {
				unset, _, _ := strings.Cut(rest, unsetMark)
				return "", unsetError(content, wanted, unset)
			}
			if regexp.MustCompile(name + `[ \t]*=[ \t]*["']`).MatchString(content) {
				list = endpoint.Requote(list)
			}
			return list, nil
		}
	}
	return "", fmt.Errorf("it is a .env file that gives no value to any of %s", strings.Join(urlVariables, ", "))
}

func unsetError(content, user, unset string) error {
	if !yamlconf.IsReference(content, unset) {
		return fmt.Errorf("%s has a $ before a name that is not set; for a dollar sign, use single quotes", user)
	}
	return fmt.Errorf("%s needs the variable %.40s, which is not set", user, unset)
}

// unsetMark surrounds the name of a variable that is needed and is not set, which would otherwise expand to nothing.
const unsetMark = "\x00"

func marked(name string) string { return unsetMark + name + unsetMark }

const assignment = `(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*`

var (
	// plainReference matches $NAME and ${NAME}, but not one with a default.
	plainReference = regexp.MustCompile(`\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))`)
	comment        = regexp.MustCompile(`(?m)(^|[ \t])#[^"'\n]*$|^[ \t]*#.*`)
	// emptyValue matches a line that gives a variable no value, as a template does.
	emptyValue = regexp.MustCompile(assignment + `(""|'')?[ \t]*([ \t]#.*)?$`)
	// The library would take what follows a closing quote, and a URL on a line of its own, for other variables.
	afterQuote = regexp.MustCompile(assignment + `("([^"\\]|\\.)*"|'[^']*')[ \t]*[^\s#]`)
	urlScheme  = regexp.MustCompile(`(?i)^(https?|wss?)$`)
	lineNumber = regexp.MustCompile(`^line \d+`)
)

// parseEnv follows Docker Compose: a variable of the environment goes before one of the file.
func parseEnv(content string) (map[string]string, error) {
	if at := afterQuote.FindStringIndex(content); at != nil {
		return nil, fmt.Errorf("line %d goes on after its closing quote: put the whole value in one pair of quotes", 1+strings.Count(content[:at[1]], "\n"))
	}
	values, err := dotenv.UnmarshalWithLookup(withUnsetMarks(content), func(name string) (string, bool) {
		value := os.Getenv(name)
		return value, value != ""
	})
	if required, ok := errors.AsType[*template.MissingRequiredError](err); ok {
		return nil, unsetError(content, "it", required.Variable)
	} else if err != nil { // whose text quotes the file
		return nil, fmt.Errorf("%s is not of the form NAME=value, or has a quote or a ${ that is not closed", cmp.Or(lineNumber.FindString(err.Error()), "a line"))
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(values)), urlScheme.MatchString) {
		return nil, errors.New("it has both NAME=value lines and a URL on a line of its own: put a value of several lines in quotes")
	}
	return values, nil
}

// withUnsetMarks gives each variable that is used without a default a marked value, at first and
// wherever it is emptied, so that one which is set too late, or never, shows. It adds no line.
func withUnsetMarks(content string) string {
	values := map[string]string{}
	for _, match := range plainReference.FindAllStringSubmatch(comment.ReplaceAllString(content, ""), -1) {
		name := match[1] + match[2]
		values[name] = marked(name)
	}
	var start strings.Builder
	for name, value := range values {
		fmt.Fprintf(&start, "%s='%s' ", name, value)
	}
	return start.String() + emptyValue.ReplaceAllStringFunc(content, func(line string) string {
		name := emptyValue.FindStringSubmatch(line)[1]
		return fmt.Sprintf("%s='%s'", name, values[name])
	})
}
