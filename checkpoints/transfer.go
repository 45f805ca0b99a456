package checkpoints

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"slices"
)

// transferBytes bounds the data that a transfer holds at a time, unless one record is longer.
const transferBytes = 8 << 20

// Transfer copies a thread's records to another backend, and reads each back to compare. The thread
// must not change meanwhile. Records are not decoded, so no key is needed and damage is copied as
// it is. It is safe to repeat.
func Transfer(ctx context.Context, from, to Backend, thread int64) error {
	left, err := from.Find(ctx, thread, Filter{WithoutData: true})
	if err != nil || len(left) == 0 {
		return err
	}
	slices.Reverse(left)
	// The spans leave no gaps, so that a record which only the target has is noticed.
	for span := (Filter{}); len(left) > 0; span = (Filter{From: span.Below}) {
		for size := 0; len(left) > 0 && size < transferBytes; left = left[1:] {
			size += left[0].DataSize
		}
		if len(left) > 0 {
			span.Below = left[0].Seq
		}
		records, err := from.Find(ctx, thread, span)
		if err != nil {
			return err
		}
		if err := to.Fill(ctx, thread, records); err != nil {
			return err
		}
		stored, err := to.Find(ctx, thread, span)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(records, stored, sameRecord) {
			return fmt.Errorf("its records from %d on did not read back as they were written", span.From)
		}
	}
	return nil
}

func sameRecord(a, b Record) bool {
	same := bytes.Equal(a.Data, b.Data)
	a.Data, b.Data, a.DataSize, b.DataSize = nil, nil, 0, 0
	return same && reflect.DeepEqual(a, b)
}
