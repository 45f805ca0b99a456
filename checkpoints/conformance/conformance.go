// Package conformance is the test suite that every checkpoint backend passes.
package conformance

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

// Fixture is an empty backend, with the threads that fence it.
type Fixture struct {
	Backend checkpoints.Backend
	// Claim gives a thread, which it creates if need be, a higher epoch.
	Claim func(thread, epoch int64) error
	// DiskBytes measures tables and indexes.
	DiskBytes func() (int64, error)
}

// Run tests a backend. Each test opens a fixture of its own.
func Run(t *testing.T, open func(testing.TB) Fixture) {
	for name, test := range map[string]func(*thread){
		"OddTextRoundTrips":                     oddTextRoundTrips,
		"ListFilters":                           listFilters,
		"UnchangedNeedsAParent":                 unchangedNeedsAParent,
		"Progress":                              progress,
		"DeleteTakesOnlyItsThreads":             deleteTakesOnlyItsThreads,
		"LongChannelHistory":                    longChannelHistory,
		"MatchesModel":                          matchesModel,
		"SweepsErase":                           sweepsErase,
		"RollbackReadsLittle":                   rollbackReadsLittle,
		"ReadRacingASweep":                      readRacingASweep,
		"ReadsSeeOneMoment":                     readsSeeOneMoment,
		"RecordsOutgrowSixteenMegabytes":        recordsOutgrowSixteenMegabytes,
		"Fencing":                               fencing,
		"Hold":                                  hold,
		"LingeringWritesCommitUnasked":          lingeringWritesCommitUnasked,
		"AmbiguousCommit":                       ambiguousCommit,
		"OutageBoundsLagAndEndsOnClose":         outageBoundsLagAndEndsOnClose,
		"FailureStaysWithItsThread":             failureStaysWithItsThread,
		"SecondWriterOfAClaimIsRefused":         secondWriterOfAClaimIsRefused,
		"Damage":                                damage,
		"DamagedValueIsNeverABase":              damagedValueIsNeverABase,
		"CacheHidesNoDamage":                    cacheHidesNoDamage,
		"CacheFollowsSweepsAndDeletions":        cacheFollowsSweepsAndDeletions,
		"BulkEveryRecordIsAccountedFor":         everyRecordIsAccountedFor,
		"UnsettledRecordsAreListedLater":        unsettledRecordsAreListedLater,
		"LostRunsAreNoticed":                    lostRunsAreNoticed,
		"RestoredThreadCanRollBack":             restoredThreadCanRollBack,
		"ARestoreKeepsAMend":                    aRestoreKeepsAMend,
		"OldDamageIsSetAside":                   oldDamageIsSetAside,
		"AForkIgnoresWritesThatWereSetAside":    aForkIgnoresWritesThatWereSetAside,
		"NewDamageShowsBesideOld":               newDamageShowsBesideOld,
		"ARedactedExportHasNoTraceOfAnError":    aRedactedExportHasNoTraceOfAnError,
		"PagesAddUpToTheList":                   pagesAddUpToTheList,
		"StraysAreKeptOutOfARestoresWay":        straysAreKeptOutOfARestoresWay,
		"SoundRecordsAheadOfAClaimStay":         soundRecordsAheadOfAClaimStay,
		"AStrayLedgerJoinsNoChain":              aStrayLedgerJoinsNoChain,
		"APruneOfEverythingRemovesAStrayLedger": aPruneOfEverythingRemovesAStrayLedger,
		"BulkGrowthIsLinear":                    growthIsLinear,
		"ChainsOfTinyDeltasStayBounded":         chainsOfTinyDeltasStayBounded,
		"IdenticalContentIsStoredOnce":          identicalContentIsStoredOnce,
		"SampleOfFormatOneStillOpens":           sampleStillOpens,
		"BulkChatOfTwoHundredTurnsFitsIn3MB":    chatFitsBudget,
	} {
		t.Run(name, func(t *testing.T) {
			// The Bulk tests store much and have no race to show, so they run without the race detector.
			if testing.Short() && strings.HasPrefix(name, "Bulk") {
				t.Skip("stores much: `make test-all` runs it")
			}
			t.Parallel()
			test(newThread(t, open(t)))
		})
	}
}

// thread is a test's handle on one thread. Its helpers end the test on an error.
type thread struct {
	testing.TB
	Fixture
	saver      checkpoints.Saver
	key, epoch int64
	random     *rand.Rand
}

