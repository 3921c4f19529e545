// Package yamlconf fills a struct from YAML, strictly. Its errors give the key
// and the line, and never a value, which may be a secret: the YAML library's own do.
package yamlconf

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/mfridman/interpolate"
	"go.yaml.in/yaml/v3"

	"github.com/rpcrotor/rpcrotor/internal/text"
)

// Lines holds the line of each key that was read, by its path, as in "chains.base.urls[0]".
type Lines map[string]int

// Source says how the keys that were read were written.
type Source struct {
	Lines  Lines
	Quoted map[string]bool // by path, like Lines
}

// maxNodes stops aliases from making a small file into a huge value.
const maxNodes = 200_000

// Decode fills the struct that out points to. A key is a field's name in
// snake_case, in any letter case. Variables in a value are taken from the environment. The value
// at a path for which skip is true is not read, and neither is a top-level key that starts with "x-".
func Decode(data []byte, out any, skip func(path string, depth int) bool) (Source, error) {
	var doc, extra yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(data))
	switch err := stream.Decode(&doc); {
	case errors.Is(err, io.EOF):
		return Source{}, errors.New("the file is empty")
	case err != nil:
		return Source{}, syntaxError(err, data)
	}
	if err := stream.Decode(&extra); err == nil && extra.Content[0].Tag != "!!null" || err != nil && !errors.Is(err, io.EOF) {
		return Source{}, errors.New("the file holds more than one YAML document")
	}
	d := decoder{lines: Lines{}, quoted: map[string]bool{}, skip: skip}
	return Source{d.lines, d.quoted}, d.fill(doc.Content[0], reflect.ValueOf(out).Elem(), "")
}

var flowVariable = regexp.MustCompile(`[\[{,]\s*[^\s"']*\$\{`)

func syntaxError(err error, data []byte) error {
	message := text.Clean(strings.TrimPrefix(err.Error(), "yaml: "), 200)
	switch {
	case flowVariable.Match(data):
		message += ` (inside [ ] or { }, put quotes around a value with ${NAME})`
	case bytes.Contains(data, []byte("```")):
		message += " (remove the ``` lines of Markdown)"
	case bytes.Contains(data, []byte("\u00a0")):
		message += " (the file holds a no-break space: type a plain one)"
	case bytes.Contains(data, []byte("\n\t")):
		message += " (indent with spaces, not tabs)"
	}
	return errors.New(message)
}

type decoder struct {
	lines  Lines
	quoted map[string]bool
	nodes  int
	depth  int // the keys above the one that is being read
	skip   func(path string, depth int) bool
}

func fail(n *yaml.Node, path, format string, args ...any) error {
	if path != "" {
		path += ": "
	}
	return fmt.Errorf("line %d: %s%s", n.Line, path, fmt.Sprintf(format, args...))
}

func (d *decoder) fill(n *yaml.Node, v reflect.Value, path string) error {
	d.nodes++
	if d.nodes > maxNodes {
		return fail(n, "", "the file expands to over %d values", maxNodes)
	}
	if _, seen := d.lines[path]; !seen {
		d.lines[path] = n.Line
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	switch _, isText := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); {
	case n.Tag == "!!null":
		return fail(n, path, "has no value")
	case isText:
		return d.scalar(n, v, path)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.fill(n, v.Elem(), path)
	case v.Kind() == reflect.Struct || v.Kind() == reflect.Map:
		return d.mapping(n, v, path, map[string]bool{})
	case v.Kind() == reflect.Slice:
		items := itemsOf(n)
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if err := d.fill(item, v.Index(i), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
		return nil
	}
	return d.scalar(n, v, path)
}

// mapping fills a struct or a map, leaving alone the keys that are already set.
func (d *decoder) mapping(n *yaml.Node, v reflect.Value, path string, set map[string]bool) error {
	if n.Kind != yaml.MappingNode {
		return fail(n, path, "must be a block of \"key: value\" lines")
	}
	var merged []*yaml.Node
	own := map[string]bool{}
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.Tag == "!!merge" {
			merged = append(merged, itemsOf(value)...)
			continue
		}
		if path == "" && strings.HasPrefix(strings.ToLower(key.Value), "x-") { // a place for anchors, as in Docker Compose
			continue
		}
		if path == "" && d.skip(strings.ToLower(key.Value), 1) { // a section that another reader knows
			continue
		}
		name, into, err := member(v, key.Value)
		if err != nil {
			return fail(key, path, "%v", err)
		}
		at := strings.TrimPrefix(path+"."+name, ".")
		if own[name] {
			return fail(key, at, "is given twice")
		}
		own[name] = true
		if set[name] {
			continue
		}
		set[name], d.lines[at] = true, key.Line
		if d.skip(at, d.depth+1) {
			continue
		}
		d.depth++
		if err := d.fill(value, into, at); err != nil {
			return err
		}
		d.depth--
		if v.Kind() == reflect.Map {
			v.SetMapIndex(reflect.ValueOf(name), into)
		}
	}
	d.nodes += len(n.Content) + 1
	for _, other := range merged { // of which the first to have a key wins
		if d.nodes > maxNodes {
			return fail(n, path, "merges itself, or too much")
		}
		if err := d.mapping(cmp.Or(other.Alias, other), v, path, set); err != nil {
			return err
		}
	}
	return nil
}

