package conformance

import (
	"os"
	"strconv"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

func (t *thread) storedBytes() int64 {
	usage := t.usage()
	return usage.CheckpointBytes + usage.WriteBytes + usage.ValueBytes
}

func growthIsLinear(t *thread) {
	key := t.key
	for name, turn := range map[string]func(*chat){"chat": (*chat).plainTurn, "sends": (*chat).sendTurn, "subgraphs": (*chat).subgraphTurn} {
		key++
		t.sub(name, key, func(t *thread) {
			t.random = seeded(1)
			c := newChat(t)
			c.turns(40, func() { turn(c) })
			first := t.storedBytes()
			c.turns(40, func() { turn(c) })
			second := t.storedBytes() - first
			t.Logf("turns 1-40 stored %d bytes, turns 41-80 %d", first, second)
			if float64(second) > 1.3*float64(first) {
				t.Error("growth is not linear")
			}
		})
	}
}

func chatFitsBudget(t *thread) {
	empty, err := t.DiskBytes()
	t.ok(err)
	c := newChat(t)
	c.turns(200, c.plainTurn)
	t.equal("messages", t.get(t.reader(), "", "").Channels["messages"], c.list())
	size, err := t.DiskBytes()
	t.ok(err)
	t.Logf("%d bytes on disk for a state of %d: %+v", size, len(c.packed), t.usage())
	if size >= 3_000_000 {
		t.Error("the chat takes 3 MB or more")
	}
	if os.Getenv("CAIRN_TEST_LONG_CHAT") == "" {
		return
	}
	c.turns(1800, c.plainTurn)
	t.equal("messages", t.get(t.reader(), "", "").Channels["messages"], c.list())
	long, err := t.DiskBytes()
	t.ok(err)
	t.Logf("200 turns added %d bytes, and 2,000 turns %d", size-empty, long-empty)
	if long-empty > 12*(size-empty) {
		t.Error("ten times the turns take more than 12 times the bytes")
	}
}

func chainsOfTinyDeltasStayBounded(t *thread) {
	data := t.noise(20_000)
	for i := range 100 {
		s := t.begin()
		t.get(s, "", "")
		data[i*100]++
		s.put("", strconv.Itoa(i+1), strconv.Itoa(i), channels{"a": value(data)})
		s.end()
	}
	depths, whole := map[int64]int{}, 0
	for _, record := range t.records(checkpoints.KindValue) {
		depths[record.Seq] = depths[record.Base] + 1
		if depths[record.Seq] > 20 {
			t.Fatal("a value of 20 kB has a chain of more than 20 records")
		}
		if record.Base == 0 {
			whole++
		}
	}
	if whole > 7 {
		t.Errorf("%d of 100 values are stored whole", whole)
	}
}

func identicalContentIsStoredOnce(t *thread) {
	file := value(t.noise(10_000))
	for _, namespace := range []string{"", "sub"} {
		s := t.begin()
		s.put(namespace, "1", "", channels{"a": file, "b": {Type: "bytes", Data: file.Data}})
		s.write(namespace, "1", output("task", 0, "c", file))
		s.end()
	}
	t.equal("values", t.usage().Values, int64(1))
	t.equal("type", t.get(t.reader(), "sub", "").Channels["b"].Type, "bytes")
}

// Benchmark measures a backend on a chat of 200 turns: 800 messages, 1,000 checkpoints.
func Benchmark(b *testing.B, fixture Fixture) {
	t := newThread(b, fixture)
	c := newChat(t)
	c.turns(200, c.plainTurn)
	measure := func(name string, operation func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := operation(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	list := func(limit int) func() error {
		return func() error {
			_, err := t.reader().List(t.Context(), checkpoints.Query{Namespace: new(""), Limit: limit})
			return err
		}
	}
	measure("Get", list(1))
	measure("List10", list(10))
	measure("State", func() error {
		_, err := t.reader().State(t.Context(), c.state)
		return err
	})
	measure("Verify", func() error {
		_, err := t.saver.Verify(t.Context(), t.key, c.state)
		return err
	})
	key := t.key
	for _, latestOnly := range []bool{false, true} {
		measure("Copy/latestOnly="+strconv.FormatBool(latestOnly), func() error {
			key++
			return t.saver.Copy(t.Context(), t.key, key, t.epoch, c.state, latestOnly)
		})
	}

	// Rolling back the latest run reads only the end of the thread. Any other run needs all of it.
	for _, latest := range []bool{true, false} {
		b.Run("Rollback/latest="+strconv.FormatBool(latest), func(b *testing.B) {
			addRun := func() uuid.UUID {
				s := t.begin()
				s.put("", t.newID().String(), c.heads[""], nil)
				s.end()
				return s.run
			}
			for b.Loop() {
				b.StopTimer()
				run := addRun()
				if !latest {
					addRun()
				}
				s := t.begin()
				b.StartTimer()
				t.ok(s.DeleteRuns(t.Context(), []uuid.UUID{run}, c.state))
				s.Close()
			}
		})
	}

	c.s = t.begin()
	t.get(c.s, "", "")
	packed := c.packed
	put := func() error {
		c.packed = packed
		c.say()
		c.step("", channels{"messages": c.list()})
		return nil
	}
	measure("Put", put)
	measure("PutAndFlush", func() error {
		t.ok(put())
		return c.s.Flush(t.Context())
	})
}
