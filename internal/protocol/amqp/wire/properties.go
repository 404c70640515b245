package wire

// Property is one of the properties of a message, in their order on the wire.
type Property int

// The properties.
const (
	ContentType Property = iota
	ContentEncoding
	Headers
	DeliveryMode
	Priority
	CorrelationID
	ReplyTo
	Expiration
	MessageID
	SentAt
	Type
	UserID
	AppID
	ClusterID
	numProperties
)

func (p Property) flag() uint16 { return 1 << (15 - p) }

// Properties holds each property's bytes, without any length before them; nil if it is absent.
type Properties [numProperties][]byte

// Parse reads the property flags and list of a content header, and checks its headers.
func (p *Properties) Parse(raw []byte) error {
	if err := p.Split(raw); err != nil {
		return err
	}
	_, err := ParseTable(p[Headers])
	return err
}

// Split is Parse for bytes that have been through it before. It never writes to them.
func (p *Properties) Split(raw []byte) error {
	d := Decode(raw)
	flags := d.Short()
	if flags&(ClusterID.flag()-1) != 0 {
		return malformed("unknown property flags %#x", flags)
	}
	for i := range numProperties {
		switch {
		case flags&i.flag() == 0:
			p[i] = nil
		case i == Headers:
			p[i] = d.LongBytes()
		case i == DeliveryMode, i == Priority:
			p[i] = d.take(1)
		case i == SentAt:
			p[i] = d.take(8)
		default:
			p[i] = d.ShortBytes()
		}
	}
	return d.End()
}

// Append appends what Parse reads.
func (p *Properties) Append(b []byte) []byte {
	var flags uint16
	for i := range numProperties {
		if p[i] != nil {
			flags |= i.flag()
		}
	}
	w := Writer{Bytes: b}
	w.Short(flags)
	for i := range numProperties {
		switch {
		case p[i] == nil:
		case i == Headers:
			w.LongBytes(p[i])
		case i == DeliveryMode, i == Priority, i == SentAt:
			w.raw(p[i])
		default:
			w.Octet(uint8(len(p[i]))).raw(p[i])
		}
	}
	return w.Bytes
}
