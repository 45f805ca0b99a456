package archive

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/resources"
)

// sampleKeys opens the encrypted sample.
func sampleKeys() *keyring.Keyring {
	key, _ := keyring.ParseKey("sixteen test key")
	return keyring.New(key)
}

// samples are of format 1. Never make them anew: add others for each new format.
func samples(tb testing.TB) (plain, encrypted []byte) {
	plain, errPlain := os.ReadFile("testdata/format1.cairn")
	encrypted, errEncrypted := os.ReadFile("testdata/format1-encrypted.cairn")
	if err := errors.Join(errPlain, errEncrypted); err != nil {
		tb.Fatal(err)
	}
	return plain, encrypted
}

// framesOf returns the frames before the end, or before the first error.
func framesOf(archive []byte) (frames []frame, err error) {
	r, err := newReader(bytes.NewReader(archive), sampleKeys())
	for err == nil {
		var f frame
		if f, err = r.next(); err != nil || f.kind == kindEnd {
			break
		}
		frames = append(frames, f)
	}
	return frames, err
}

func archiveOf(keys *keyring.Keyring, frames ...frame) []byte {
	var out bytes.Buffer
	w := newWriter(&out, keys, 4096)
	for _, f := range frames {
		_ = w.write(f.kind, f.body)
	}
	_ = w.close()
	return out.Bytes()
}

var fewFrames = []frame{{kindHeader, []byte("{}")}, {kindThread, []byte("{}")}, {kindRecord, []byte("pay 100")}, {kindThreadEnd, nil}}

func TestEveryCutAndFlippedBitIsRefused(t *testing.T) {
	for _, keys := range []*keyring.Keyring{nil, sampleKeys()} {
		whole := archiveOf(keys, fewFrames...)
		if err := Check(bytes.NewReader(whole), keys); err != nil {
			t.Fatal(err)
		}
		for bit := range 8 * len(whole) {
			altered := bytes.Clone(whole)
			altered[bit/8] ^= 1 << (bit % 8)
			for _, bad := range [][]byte{altered, whole[:bit/8]} {
				if err := Check(bytes.NewReader(bad), keys); !fault.Is(err, fault.Invalid) {
					t.Fatalf("at bit %d: error = %v", bit, err)
				}
			}
		}
	}
}

func TestEncryptedFramesKeepTheirOrderWithoutTheChecksums(t *testing.T) {
	r, _ := newReader(bytes.NewReader(archiveOf(sampleKeys(), fewFrames...)), nil)
	r.encrypted = false
	var out bytes.Buffer
	w := newWriter(&out, sampleKeys(), 4096)
	w.keys = nil
	for f := (frame{}); f.kind != kindEnd; {
		if f, _ = r.next(); f.kind != kindRecord {
			_ = w.write(f.kind, f.body)
		}
	}
	_ = w.out.Flush()
	if err := Check(&out, sampleKeys()); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), keyring.ErrAltered.Error()) {
		t.Errorf("error = %v", err)
	}
}

func TestSamplesStillOpen(t *testing.T) {
	plain, encrypted := samples(t)
	for _, sample := range [][]byte{plain, encrypted} {
		if frames, err := framesOf(sample); err != nil || len(frames) < 10 {
			t.Errorf("%d frames; error = %v", len(frames), err)
		}
	}
	if frames, _ := framesOf(plain); !bytes.Equal(archiveOf(nil, frames...), plain) {
		t.Error("the same frames are written as other bytes")
	}
	if err := Check(bytes.NewReader(encrypted), nil); !errors.Is(err, keyring.ErrMissingKey) {
		t.Errorf("without the key: error = %v", err)
	}
}

func FuzzArchive(f *testing.F) {
	plain, _ := samples(f)
	f.Add(byte(0), archiveOf(nil, fewFrames...))
	f.Add(byte(0), archiveOf(sampleKeys(), fewFrames...))
	frames, _ := framesOf(plain)
	for _, seed := range frames {
		f.Add(byte(seed.kind), seed.body)
	}
	f.Fuzz(func(t *testing.T, k byte, data []byte) {
		// Once as a whole archive, and once behind good checksums, which the fuzzer would never hit.
		for _, archive := range [][]byte{data, archiveOf(nil, fewFrames[0], fewFrames[1], frame{kind(k), data}, fewFrames[3])} {
			frames, err := framesOf(archive)
			if kind, _ := fault.Of(err); err != nil && kind == 0 {
				t.Errorf("an error that would not reach the client: %v", err)
			}
			if err == nil && archive[len(magic)+1] == 0 && !bytes.Equal(archiveOf(nil, frames...), archive) {
				t.Error("two archives read the same")
			}
			for _, f := range frames {
				_, _ = parse[resources.ArchivedThread](f)
				_, _ = parse[resources.ArchivedRun](f)
				if record, err := parseRecord(f); err == nil && !bytes.Equal(encodeRecord(record), f.body) {
					t.Errorf("%+v is written as other bytes", record)
				}
			}
		}
	})
}
