package delta

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"sync"
)

const (
	blockSize = 16
	// A shorter match is left to the compressor.
	minCopySize = 32
	tableBits   = 15
	// stepSize is about how many bytes the varints of one insertion and one copy take.
	stepSize = 6
)

// Encode returns a delta from base to target, or nil as soon as it is clear that the delta would be
// longer than limit. Neither input may be longer than MaxSize.
func Encode(base, target []byte, limit int) []byte {
	copies, ok := findCopies(base, target, limit)
	if !ok {
		return nil
	}
	out := binary.AppendUvarint(nil, uint64(len(base)))
	out = binary.AppendUvarint(out, uint64(len(target)))
	insert := func(literal []byte) {
		if len(literal) > 0 {
			out = append(binary.AppendUvarint(out, uint64(len(literal))<<1), literal...)
		}
	}
	at := 0
	for _, c := range copies {
		insert(target[at:c.at])
		out = binary.AppendUvarint(out, uint64(c.size)<<1|1)
		out = binary.AppendUvarint(out, uint64(c.from))
		at = c.at + c.size
	}
	insert(target[at:])
	if len(out) > limit {
		return nil
	}
	return out
}

func findCopies(base, target []byte, limit int) (copies []step, ok bool) {
	blocks := indexBlocks(base)
	defer indexes.Put(blocks)

	// A match is found only some way after its start and then extended backwards, so the limit
	// needs some slack.
	slack := 256*blocks.stride + 4096
	covered, saved, shift := 0, 0, 0
	for at := 0; at+minCopySize <= len(target); {
		// First try the same shift as the last copy, which matches after an edit in place.
		from := at + shift
		if !sameBlock(base, from, target, at) {
			from = int(blocks.offsets[blocks.slot(target[at:])])
		}
		if sameBlock(base, from, target, at) {
			ahead := commonPrefix(base[from:], target[at:])
			behind := commonSuffix(base[:from], target[covered:at])
			if ahead+behind >= minCopySize {
				found := step{at: at - behind, from: from - behind, size: behind + ahead}
				// In repetitive data the first matches are often with the wrong repetition, so
				// merge earlier copies into this one where possible.
				for len(copies) > 0 {
					last := copies[len(copies)-1]
					gap := found.at - last.at
					if !bytes.HasSuffix(base[:found.from], target[last.at:found.at]) {
						break
					}
					found = step{at: last.at, from: found.from - gap, size: found.size + gap}
					copies, saved = copies[:len(copies)-1], saved-(last.size-stepSize)
				}
				copies = append(copies, found)
				saved = saved + found.size - stepSize
				shift, covered = from-at, at+ahead
				at = covered
				continue
			}
		}
		if at-saved-slack > limit {
			return nil, false
		}
		// Take larger steps through new content. An odd step still reaches every alignment.
		at += 1 + 2*min((at-covered)>>9, 15)
	}
	return copies, true
}

// index finds blocks of the base by their hash. It samples a long base more thinly.
type index struct {
	offsets      [1 << tableBits]uint32
	bits, stride int
}

var indexes = sync.Pool{New: func() any { return new(index) }}

func indexBlocks(base []byte) *index {
	x := indexes.Get().(*index)
	x.stride = max(blockSize, 1<<bits.Len(uint(len(base)>>(tableBits-1))))
	x.bits = min(tableBits, bits.Len(uint(len(base)/x.stride))+2)
	clear(x.offsets[:1<<x.bits])
	if len(base) < blockSize {
		return x
	}
	// Index backwards, so that the first repetition of a block wins, since it allows
	// the longest match.
	for at := (len(base) - blockSize) / x.stride * x.stride; at >= 0; at -= x.stride {
		x.offsets[x.slot(base[at:])] = uint32(at)
	}
	return x
}

func (x *index) slot(block []byte) uint64 {
	low, high := binary.LittleEndian.Uint64(block), binary.LittleEndian.Uint64(block[8:])
	return (bits.RotateLeft64(low*0x9E3779B185EBCA87, 31) ^ high) * 0xC2B2AE3D27D4EB4F >> (64 - x.bits)
}

func sameBlock(base []byte, from int, target []byte, at int) bool {
	return from+blockSize <= len(base) && [blockSize]byte(base[from:]) == [blockSize]byte(target[at:])
}

func commonPrefix(a, b []byte) int {
	n, shared := 0, min(len(a), len(b))
	for _, chunk := range [...]int{1024, 32} {
		for n+chunk <= shared && bytes.Equal(a[n:n+chunk], b[n:n+chunk]) {
			n += chunk
		}
	}
	for n < shared && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b []byte) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
