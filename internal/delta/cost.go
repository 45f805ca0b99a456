package delta

import "encoding/binary"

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
