package conformance

import (
	"github.com/cairn-server/cairn/checkpoints"
)

// twoTurns stores the checkpoints "1" and "2" under one claim.
func (t *thread) twoTurns() checkpoints.StateRef {
	s := t.begin()
	defer s.end()
	s.turn("1", "", nil)
	s.turn("2", "1", nil)
	return s.render([]byte("{}"), nil)
}

// misnumber gives the newest record of a kind another sequence.
func (t *thread) misnumber(kind checkpoints.Kind, seq int64) {
	records := t.records(kind)
	victim := records[len(records)-1]
	was := victim.Seq
	victim.Seq = seq
	t.tamper([]int64{was}, victim)
}

func straysAreKeptOutOfARestoresWay(t *thread) {
	state := t.twoTurns()
	before := len(t.records())
	s := t.resume(state)
	t.misnumber(checkpoints.KindCheckpoint, t.epoch<<32+1)
	t.misnumber(checkpoints.KindWrites, 1<<50)
	t.equal("restored", s.restore("").Head, "1")
	s.end()
	t.equal("head for a reader", t.get(t.reader(), "", "").ID, "1")
	t.equal("records, with the restore's checkpoint and ledger", len(t.records()), before+2)
	report := t.verify(state)
	t.equal("the head is intact", report.HeadIntact, true)
	t.equal("both are still reported, where they are and where they were", len(report.SetAside), 4)
}

func soundRecordsAheadOfAClaimStay(t *thread) {
	t.epoch = 5
	state := t.twoTurns()
	sound := t.records()
	t.sub("in an older row", t.key+1, func(t *thread) {
		t.epoch = 1
		t.ok(t.Backend.Fill(t.Context(), t.key, sound))
		t.equal("restored", t.resume(state).restore("").Changed, false)
		t.equal("records", t.records(), sound)
	})
}

// A run from a named checkpoint does not read the head, so it goes ahead despite the damage.
func aStrayLedgerJoinsNoChain(t *thread) {
	state := t.twoTurns()
	t.misnumber(checkpoints.KindLedger, 1<<50)
	s := t.resume(state)
	t.get(s, "", "1")
	s.turn("3", "1", nil)
	state = s.render([]byte("{}"), state)
	s.end()

	s = t.resume(state)
	t.equal("restored", s.restore("").Head, "3")
	s.end()
	t.equal("head for a reader", t.get(checkpoints.WithExpectedState(t.reader(), state), "", "").ID, "3")
}

func aPruneOfEverythingRemovesAStrayLedger(t *thread) {
	state := t.twoTurns()
	t.misnumber(checkpoints.KindLedger, 1<<50)
	t.ok(t.begin().Prune(t.Context(), 0, state))
	s := t.resume(state)
	s.turn("3", "", nil)
	state = s.render([]byte("{}"), state)
	s.end()
	t.intact(state)
}
