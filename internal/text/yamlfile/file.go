// Package yamlfile reads a hand-written YAML file into a struct, strictly, and writes one that it can read.
//
// It walks the syntax tree itself for two reasons. Every error, also one found after reading, must
// give a line and a field. And a value is read as its field's type, not as YAML's guess, so that
// the secret 0123 and the version 1.10 stay as they were typed.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a file. MaxValues counts what aliases expand to.
const (
	MaxBytes  = 4 << 20
	MaxValues = 1 << 20
	MaxDepth  = 64
)

// Validator is a value that checks itself once it has been read. Its error gets the value's line.
type Validator interface{ Validate() error }

// File remembers where each field stood.
type File struct {
	name  string
	lines map[string]int
	nulls []string
}

// Read decodes the named file over into, a pointer whose values are the defaults.
func Read(path string, into any) (*File, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return Decode(path, r, into)
}

// Decode is Read for a stream. Fields go by their yaml tag, or else their json tag.
func Decode(name string, r io.Reader, into any) (*File, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", name, MaxBytes)
	}
	body, err := parse(name, string(text))
	if err != nil {
		return nil, err
	}
	d := decoder{File: &File{name: name, lines: map[string]int{"": 1}}, anchors: map[string]ast.Node{}}
	if body == nil {
		return d.File, nil
	}
	for _, node := range ast.Filter(ast.AnchorType, body) {
		anchor := node.(*ast.AnchorNode)
		name := anchor.Name.GetToken()
		if d.anchors[name.Value] != nil {
			return nil, fmt.Errorf("%s:%d: the anchor &%s is defined twice", d.name, name.Position.Line, name.Value)
		}
		d.anchors[name.Value] = anchor.Value
	}
	return d.File, d.decode("", body, reflect.ValueOf(into).Elem())
}

// parse returns the file's one document, or nil if it is empty.
func parse(name, text string) (body ast.Node, err error) {
	if err := checkText(name, text); err != nil {
		return nil, err
	}
	// The parser counts a comment that ends in CRLF as two lines.
	tokens := lexer.Tokenize(strings.ReplaceAll(text, "\r\n", "\n"))
	if err := checkDepth(name, tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok {
		return nil, fmt.Errorf("%s:%d: %s", name, syntax.GetToken().Position.Line, syntax.GetMessage())
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, fmt.Errorf("%s:%d: a second document starts here, and the file may hold only one", name, lineOf(doc.Body))
		}
		body = doc.Body
	}
	return body, nil
}

// falseSpace finds a tab or a no-break space in the indentation, or the latter after a field's colon.
var falseSpace = regexp.MustCompile(`^ *[\t\x{a0}]\s*[^\s#]|^[ -]*\w+:\x{a0}`)

// checkText names the faults that an editor does not show, which the parser would misread or
// describe by their effect.
func checkText(name, text string) error {
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) {
			return fmt.Errorf("%s:%d: this line is not UTF-8: save the file as UTF-8", name, i+1)
		}
		// JSON is YAML too, and may be indented with tabs.
		if falseSpace.MatchString(line) && !strings.HasPrefix(text, "{") {
			return fmt.Errorf("%s:%d: this line has a tab or a no-break space where YAML needs plain spaces", name, i+1)
		}
	}
	return nil
}

// checkDepth runs first because the parser's memory grows with the square of the depth.
func checkDepth(name string, tokens token.Tokens) error {
	brackets, dashes := 0, 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.SequenceEntryType:
			dashes++
		default:
			dashes = 0
		}
		if brackets+dashes > MaxDepth {
			return fmt.Errorf("%s:%d: nested deeper than the limit of %d", name, t.Position.Line, MaxDepth)
		}
	}
	return nil
}

func lineOf(node ast.Node) int { return node.GetToken().Position.Line }

// Has reports whether the file gives a field, named like "users[2].roles".
func (f *File) Has(field string) bool { return f.lines[field] != 0 }

// Nulls lists the fields within parent for which the file writes null or ~, by their names
// within it. A field that is left blank, as a template may leave it, is not among them.
func (f *File) Nulls(parent string) (fields []string) {
	for _, field := range f.nulls {
		if within, ok := strings.CutPrefix(field, parent+"."); ok {
			fields = append(fields, within)
		}
	}
	return fields
}

// At puts the file's name, a field's line and its name before err. A field that the file omits
// gets the line of what holds it. A nil File, for values that came from elsewhere, adds only the field.
func (f *File) At(field string, err error) error {
	if field != "" {
		err = fmt.Errorf("%s: %w", field, err)
	}
	if f == nil {
		return err
	}
	for !f.Has(field) {
		field = field[:max(0, strings.LastIndexAny(field, ".["))]
	}
	return fmt.Errorf("%s:%d: %w", f.name, f.lines[field], err)
}

// Within is At for an error from elsewhere about something in parent. It points at the longest
// field of parent that the message names, or else at parent.
func (f *File) Within(parent string, err error) error {
	field := parent
	for word := range strings.FieldsSeq(err.Error()) {
		named := parent + "." + strings.TrimPrefix(strings.Trim(word, `:;,.()'`), "body.")
		if f.Has(named) && len(named) > len(field) {
			field = named
		}
	}
	return f.At(field, err)
}
