package topic

// heldSamples bounds the pins that HeldBytes looks at. Where there are more, most are shared and
// so alike in size, and a sample stands for them well.
const heldSamples = 2 * exactPins

// HeldBytes estimates the chunks that have left the log, and are stored only because they are pinned.
func (p *Partition) HeldBytes() int64 {
	count, straddles := p.find(p.Start.Offset)
	var bytes int64
	if straddles {
		bytes = p.bytesBelowStart(p.pins[count])
	}
	samples, sampled := min(count, heldSamples), int64(0)
	for i := range samples {
		sampled += p.bytesBelowStart(p.pins[i*count/samples])
	}
	return bytes + sampled*int64(count)/int64(max(samples, 1))
}

func (p *Partition) bytesBelowStart(pin *Pin) int64 {
	if pin.End <= p.Start.Offset && pin.bytes < sharedPinBytes {
		return pin.bytes
	}
	// A pin's size is not stored, so one that was restored claims to be full.
	offsets := min(pin.End, p.Start.Offset) - pin.First
	return int64(float64(offsets) * float64(p.Start.Bytes) / float64(max(p.Start.Offset, 1)))
}
