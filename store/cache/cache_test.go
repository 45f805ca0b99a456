package cache

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func set(t *testing.T, c *Cache, key, value string, ttl time.Duration, replaces *time.Time) {
	t.Helper()
	if err := c.Set(t.Context(), key, json.RawMessage(value), ttl, replaces); err != nil {
		t.Fatal(err)
	}
}

// expect takes "" for a key that must be missing.
func expect(t *testing.T, c *Cache, key, want string) Entry {
	t.Helper()
	var entry Entry
	if found, err := c.Get(t.Context(), key); err != nil {
		t.Fatal(err)
	} else if found != nil {
		entry = *found
	}
	if string(entry.Value) != want {
		t.Fatalf("%q has %q, want %q", key, entry.Value, want)
	}
	return entry
}

// age moves every entry into the past.
func age(t *testing.T, c *Cache, by time.Duration) {
	t.Helper()
	if _, err := c.db.Exec(t.Context(), `UPDATE cairn.cache_entries SET stored_at = stored_at - $1::interval, expires_at = expires_at - $1::interval`, by); err != nil {
		t.Fatal(err)
	}
}

func TestValuesComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	c := New(testdb.New(t))
	values := map[string]string{"": `null`, "a\x00b": `"a\u0000b"`, "'; --": `{"b":1.0,"a":[]}`, "envelope": `["cairn:aes:x"]`}
	for key, value := range values {
		set(t, c, key, value, 0, nil)
	}
	for key, value := range values {
		expect(t, c, key, value)
	}
	expect(t, c, "missing", "")
}

func TestEntriesExpireAndAreSwept(t *testing.T) {
	t.Parallel()
	c := New(testdb.New(t))
	for key, ttl := range map[string]time.Duration{"hour": time.Hour, "default": 0, "week": 7 * MaxTTL} {
		set(t, c, key, "1", ttl, nil)
	}
	age(t, c, 23*time.Hour)
	expect(t, c, "hour", "")
	if entry := expect(t, c, "default", "1"); entry.Age < 23*time.Hour {
		t.Errorf("its age is %v", entry.Age)
	}
	expect(t, c, "week", "1")

	age(t, c, time.Hour)
	expect(t, c, "default", "")
	expect(t, c, "week", "")
	set(t, c, "new", "1", 0, nil)
	if err := c.sweep(t.Context()); err != nil {
		t.Fatal(err)
	}
	if left, err := db.One(t.Context(), c.db, pgx.RowTo[int], `SELECT count(*) FROM cairn.cache_entries`); left != 1 {
		t.Errorf("%d entries are left, want 1: %v", left, err)
	}
}

func TestARefreshDoesNotUndoALaterWrite(t *testing.T) {
	t.Parallel()
	c := New(testdb.New(t))
	set(t, c, "user", `"admin"`, 0, nil)
	seen := expect(t, c, "user", `"admin"`)
	set(t, c, "user", `"revoked"`, 0, nil)
	set(t, c, "user", `"admin"`, 0, &seen.StoredAt)
	seen = expect(t, c, "user", `"revoked"`)
	set(t, c, "user", `"guest"`, 0, &seen.StoredAt)
	expect(t, c, "user", `"guest"`)
}
