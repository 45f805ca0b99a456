package migrations_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/migrations"
)

// This file holds migrations and the program's SQL to the rules of docs/migrations.md.

// lastUnchecked is the first migration whose programs accept a newer schema.
const lastUnchecked = 27

var (
	commentOrBody   = regexp.MustCompile(`(?s)--[^\n]*|\$\$.*?\$\$`)
	concurrentIndex = regexp.MustCompile(`^(CREATE (UNIQUE )?INDEX CONCURRENTLY|DROP INDEX CONCURRENTLY IF EXISTS) `)
	declaration     = regexp.MustCompile(`^UPDATE cairn\.deployment SET min_schema_version = \d+$`)
	validation      = regexp.MustCompile(`^ALTER TABLE \S+ VALIDATE CONSTRAINT \w+$`)
	usesRows        = regexp.MustCompile(`(?i)\b(?:UPDATE|FROM|JOIN|INTO|TRUNCATE(?: TABLE)?|LOCK(?: TABLE)?) cairn\.(\w+)`)
	altersTable     = regexp.MustCompile(`(?i)\b(?:ALTER TABLE|DROP TABLE|REFERENCES|ON) cairn\.(\w+)`)
	followsDeletion = regexp.MustCompile(`ON DELETE (CASCADE|SET NULL)`)
)

// change is one migration, with the schema on either side of it.
type change struct {
	version       int64
	text          string
	before, after catalog
}

func (c change) statements() (statements []string) {
	for statement := range strings.SplitSeq(commentOrBody.ReplaceAllString(c.text, ""), ";") {
		if words := strings.Fields(statement); len(words) > 0 {
			statements = append(statements, strings.Join(words, " "))
		}
	}
	return statements
}

// violations returns the rules that the migration breaks.
func (c change) violations() []string {
	switch declared := c.after.minVersion; {
	case declared < c.before.minVersion || declared > c.version:
		return []string{"min_schema_version may only rise, and no higher than the migration's own number"}
	case declared == c.version:
		return nil // No older replica is left to disturb.
	case declared > 0 && slices.ContainsFunc(c.statements(), declaration.MatchString):
		return c.longLocks()
	default:
		return slices.Concat(c.longLocks(), c.removals(), c.newDemands())
	}
}

// removals finds what an older program may use, and is gone or different.
func (c change) removals() (found []string) {
	for key, old := range c.before.objects {
		now, kept := c.after.objects[key]
		if !kept {
			found = append(found, fmt.Sprintf("removes the %s %s", old.Kind, old.Name))
		} else if old.Kind != "table" && now.Definition != old.Definition && now.Definition+" NOT VALID" != old.Definition {
			found = append(found, fmt.Sprintf("changes the %s %s", old.Kind, old.Name))
		}
	}
	return found
}

// newDemands finds additions that an older program's statements could fail on.
func (c change) newDemands() (found []string) {
	for key, added := range c.after.objects {
		if _, old := c.before.objects[key]; old {
			continue
		}
		if c.before.hasTable(added.References) && !followsDeletion.MatchString(added.Definition) {
			found = append(found, fmt.Sprintf("%s keeps rows of %s from being deleted", added.Name, added.References))
		}
		if !c.before.hasTable(added.Table) {
			continue
		}
		isOld := func(column string) bool { return c.before.has("column", added.Table, column) }
		switch {
		case added.Kind == "column" && strings.HasSuffix(added.Definition, "NOT NULL") && !c.after.has("default", added.Table, added.Name):
			found = append(found, added.Name+" needs a default")
		case added.Kind == "column" && slices.ContainsFunc(c.before.tables(), func(table string) bool { return c.before.has("column", table, added.Name) }):
			found = append(found, added.Name+" is a column of another table, so a join may become ambiguous")
		case added.Kind == "constraint" && slices.ContainsFunc(added.Columns, isOld), strings.HasPrefix(added.Definition, "CREATE UNIQUE"):
			found = append(found, added.Name+" restricts what older programs write")
		}
	}
	return found
}

