// Package delta describes one byte string as copies from another, plus insertions.
//
// A delta is the base's length, the result's length, then steps. A step is
// length<<1 followed by that many bytes, or length<<1|1 followed by an offset
// in the base. Every number is an unsigned varint.
package delta

import (
	"encoding/binary"
	"errors"
	"sort"
)

// MaxSize is the greatest length of a base or a result.
const MaxSize = 512 << 20

var (
	errMalformed = errors.New("the delta is malformed")
	errWrongBase = errors.New("the delta was made for a base of another length")
)

// Delta is a parsed delta, whose steps are known to be in bounds.
type Delta struct {
	baseSize, size int
	steps          []step
}

// step produces size bytes at the offset at of the result. They are literal, or if that is nil,
// they are copied from the base at the offset from.
type step struct {
	at, size, from int
	literal        []byte
}

// Parse checks an encoded delta. The result refers to encoded.
func Parse(encoded []byte) (Delta, error) {
	ok := true
	number := func() int {
		value, width := binary.Uvarint(encoded)
		if width <= 0 || value > 2*MaxSize+1 {
			ok = false
			return 0
		}
		encoded = encoded[width:]
		return int(value)
	}
	d := Delta{baseSize: number(), size: number()}
	at := 0
	for ok && len(encoded) > 0 {
		head := number()
		next := step{at: at, size: head >> 1}
		switch {
		case next.size == 0 || next.size > d.size-at:
			return Delta{}, errMalformed
		case head&1 == 1:
			next.from = number()
			ok = ok && next.from <= d.baseSize-next.size
		case next.size > len(encoded):
			return Delta{}, errMalformed
		default:
			next.literal, encoded = encoded[:next.size], encoded[next.size:]
		}
		d.steps = append(d.steps, next)
		at += next.size
	}
	if !ok || at != d.size || max(d.size, d.baseSize) > MaxSize {
		return Delta{}, errMalformed
	}
	return d, nil
}

// Apply applies a chain of deltas, oldest first, to base. It does not build the intermediate
// values, unless combining the deltas would give too many steps.
func Apply(base []byte, chain []Delta) ([]byte, error) {
	if len(chain) == 0 {
		return base, nil
	}
	size := len(base)
	for _, d := range chain {
		if d.baseSize != size {
			return nil, errWrongBase
		}
		size = d.size
	}
	steps, ok := fold(chain)
	if !ok {
		half, err := Apply(base, chain[:len(chain)/2])
		if err != nil {
			return nil, err
		}
		return Apply(half, chain[len(chain)/2:])
	}
	result := make([]byte, 0, size)
	for _, s := range steps {
		if s.literal != nil {
			result = append(result, s.literal...)
		} else {
			result = append(result, base[s.from:s.from+s.size]...)
		}
	}
	return result, nil
}

// fold combines a chain into the steps of a single delta. It combines halves recursively, because
// adding one delta at a time is quadratic in the chain's length.
func fold(chain []Delta) (_ []step, ok bool) {
	if len(chain) == 1 {
		return chain[0].steps, true
	}
	first, okFirst := fold(chain[:len(chain)/2])
	second, okSecond := fold(chain[len(chain)/2:])
	if !okFirst || !okSecond {
		return nil, false
	}
	joined := make([]step, 0, len(first)+len(second))
	for _, s := range second {
		if s.literal != nil {
			joined = append(joined, s)
			continue
		}
		i := sort.Search(len(first), func(i int) bool { return first[i].at+first[i].size > s.from })
		for done := 0; done < s.size; i++ {
			skip := s.from + done - first[i].at
			part := step{at: s.at + done, size: min(first[i].size-skip, s.size-done), from: first[i].from + skip}
			if first[i].literal != nil {
				part.literal = first[i].literal[skip : skip+part.size]
			}
			joined = append(joined, part)
			done += part.size
		}
		if len(joined) > maxFoldedSteps {
			return nil, false
		}
	}
	return joined, true
}

// stepBytes is the size of a step in memory.
const stepBytes = 48

// maxFoldedSteps bounds the memory of fold. In a chain where each delta copies its base twice, the
// steps would double each time, up to one for every byte of the result.
const maxFoldedSteps = 1 << 18

// Measure returns the length of a delta's result, and the memory that parsing it would take. It allocates none.
func Measure(encoded []byte) (size, memory int) {
	number := func() int {
		value, width := binary.Uvarint(encoded)
		if width <= 0 {
			width = len(encoded)
		}
		encoded = encoded[width:]
		return int(min(value, 2*MaxSize+1))
	}
	number()
	for size = number(); len(encoded) > 0; memory += stepBytes {
		if head := number(); head&1 == 1 {
			number()
		} else {
			encoded = encoded[min(head>>1, len(encoded)):]
		}
	}
	return size, memory
}
