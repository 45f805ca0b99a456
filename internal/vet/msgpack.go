package vet

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// LangGraph's extension types. Those up to lastCall hold [module, name, arguments, ...].
const (
	methodCall = 3
	lastCall   = 5
	lastKnown  = 8
)

var errMalformed = errors.New("a value that should be msgpack is not")

type packed struct {
	*msgpack.Decoder
	data []byte
	rest *bytes.Reader
}

func unpack(data []byte) packed {
	rest := bytes.NewReader(data)
	return packed{msgpack.NewDecoder(rest), data, rest}
}

// take returns the next bytes without copying them.
func (p packed) take(size int, err error) ([]byte, error) {
	if err != nil || size < 0 || size > p.rest.Len() {
		return nil, errMalformed
	}
	end, err := p.rest.Seek(int64(size), io.SeekCurrent)
	return p.data[int(end)-size : end], err
}

func (r Rules) msgpack(data []byte, depth int) error {
	if depth > maxDepth {
		return errMalformed
	}
	in := unpack(data)
	for left := 1; left > 0; left-- {
		code, err := in.PeekCode()
		items := 0
		switch {
		case err != nil:
		case msgpcode.IsExt(code):
			if err := r.extension(in, depth); err != nil {
				return err
			}
		case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
			items, err = in.DecodeArrayLen()
		case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
			items, err = in.DecodeMapLen()
			items *= 2
		case msgpcode.IsString(code), msgpcode.IsBin(code):
			_, err = in.take(in.DecodeBytesLen())
		default:
			err = in.Skip()
		}
		left += items
		if err != nil {
			return errMalformed
		}
	}
	if in.rest.Len() > 0 {
		return errMalformed
	}
	return nil
}

func (r Rules) extension(in packed, depth int) error {
	kind, size, err := in.DecodeExtHeader()
	content, err := in.take(size, err)
	if err != nil {
		return err
	}
	if kind < 0 || kind > lastKnown {
		return fmt.Errorf("a value has msgpack's extension %d, which this Cairn does not know to be harmless", kind)
	}
	// Check the content first, so that the call's parts are known to be well formed.
	if err := r.msgpack(content, depth+1); err != nil || kind > lastCall {
		return err
	}
	call := unpack(content)
	parts, errParts := call.DecodeArrayLen()
	module, errModule := call.DecodeString()
	name, errName := call.DecodeString()
	if parts < 2 || errors.Join(errParts, errModule, errName) != nil {
		return errMalformed
	}
	if kind == methodCall {
		_, errArgument := call.DecodeString()
		method, errMethod := call.DecodeString()
		if errArgument != nil || errMethod != nil || module != "datetime" || method != "fromisoformat" {
			return fmt.Errorf("a value would call a method of %.200q", module+"."+name)
		}
	}
	return r.check(class{module, name}, "allowed_msgpack_modules")
}