// longLocks finds what would hold up the replicas for longer than the lock timeout.
func (c change) longLocks() (found []string) {
	statements := c.statements()
	if strings.Contains(c.text, migrations.NoTransactionAnnotation) {
		for i, statement := range statements {
			if !concurrentIndex.MatchString(statement) && !declaration.MatchString(statement) {
				found = append(found, "runs more than concurrent indexing outside a transaction, where there is no lock timeout")
			} else if _, rest, creates := strings.Cut(statement, "INDEX CONCURRENTLY "); creates && strings.HasPrefix(statement, "CREATE") {
				if name := strings.Fields(rest)[0]; i == 0 || statements[i-1] != "DROP INDEX CONCURRENTLY IF EXISTS cairn."+name {
					found = append(found, "does not first drop what an interrupted build left of "+name)
				}
			}
		}
		return found
	}

	locked := map[string]bool{}
	for _, statement := range statements {
		for _, match := range altersTable.FindAllStringSubmatch(statement, -1) {
			if c.before.hasTable(match[1]) {
				locked[match[1]] = true
			}
		}
		for _, match := range usesRows.FindAllStringSubmatch(statement, -1) {
			if c.before.hasTable(match[1]) && match[1] != "deployment" {
				found = append(found, "works on the rows of "+match[1])
			}
		}
		if strings.Contains(statement, "VALIDATE CONSTRAINT") && (len(statements) > 1 || !validation.MatchString(statement)) {
			found = append(found, "validates a constraint beside other changes")
		}
	}
	if len(locked) > 1 {
		found = append(found, fmt.Sprintf("locks several tables: %v", slices.Sorted(maps.Keys(locked))))
	}
	for key, now := range c.after.objects {
		old, existed := c.before.objects[key]
		switch {
		case !c.before.hasTable(now.Table):
		case now.Kind == "table" && now.Definition != old.Definition:
			found = append(found, "rewrites "+now.Table)
		case now.Kind == "index" && !existed:
			found = append(found, "builds "+now.Name+" without CONCURRENTLY")
		case now.Kind == "constraint" && !existed && !strings.HasSuffix(now.Definition, "NOT VALID"),
			now.Kind == "column" && existed && now.Definition == old.Definition+" NOT NULL":
			found = append(found, "scans "+now.Table+" for "+now.Name)
		}
	}
	return found
}

// checkEach applies the migrations that the database lacks, one at a time, and returns their violations.
func checkEach(t *testing.T, database *db.DB, sources fstest.MapFS, after int64) (found []string) {
	t.Helper()
	before := readCatalog(t, database)
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		if version := versionOf(name); version > after {
			_, err := migrations.ApplyFrom(t.Context(), database, through(sources, version))
			must(t, err)
			c := change{version: version, text: string(sources[name].Data), before: before, after: readCatalog(t, database)}
			for _, violation := range c.violations() {
				found = append(found, name+": "+violation)
			}
			before = c.after
		}
	}
	return found
}

func versionOf(name string) int64 {
	version, _ := goose.NumericComponent(name)
	return version
}

func through(sources fstest.MapFS, last int64) fstest.MapFS {
	earlier := maps.Clone(sources)
	maps.DeleteFunc(earlier, func(name string, _ *fstest.MapFile) bool { return versionOf(name) > last })
	return earlier
}

func TestMigrationsKeepTheRules(t *testing.T) {
	t.Parallel()
	database, sources := connect(t, ownDatabase(t)), withLater(t)
	_, err := migrations.ApplyFrom(t.Context(), database, through(sources, lastUnchecked))
	must(t, err)
	actual := checkEach(t, database, sources, lastUnchecked)
	imagined := checkEach(t, database, withLater(t, allowedChanges(readCatalog(t, database))...), firstLater-1)
	for _, violation := range slices.Concat(actual, imagined) {
		t.Error(violation + "; see docs/migrations.md")
	}
}

