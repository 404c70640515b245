package wire

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

func nested(depth int) Table {
	var table Table
	for range depth - 1 {
		table = Table{}.With("in", Nested(table))
	}
	return table
}

func TestNestingIsBounded(t *testing.T) {
	if _, err := ParseTable(nested(MaxNesting)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := ParseTable(nested(MaxNesting + 1)); !errors.Is(err, ErrMalformed) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestCelerysLargeIntegersBecomeReadable(t *testing.T) {
	table, err := ParseTable([]byte("\x01aA\x00\x00\x00\x09L\x00\x00\x00\x01\x00\x00\x00\x00"))
	if want := (Table{}).With("a", Array(Int(1<<32))); err != nil || !bytes.Equal(table, want) {
		t.Errorf("got %q, %v; want %q", table, err, want)
	}
}

func TestText(t *testing.T) {
	for want, v := range map[string]Value{
		"-1":                   {'b', []byte{0xff}},
		"255":                  {'B', []byte{0xff}},
		"-2":                   {'s', []byte{0xff, 0xfe}},
		"4294967295":           {'i', []byte{0xff, 0xff, 0xff, 0xff}},
		"-9223372036854775808": Int(math.MinInt64),
		"0.1":                  {'f', []byte{0x3d, 0xcc, 0xcc, 0xcd}},
		"12.30":                {TagDecimal, []byte{2, 0, 0, 0x04, 0xce}},
		"true":                 Bool(true),
		"1970-01-01T00:01:00Z": Timestamp(60),
		`{"a":[1,"2","NaN",null],"b":false}`: Nested(Table{}.With("b", Bool(false)).
			With("a", Array(Int(1), String("2"), Float(math.NaN()), Value{Tag: TagVoid}))),
	} {
		if got := string(v.Text()); got != want {
			t.Errorf("tag %c gives %s, want %s", v.Tag, got, want)
		}
	}
}

func TestLongShortStringIsCutBetweenCharacters(t *testing.T) {
	var w Writer
	d := Decode(w.ShortString(strings.Repeat("é", 200)).Bytes)
	if got := d.ShortString(); len(got) != 254 || !utf8.ValidString(got) || d.End() != nil {
		t.Errorf("got %d bytes, %q", len(got), got)
	}
}

func FuzzTable(f *testing.F) {
	f.Add([]byte(Table{}.With("a", Array(Int(1), String("b"), Timestamp(2), Float(3))).With("n", Nested(nested(3)))))
	f.Add([]byte("\x01dD\x02\x00\x00\x00\x01\x01vV\x01xx\x00\x00\x00\x00"))
	f.Add([]byte("\x01aS\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		table, err := ParseTable(bytes.Clone(raw))
		if err != nil {
			return
		}
		if again := table.Without(func(string) bool { return false }); !bytes.Equal(again, table) {
			t.Errorf("%q is written back as %q", table, again)
		}
		if len(Nested(table).Text()) == 0 {
			t.Errorf("%q has no text", table)
		}
	})
}

func FuzzProperties(f *testing.F) {
	f.Add((&Properties{ContentType: []byte("a/b"), Headers: nested(2), Priority: {1}, SentAt: make([]byte, 8), AppID: {}}).Append(nil))
	f.Add([]byte{0, 1})
	f.Fuzz(func(t *testing.T, raw []byte) {
		raw = bytes.Clone(raw)
		var p Properties
		if p.Parse(raw) == nil && !bytes.Equal(p.Append(nil), raw) {
			t.Errorf("%q is written back as %q", raw, p.Append(nil))
		}
	})
}

// FuzzFrames checks that the frames read are exactly the input, however it is cut into reads.
func FuzzFrames(f *testing.F) {
	var w Writer
	w.Method(1, BasicPublish).Short(0).ShortString("x").ShortString("k").Flags(true).End()
	w.Content(1, []byte{0, 0}, make([]byte, 9000), 2*MinFrameBytes)
	w.Heartbeat()
	f.Add(w.Bytes)
	f.Add([]byte("\x03\x00\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, input []byte) {
		var read [2]Writer
		for i, source := range []io.Reader{bytes.NewReader(input), iotest.OneByteReader(bytes.NewReader(input))} {
			r := NewReader(source, 2*MinFrameBytes)
			for frame, err := r.Next(); err == nil; frame, err = r.Next() {
				read[i].begin(frame.Kind, frame.Channel).raw(frame.Payload).End()
			}
		}
		if !bytes.HasPrefix(input, read[0].Bytes) || !bytes.Equal(read[0].Bytes, read[1].Bytes) {
			t.Errorf("read %q at once and %q by bytes", read[0].Bytes, read[1].Bytes)
		}
	})
}
