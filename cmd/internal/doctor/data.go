package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/cmd/internal/offline"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/localpg"
	"github.com/cairn-server/cairn/maintenance/integrity"
	"github.com/cairn-server/cairn/migrations"
)

// adviceByCode is keyed by PostgreSQL's error codes.
var adviceByCode = map[string]string{
	"28P01": "correct the user and the password in DATABASE_URI; percent-encode characters such as @ and /",
	"28000": "correct the user in DATABASE_URI, or admit it in pg_hba.conf; the server may need ?sslmode=require",
	"3D000": "create the database, or correct its name in DATABASE_URI",
	"42501": "let the user own CAIRN_SCHEMA, or GRANT CREATE ON DATABASE to it",
	"25006": "point DATABASE_URI at the primary, not at a read-only replica",
	"53300": "raise max_connections, or lower LANGGRAPH_POSTGRES_POOL_MAX_SIZE",
}

func postgresAdvice(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return adviceByCode[refusal.Code]
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return "check the host and the port in DATABASE_URI, and that PostgreSQL runs there"
	}
	return ""
}

func (d *doctor) checkData(ctx context.Context, processes *project.Workers, graphsLoaded bool) {
	dataDir := d.project.DataDir
	if d.project.Settings.DatabaseURI == "" {
		d.project.Settings.DatabaseURI = localpg.Running(dataDir)
	}
	if d.project.Settings.DatabaseURI == "" {
		private, err := localpg.Start(ctx, dataDir)
		if d.failed("postgres", err, "") {
			return
		}
		defer func() { d.failed("clean-up", private.Stop(), "") }()
		d.project.Settings.DatabaseURI = private.URI()
	}
	ctx, cancel := withCheckTimeout(ctx)
	defer cancel()
	deployed, err := db.Open(ctx, db.Options{URI: d.project.Settings.DatabaseURI, Schema: d.project.Settings.Schema, MaxConns: d.project.Settings.PoolSize, Keys: d.project.Settings.Keys})
	if d.failed("postgres", err, postgresAdvice(err)) {
		return
	}
	defer deployed.Close()
	d.checkServerSettings(ctx, deployed)
	usable, ok := d.checkSchema(ctx, deployed)
	ok = d.checkMongo(ctx) && ok
	if !ok {
		return
	}
	switch {
	case !graphsLoaded:
		d.warn("write, read", "not tried, because the project's code does not load")
	case usable:
		d.checkWrites(ctx, deployed, processes)
	default:
		d.checkWritesOnScratch(ctx, deployed, processes)
	}
}

func (d *doctor) checkServerSettings(ctx context.Context, deployed *db.DB) {
	const query = `SELECT current_setting('server_version'), current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'`
	var version string
	var durable bool
	if err := deployed.QueryRow(ctx, query).Scan(&version, &durable); d.failed("postgres", err, postgresAdvice(err)) {
		return
	}
	d.ok("postgres", "version %s", version)
	if !durable {
		d.warn("postgres", "fsync or synchronous_commit is off, so a crash can lose steps that were committed; turn both on")
	}
}

// checkSchema reports whether the schema can be written to without committing the deployment to anything new.
func (d *doctor) checkSchema(ctx context.Context, deployed *db.DB) (usable, ok bool) {
	standing, err := migrations.StatusOf(ctx, deployed)
	if err == nil {
		err = standing.Check()
	}
	switch {
	case d.failed("schema", err, postgresAdvice(err)):
		return false, false
	case standing.Applied == 0:
		d.ok("schema", "%s is made at the first start", deployed.Schema())
		return false, true
	case standing.Pending > 0:
		d.warn("schema", "%s lacks %d migrations, which `cairn migrate` or the next start applies", deployed.Schema(), standing.Pending)
		return false, true
	case standing.Unknown > 0:
		d.ok("schema", "%s has %d migrations of a newer Cairn, which allow this one", deployed.Schema(), standing.Unknown)
	default:
		d.ok("schema", "%s is up to date", deployed.Schema())
	}

	keys := d.project.Settings.Keys
	inUse, err := db.All(ctx, deployed, pgx.RowTo[string], `SELECT key_id FROM cairn.encryption_keys`)
	if missing := slices.DeleteFunc(slices.Clone(inUse), func(id string) bool { return slices.Contains(keys.IDs(), id) }); len(missing) > 0 {
		err = keys.Missing(missing...)
	}
	if d.failed("encryption", err, "give that key in LANGGRAPH_AES_KEY or CAIRN_AES_READ_KEYS") {
		return false, false
	}
	// Once a key has been used, no replica starts without it.
	return !keys.Encrypts() || slices.Contains(inUse, keys.CurrentID()), true
}