func TestRulesCatchWhatBreaksOrStallsAnOlderReplica(t *testing.T) {
	t.Parallel()
	database := start(t, ownDatabase(t))
	// They are applied in turn to one schema. want is "" for one that is allowed.
	cases := []struct{ sql, want string }{
		{`ALTER TABLE cairn.runs DROP COLUMN traceback;`, "removes the column traceback"},
		{`ALTER TABLE cairn.scrub RENAME TO scrubs;`, "removes the table scrub"},
		{`ALTER TABLE cairn.runs ALTER depth DROP DEFAULT;`, "removes the default depth"},
		{`ALTER TABLE cairn.runs ALTER metadata DROP NOT NULL;`, "changes the column metadata"},
		{`ALTER TABLE cairn.runs ALTER listener SET NOT NULL;`, "scans runs for listener"},
		{`ALTER TABLE cairn.runs ALTER attempt TYPE bigint;`, "rewrites runs"},
		{`ALTER TABLE cairn.runs ADD token uuid DEFAULT gen_random_uuid();`, "rewrites runs"},
		{`ALTER TABLE cairn.runs ADD cost integer NOT NULL;`, "cost needs a default"},
		{`ALTER TABLE cairn.runs ADD epoch bigint;`, "ambiguous"},
		{`ALTER TABLE cairn.runs ADD CONSTRAINT few CHECK (failures < 3) NOT VALID;`, "few restricts"},
		{`ALTER TABLE cairn.runs VALIDATE CONSTRAINT few, ADD note text;`, "validates a constraint beside"},
		{`ALTER TABLE cairn.runs ADD weight integer CONSTRAINT heavy CHECK (weight > 0);`, "scans runs for heavy"},
		{`ALTER TABLE cairn.runs ADD a text; ALTER TABLE cairn.threads ADD b text;`, "locks several tables"},
		{`CREATE TABLE cairn.pins (thread_id uuid REFERENCES cairn.threads);`, "keeps rows of threads from being deleted"},
		{`CREATE INDEX by_depth ON cairn.runs (depth);`, "without CONCURRENTLY"},
		{`DROP INDEX cairn.runs_due;`, "removes the index runs_due"},
		{`UPDATE cairn.runs SET depth = 0;`, "works on the rows of runs"},
		{`CREATE OR REPLACE FUNCTION cairn.new_storage_key() RETURNS bigint LANGUAGE sql RETURN 1;`, "changes the function new_storage_key"},
		{migrations.NoTransactionAnnotation + `ALTER TABLE cairn.runs ADD c text;`, "no lock timeout"},
		{migrations.NoTransactionAnnotation + `CREATE INDEX CONCURRENTLY by_age ON cairn.runs (updated_at);`, "does not first drop"},
		{concurrently("UNIQUE INDEX", "one_each", "runs (assistant_id)"), "one_each restricts"},
		{`ALTER TABLE cairn.runs DROP COLUMN setbacks;` + declare(firstLater), ""},
		{`ALTER TABLE cairn.runs ALTER depth TYPE bigint;` + declare(firstLater+1), "rewrites runs"},
		{declare(firstLater), "may only rise"},
		{`ALTER TABLE cairn.runs ALTER shared_crashes TYPE bigint;` + declare(firstLater+24), ""},
	}
	var later []string
	for _, tc := range cases {
		later = append(later, tc.sql)
	}
	found := checkEach(t, database, withLater(t, later...), firstLater-1)
	for i, tc := range cases {
		own := slices.DeleteFunc(slices.Clone(found), func(violation string) bool { return !strings.HasPrefix(violation, fmt.Sprintf("%05d_", firstLater+i)) })
		if got := strings.Join(own, "; "); !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", tc.sql, got, tc.want)
		}
	}
}

func TestStatementsNameTheirColumns(t *testing.T) {
	t.Parallel()
	// A star is harmless in a subquery, where it does not decide the statement's result.
	unnamed := regexp.MustCompile("INSERT INTO cairn\\.\\w+( AS \\w+)?\\s+(VALUES|SELECT)|`\\s*SELECT (\\w+\\.)?\\* FROM cairn\\.|RETURNING (\\w+\\.)?\\*\\s*`")
	root := os.DirFS("..")
	must(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (entry.Name()[0] == '.' || entry.Name() == "node_modules"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, path)
		for _, match := range unnamed.FindAll(source, -1) {
			t.Errorf("%s: %q does not name its columns; see docs/migrations.md", path, match)
		}
		return err
	}))
}
