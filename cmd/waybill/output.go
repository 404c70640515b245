package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// output is a command's standard output. Names, keys and bodies come from other people, so all
// that it prints goes through printable: nothing in them can move the cursor or forge a row.
type output struct {
	w      io.Writer
	asJSON bool
	// open is the table that is gathering rows. Whatever is printed next ends it, and so does the end of show.
	open *table
	// err is the first failed write.
	err error
}

func newOutput(cmd *cobra.Command) *output {
	asJSON, _ := cmd.Flags().GetBool("json")
	return &output{w: cmd.OutOrStdout(), asJSON: asJSON}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// show prints value as JSON if --json was given, and otherwise calls forPeople.
func (o *output) show(value any, forPeople func()) error {
	if o.asJSON {
		return o.json(value)
	}
	forPeople()
	o.endTable()
	return o.err
}

// json prints value on one line.
func (o *output) json(value any) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	o.write(printableJSON(text.Bytes()))
	return o.err
}

// linef prints one line.
func (o *output) linef(format string, args ...any) {
	o.write([]byte(printable(fmt.Sprintf(format, args...)) + "\n"))
}

func (o *output) write(b []byte) {
	o.endTable()
	if o.err == nil {
		_, o.err = o.w.Write(b)
	}
}

// table gathers rows, to print them in aligned columns.
type table struct{ rows strings.Builder }

// table starts one; with no headings it is a list of labels and values.
func (o *output) table(headings ...any) *table {
	o.endTable()
	o.open = &table{}
	if len(headings) > 0 {
		o.open.row(headings...)
	}
	return o.open
}

// row shows an empty cell as a dash, so that every row has the same number of words.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	t.rows.WriteString(strings.Join(texts, "\t") + "\n")
}

// field adds a label and its value, unless that is empty.
func (t *table) field(label string, value any) {
	if fmt.Sprint(value) != "" {
		t.row(label, value)
	}
}

func (o *output) endTable() {
	if o.open == nil {
		return
	}
	var aligned bytes.Buffer
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, o.open.rows.String()) // A buffer takes every write.
	_ = w.Flush()
	o.open = nil
	o.write(aligned.Bytes())
}

// newProgressBar shows only on a terminal. A total of -1 is unknown.
func newProgressBar(w io.Writer, doing string, total int64, unit ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append(unit,
		progressbar.OptionSetWriter(w), progressbar.OptionSetVisibility(isTerminal(w)), progressbar.OptionSetDescription(doing),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0),
	)...)
}