func (d *doctor) checkMongo(ctx context.Context) bool {
	if d.project.Checkpointer.Backend != config.BackendMongo {
		return true
	}
	documents, err := mongo.Open(ctx, d.project.Checkpointer.MongoURI)
	if d.failed("mongodb", err, "check the host, the credentials and the database in its URI, and that MongoDB runs there") {
		return false
	}
	documents.Close()
	d.ok("mongodb", "it answers")
	return true
}

func (d *doctor) checkWritesOnScratch(ctx context.Context, deployed *db.DB, processes *project.Workers) {
	settings := d.project.Settings
	settings.Schema = "cairn_doctor_" + strings.ToLower(rand.Text())
	_, err := deployed.Exec(ctx, "CREATE SCHEMA "+settings.Schema)
	if err != nil {
		const query = `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1 AND has_schema_privilege(oid, 'CREATE')) AND NOT pg_is_in_recovery()`
		if ownsSchema, _ := db.One(ctx, deployed, pgx.RowTo[bool], query, deployed.Schema()); ownsSchema {
			d.warn("write, read", "not tried, because the user may not make a scratch schema; run this again after the first start")
		} else {
			d.failed("write, read", err, postgresAdvice(err))
		}
		return
	}
	defer func() {
		_, err := deployed.Exec(context.WithoutCancel(ctx), "DROP SCHEMA "+settings.Schema+" CASCADE")
		d.failed("clean-up", err, "drop the schema "+settings.Schema)
	}()
	scratch, err := project.OpenDatabase(ctx, settings, "", true)
	if d.failed("migrations", err, postgresAdvice(err)) {
		return
	}
	defer scratch.Close()
	d.ok("migrations", "they apply to a scratch schema, in which the next checks write")
	if d.project.Checkpointer.Backend == config.BackendMongo {
		// A MongoDB database belongs for good to the first schema that uses it.
		d.project.Checkpointer = config.Checkpointer{Backend: config.BackendPostgres}
		d.warn("mongodb", "not written to; run this again after the first start")
	}
	d.checkWrites(ctx, scratch.DB, processes)
}

func (d *doctor) checkWrites(ctx context.Context, database *db.DB, processes *project.Workers) {
	err := offline.Run(ctx, offline.Options{Project: d.project, Database: database, Workers: processes}, func(s wiring.Services) error {
		d.checkServices(ctx, s)
		return nil
	})
	d.failed("services", err, postgresAdvice(err))
}

func (d *doctor) checkServices(ctx context.Context, s wiring.Services) {
	if d.project.Settings.RedisURI != "" {
		d.ok("redis", "it runs Cairn's scripts")
	}
	switch wrote, err := s.Integrity.TryCheckpoints(ctx); {
	case d.failed("checkpoints", err, postgresAdvice(err)):
	case wrote:
		d.ok("checkpoints", "wrote one to %s, read it back and deleted it", d.project.Checkpointer.Backend)
	default:
		d.ok("checkpoints", "the project's own checkpointer answers a read")
	}
	if !d.failed("store", integrity.TryStore(ctx, s.Store), "check the key store in langgraph.json, and what its embedding model needs") {
		d.ok("store", "wrote an item, read it back, searched and deleted it")
	}
}
