package event

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// KafkaCodec is the compression of a record batch.
type KafkaCodec uint8

// The values are Kafka's.
const (
	KafkaUncompressed KafkaCodec = iota
	KafkaGzip
	KafkaSnappy
	KafkaLZ4
	KafkaZstd
)

var errKafkaBomb = fmt.Errorf("%w: a batch decompresses to more than the limit of %d bytes", ErrTooLarge, MaxKafkaBatchBytes)

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxKafkaBatchBytes))
	})
	// A stream can stop at any limit, but first allocates the whole window that the frame asks for.
	zstdStreams = sync.Pool{New: func() any {
		const usualWindowBytes = 8 << 20
		r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(usualWindowBytes)) // The options are valid.
		return r
	}}
)

func (c KafkaCodec) decompress(in []byte, limit int) (out []byte, err error) {
	switch c {
	case KafkaUncompressed:
		return in, nil
	case KafkaGzip:
		out, err = decompressGzip(in, limit)
	case KafkaSnappy:
		out, err = decompressSnappy(in, limit)
	case KafkaLZ4:
		out, err = decompressLZ4(in, limit)
	case KafkaZstd:
		out, err = decompressZstd(in, limit)
	default:
		return nil, fmt.Errorf("%w: %d", ErrKafkaCodec, c)
	}
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return nil, fmt.Errorf("%w: it does not decompress: %w", ErrKafkaInvalid, err)
	}
	return out, err
}

func decompressGzip(in []byte, limit int) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(in)); err != nil {
		return nil, err
	}
	return readBatch(r, limit)
}

func decompressLZ4(in []byte, limit int) ([]byte, error) {
	r := lz4Readers.Get().(*lz4.Reader)
	defer lz4Readers.Put(r)
	r.Reset(bytes.NewReader(in))
	return readBatch(r, limit)
}

func readBatch(r io.Reader, limit int) ([]byte, error) {
	out, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(out) > limit {
		return nil, errKafkaBomb
	}
	return out, err
}

func decompressZstd(in []byte, limit int) (out []byte, err error) {
	var decoder *zstd.Decoder
	if limit < MaxKafkaBatchBytes {
		decoder = zstdStreams.Get().(*zstd.Decoder)
		defer zstdStreams.Put(decoder)
		if err = decoder.Reset(bytes.NewReader(in)); err == nil {
			out, err = readBatch(decoder, limit)
		}
	} else if decoder, err = zstdDecoder(); err == nil {
		out, err = decoder.DecodeAll(in, nil)
	}
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return nil, errKafkaBomb
	}
	return out, err
}

// Java's snappy library frames its blocks: this magic, two version numbers, then each block after
// its length. Other clients send one bare block.
const (
	xerialMagic       = "\x82SNAPPY\x00"
	xerialHeaderBytes = 16
)

func decompressSnappy(in []byte, limit int) (out []byte, err error) {
	if len(in) < xerialHeaderBytes || string(in[:len(xerialMagic)]) != xerialMagic {
		return appendSnappyBlock(nil, in, limit)
	}
	for in = in[xerialHeaderBytes:]; len(in) > 0; {
		if len(in) < 4 || int64(binary.BigEndian.Uint32(in)) > int64(len(in)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(in))
		if out, err = appendSnappyBlock(out, in[4:end], limit); err != nil {
			return nil, err
		}
		in = in[end:]
	}
	return out, nil
}

func appendSnappyBlock(out, block []byte, limit int) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	if n > limit-len(out) {
		return nil, errKafkaBomb
	}
	out = slices.Grow(out, n)[:len(out)+n]
	// The lenient decoder also takes S2's extensions, which no Kafka consumer could read back.
	_, err = snappy.DecodeStrict(out[len(out)-n:], block)
	return out, err
}