// itemsOf lets a list of one go without its dash.
func itemsOf(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

var (
	plainKey  = regexp.MustCompile(`^[\pL\pN_. -]{1,40}$`)
	wordStart = regexp.MustCompile(`([a-z])([A-Z])`)
	joiners   = strings.NewReplacer("_", "", "-", "", " ", "")
)

// member returns the key's usual spelling, and the value to fill for it.
func member(v reflect.Value, key string) (string, reflect.Value, error) {
	if !plainKey.MatchString(key) {
		return "", v, errors.New("a key must be a short, plain name")
	}
	if v.Kind() == reflect.Map {
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		return key, reflect.New(v.Type().Elem()).Elem(), nil
	}
	var known []string
	for field, value := range v.Fields() {
		if field.Tag.Get("yaml") == "-" {
			continue
		}
		name := strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_$2"))
		if strings.EqualFold(joiners.Replace(key), field.Name) {
			return name, value, nil
		}
		known = append(known, name)
	}
	return "", v, fmt.Errorf("unknown key %q (the keys here are %s)", key, strings.Join(known, ", "))
}

// environment takes a variable that is empty for one that is not set.
var environment = interpolate.LookupFunc(func(name string) (string, bool) {
	value := strings.TrimSpace(os.Getenv(name))
	return value, value != ""
})

// IsReference reports that $name in a text is surely meant as a variable. Otherwise the name may be the rest of a password, and must not be shown.
func IsReference(text, name string) bool {
	afterDelimiter := regexp.MustCompile(`(^|[^\pL\pN])\$` + regexp.QuoteMeta(name))
	return strings.Contains(text, "${"+name) || name == strings.ToUpper(name) && afterDelimiter.MatchString(text)
}

// expand runs after parsing, so that a variable's value cannot change the file's structure.
func expand(value string) (string, error) {
	expanded, err := interpolate.Expand(value, environment, interpolate.WithNoUnset())
	unset, isUnset := errors.AsType[*interpolate.UnsetVariableError](err)
	switch {
	case isUnset && IsReference(value, unset.Name):
		return "", fmt.Errorf("needs the environment variable %s, which is not set", unset.Name)
	case isUnset: // what follows the $ may be the rest of a password
		return "", errors.New("has a $ before a name that is not in the environment; for a dollar sign, write $$")
	case err != nil:
		return "", errors.New("has a ${ that is not of the form ${NAME} or ${NAME:-default}")
	}
	return expanded, nil
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, path string) error {
	if n.Kind != yaml.ScalarNode {
		return fail(n, path, "must be a single value")
	}
	if n.Style == yaml.FoldedStyle && strings.Contains(" "+n.Value, " #") {
		return fail(n, path, "has a # in a block after >, which joins its lines, so the comment would hide all that follows: use | or a list")
	}
	d.quoted[path] = n.Style == yaml.SingleQuotedStyle || n.Style == yaml.DoubleQuotedStyle
	value, err := expand(n.Value)
	if err != nil {
		return fail(n, path, "%v", err)
	}
	switch into := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		err = into.UnmarshalText([]byte(value))
	case *string:
		*into = value
	case *time.Duration:
		*into, err = ParseDuration(value)
	default:
		err = number(value, v)
	}
	if err != nil {
		return fail(n, path, "%v", err)
	}
	return nil
}

// ParseDuration reads a time that is not negative, in any letter case and with any spaces.
func ParseDuration(value string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
	if err != nil || d < 0 {
		return 0, errors.New("must be a time with its unit, such as 3s or 500ms; the largest unit is h")
	}
	return d, nil
}

// Leading zeros are left out, as YAML would read them as octal.
var wholeNumber = regexp.MustCompile(`^(0|[1-9][0-9_]*|0x[0-9a-fA-F]+)$`)

// number reads a number or a truth value, quoted or not.
func number(value string, v reflect.Value) error {
	value = strings.ToLower(strings.TrimSpace(value))
	err := (&yaml.Node{Kind: yaml.ScalarNode, Value: value}).Decode(v.Addr().Interface())
	switch {
	case v.Kind() == reflect.Bool && (err != nil || value == ""):
		return errors.New("must be true or false")
	case v.CanFloat() && (err != nil || value == "" || !(v.Float() >= 0)):
		return errors.New("must be a number, and not negative")
	case (v.CanInt() || v.CanUint()) && (err != nil || !wholeNumber.MatchString(value)):
		return errors.New("must be a whole number, not negative and with no leading zero")
	}
	return nil
}