func newThread(tb testing.TB, fixture Fixture) *thread {
	return &thread{TB: tb, Fixture: fixture, saver: checkpoints.New(fixture.Backend), key: 1, random: seeded(1)}
}

func seeded(seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, 0))
}

func (t *thread) sibling(key int64) *thread {
	other := *t
	other.key, other.epoch = key, 0
	return &other
}

// sub runs a subtest on another thread.
func (t *thread) sub(name string, key int64, test func(*thread)) {
	t.TB.(*testing.T).Run(name, func(inner *testing.T) {
		other := t.sibling(key)
		other.TB = inner
		test(other)
	})
}

func (t *thread) ok(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t *thread) equal(what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %.1500s\nwant %.1500s", what, fmt.Sprintf("%+.12v", got), fmt.Sprintf("%+.12v", want))
	}
}

// session is a writer under a claim of its own.
type session struct {
	checkpoints.Writer
	t   *thread
	run uuid.UUID
}

func (t *thread) begin() session { return t.beginAs(checkpoints.Claim{Run: t.newID()}) }

func (t *thread) beginAs(claim checkpoints.Claim) session {
	t.Helper()
	t.epoch++
	t.ok(t.Claim(t.key, t.epoch))
	claim.Thread, claim.Epoch = t.key, t.epoch
	writer, err := t.saver.Writer(t.Context(), claim)
	t.ok(err)
	t.Cleanup(writer.Close)
	return session{writer, t, claim.Run}
}

type channels = map[string]checkpoints.Value

func (s session) put(namespace, id, parent string, changed channels, unchanged ...string) {
	s.t.Helper()
	s.t.ok(s.Put(s.t.Context(), checkpoints.Checkpoint{Namespace: namespace, ID: id, ParentID: parent, Channels: changed}, unchanged))
}

func (s session) write(namespace, id string, writes ...checkpoints.Write) {
	s.t.Helper()
	s.t.ok(s.PutWrites(s.t.Context(), namespace, id, writes))
}

func (s session) render(document []byte, previous checkpoints.StateRef) checkpoints.StateRef {
	s.t.Helper()
	state, err := s.PutState(s.t.Context(), document, previous)
	s.t.ok(err)
	return state
}

func (s session) end() {
	s.t.Helper()
	s.t.ok(s.Flush(s.t.Context()))
	s.Close()
}

func (t *thread) reader() checkpoints.Reader { return t.saver.Reader(t.key) }

func (t *thread) get(from checkpoints.Reader, namespace, id string) *checkpoints.Tuple {
	t.Helper()
	tuple, err := from.Get(t.Context(), namespace, id)
	t.ok(err)
	return tuple
}

func (t *thread) ids(query checkpoints.Query) (ids []string) {
	t.Helper()
	tuples, err := t.reader().List(t.Context(), query)
	t.ok(err)
	for _, tuple := range tuples {
		ids = append(ids, tuple.ID)
	}
	return ids
}

// usage leaves out the ledgers, which outlive what they list.
func (t *thread) usage() checkpoints.Usage {
	t.Helper()
	usage, err := t.Backend.Usage(t.Context(), t.key)
	t.ok(err)
	return usage
}

// records returns the thread's records of some kinds or all, oldest first.
func (t *thread) records(kinds ...checkpoints.Kind) []checkpoints.Record {
	t.Helper()
	records, err := t.Backend.Find(t.Context(), t.key, checkpoints.Filter{Kinds: kinds})
	t.ok(err)
	slices.Reverse(records)
	return records
}

// noise returns bytes that do not compress.
func (t *thread) noise(size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(t.random.Uint32())
	}
	return data
}

func (t *thread) newID() uuid.UUID {
	id := uuid.UUID(t.noise(16))
	id[6] = id[6]&0x0f | 0x40
	return id
}

func value(parts ...[]byte) checkpoints.Value {
	return checkpoints.Value{Type: "msgpack", Data: slices.Concat(parts...)}
}

func text(text string) checkpoints.Value { return value([]byte(text)) }

func output(task string, index int, channel string, value checkpoints.Value) checkpoints.Write {
	return checkpoints.Write{TaskID: task, Index: index, Channel: channel, Value: value}
}

// needsHistory is the metadata of a checkpoint whose DeltaChannel "log" has no value of its own.
var needsHistory = json.RawMessage(`{"counters_since_delta_snapshot":{"log":[1,1]}}`)
