// Package batch divides a long list by size, so that the memory for reading it does not grow with its length.
package batch

import "iter"

// MaxBytes is about how much of a list is in memory at a time, unless one item is larger.
const MaxBytes = 4 << 20

// Fit returns how many of the first items make up one batch. It is at least one, if there are any.
func Fit[T any](items []T, size func(T) int) int {
	total := 0
	for i, item := range items {
		total += size(item)
		if total > MaxBytes {
			return max(i, 1)
		}
	}
	return len(items)
}

// Split yields consecutive batches.
func Split[T any](items []T, size func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for rest := items; len(rest) > 0; {
			count := Fit(rest, size)
			if !yield(rest[:count]) {
				return
			}
			rest = rest[count:]
		}
	}
}
